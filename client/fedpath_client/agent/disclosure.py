"""What a site lets out: no figure on too few patients, and no unlimited looks when held out."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import Field

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, Figures, Undefined
from fedpath.records import Record, Stored


def suppressed(comparison: Comparison, min_patients: int) -> Comparison:
    """Counts go with the metrics, or the small class could be had by subtraction."""
    first = comparison.figures[0]
    if min(first.positive_patients or 0, first.negative_patients or 0) < min_patients:
        return withheld(comparison, Undefined.FEW_PATIENTS)
    if first.lesion_patients is None or first.lesion_patients >= min_patients:
        return comparison
    no_froc = dict.fromkeys(("froc", "lesions", "lesion_patients", "false_positives"))
    return Comparison(
        figures=tuple(
            figures.replace(**no_froc, froc_reason=Undefined.FEW_PATIENTS)
            for figures in comparison.figures
        ),
        paired_variances=tuple({"auc": pair["auc"]} for pair in comparison.paired_variances),
    )


def withheld(comparison: Comparison, reason: Undefined) -> Comparison:
    return Comparison(
        figures=tuple(
            Figures(auc_reason=reason, froc_reason=reason, froc_convention=f.froc_convention)
            for f in comparison.figures
        ),
        paired_variances=tuple({} for _ in comparison.paired_variances),
    )


class Look(Record):
    question: str
    """A digest of the models and the settings."""
    cohort: str
    """A digest of the cases and their files."""
    answer: Assessment


class Disclosures(Stored):
    """The site's memory of the figures that it has given out."""

    looks: tuple[Look, ...] = ()
    cohorts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The patients behind each set of figures, by a digest of them."""
    scored_on: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each subject, such as a hash of weights, the keys of the cohorts reported on."""

    @classmethod
    def open(cls, path: Path) -> "Disclosures":
        return cls.load(path) if path.exists() else cls()

    def earlier_answer(self, question: str, cohort: str) -> Assessment | None:
        same = (look for look in self.looks if (look.question, look.cohort) == (question, cohort))
        return next((look.answer for look in same), None)

    def reveals_few(
        self, subjects: Sequence[str], patients: Collection[str], min_patients: int
    ) -> bool:
        """Whether the change since earlier figures on a subject is that of a few people."""
        keys = {key for subject in subjects for key in self.scored_on.get(subject, ())}
        changes = (len(set(self.cohorts[key]).symmetric_difference(patients)) for key in keys)
        return any(0 < change < min_patients for change in changes)

    def after_disclosing(self, subjects: Sequence[str], patients: Collection[str]) -> "Disclosures":
        members = tuple(sorted(patients))
        key = hashlib.sha256(repr(members).encode()).hexdigest()
        scored_on = dict(self.scored_on)
        for subject in subjects:
            scored_on[subject] = tuple({*scored_on.get(subject, ()), key})
        return self.replace(cohorts={**self.cohorts, key: members}, scored_on=scored_on)


def may_disclose(file: Path, subject: str, patients: Collection[str], min_patients: int) -> bool:
    """Whether a count on these patients may go out. If so, that it did is remembered."""
    disclosures = Disclosures.open(file)
    if len(patients) < min_patients or disclosures.reveals_few([subject], patients, min_patients):
        return False
    disclosures.after_disclosing([subject], patients).save(file)
    return True

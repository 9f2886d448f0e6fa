"""A site's memory of what it has given out, and whether more would single out a few patients."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from fedpath.messages.replies import Assessment
from fedpath.records import Record, Stored

_ROUNDING = 1e-9


def member(patient: str, case: str) -> str:
    """How a case is remembered. A patient's name alone also serves, for counts of patients."""
    return f"{patient}\0{case}"


def singles_out(groups: Sequence[Collection[str]], min_patients: int) -> bool:
    """Whether adding and subtracting totals of these groups could leave fewer patients than that.

    A combination that vanishes outside some rows of the membership matrix gives those rows a total
    leverage of at least 1. So it is enough that no few patients' leverages reach 1. For groups
    that are nested or apart the test is exact; for ones that cross, it errs on the safe side.
    """
    patterns: dict[str, int] = {}
    for index, group in enumerate(groups):
        for name in group:
            patterns[name] = patterns.get(name, 0) | 1 << index
    rows = {(name.partition("\0")[0], pattern) for name, pattern in patterns.items()}
    if not rows:
        return False
    _, patient_of = np.unique([patient for patient, _ in rows], return_inverse=True)
    matrix = np.array([[bits >> index & 1 for index in range(len(groups))] for _, bits in rows])
    leverage = np.einsum("ij,ji->i", matrix, np.linalg.pinv(matrix, rtol=_ROUNDING))
    highest = np.sort(np.bincount(patient_of, leverage))[::-1]
    return bool(highest[: min_patients - 1].sum() > 1 - _ROUNDING)


class Look(Record):
    question: str
    """A digest of the models and the settings."""
    cohort: str
    """A digest of the cases and their files."""
    answer: Assessment
    opening: str | None = None
    """The digest that the question would have with its first model alone."""


class Disclosures(Stored):
    looks: tuple[Look, ...] = ()
    cohorts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The members of each group that was reported on, by a digest of them."""
    scored_on: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each subject, such as a hash of weights, the keys of the groups reported on."""

    @classmethod
    def open(cls, path: Path) -> "Disclosures":
        return cls.load(path) if path.exists() else cls()

    def earlier_answer(self, question: str, cohort: str) -> Assessment | None:
        for look in self.looks:
            if (look.question, look.cohort) == (question, cohort):
                return look.answer
            # A case that only a rival could not read would be missing.
            if (look.opening, look.cohort, look.answer.set_aside) == (question, cohort, 0):
                return look.answer.of_first()
        return None

    def admit(
        self, subjects: Sequence[str], strata: Mapping[str, Collection[str]], min_patients: int
    ) -> bool:
        """Whether totals over each stratum may go out. If so they are noted here, to be saved."""
        groups = {stratum: tuple(sorted(set(members))) for stratum, members in strata.items()}
        keys = {s: hashlib.sha256(repr(group).encode()).hexdigest() for s, group in groups.items()}
        topics = {s: [f"{subject} {s}".strip() for subject in subjects] for s in strata}
        for stratum, group in groups.items():
            known = [self.scored_on.get(topic, ()) for topic in topics[stratum]]
            if not all(keys[stratum] in some for some in known):
                earlier = [self.cohorts[key] for key in sorted(set().union(*known))]
                if singles_out([*earlier, group], min_patients):
                    return False
        for stratum, key in keys.items():
            self.cohorts[key] = groups[stratum]
            for topic in topics[stratum]:
                self.scored_on[topic] = tuple(sorted({*self.scored_on.get(topic, ()), key}))
        return True


def may_disclose(file: Path, subject: str, patients: Collection[str], min_patients: int) -> bool:
    """Whether a count on these patients may go out. If so, that it did is remembered."""
    disclosures = Disclosures.open(file)
    if not patients or not disclosures.admit([subject], {"": patients}, min_patients):
        return False
    disclosures.save(file)
    return True

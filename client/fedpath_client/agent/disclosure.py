"""A site's memory of what it has given out, and whether more would single out a few patients."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pydantic import Field

from fedpath.messages.replies import Assessment
from fedpath.records import Record, Stored
from fedpath_client.agent.subtraction import singled_out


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

    def earlier(self, subjects: Sequence[str], stratum: str) -> list[tuple[str, ...]]:
        keys = {
            key for topic in _topics(subjects, stratum) for key in self.scored_on.get(topic, ())
        }
        return [self.cohorts[key] for key in sorted(keys)]

    def admit(
        self, subjects: Sequence[str], strata: Mapping[str, Collection[str]], min_patients: int
    ) -> bool:
        """Whether totals over each stratum may go out. If so they are noted here, to be saved."""
        groups = {stratum: tuple(sorted(set(members))) for stratum, members in strata.items()}
        for stratum, group in groups.items():
            if singled_out([*self.earlier(subjects, stratum), group], min_patients):
                return False
        for stratum, group in groups.items():
            key = hashlib.sha256(repr(group).encode()).hexdigest()
            self.cohorts[key] = group
            for topic in _topics(subjects, stratum):
                self.scored_on[topic] = tuple(sorted({*self.scored_on.get(topic, ()), key}))
        return True


def _topics(subjects: Sequence[str], stratum: str) -> list[str]:
    return [f"{subject} {stratum}".strip() for subject in subjects]


def may_disclose(file: Path, subject: str, patients: Collection[str], min_patients: int) -> bool:
    """Whether a count on these patients may go out. If so, that it did is remembered."""
    disclosures = Disclosures.open(file)
    if not patients or not disclosures.admit([subject], {"": patients}, min_patients):
        return False
    disclosures.save(file)
    return True

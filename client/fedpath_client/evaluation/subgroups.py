"""Which cases make each named subgroup, and the figures and tests of a group of cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedpath.arrays import Mask
from fedpath.metrics.bootstrap import compare
from fedpath.metrics.figures import Comparison, SubgroupFigures
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.permutation import between_models, between_subgroups
from fedpath.plan.schema import Evaluation
from fedpath.plan.subgroups import title_of


@dataclass(frozen=True)
class Subgroup:
    title: str
    column: str
    members: Mask
    controls: Mask
    """Negative cases that it borrows, where a column describes only tumours."""
    widened: bool = False

    def of(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return list(compress(outcomes, self.members | self.controls))


def find_subgroups(
    outcomes: Sequence[Outcome], named: Mapping[str, Sequence[str]], min_patients: int = 1
) -> Iterator[Subgroup]:
    """A column's largest subgroup takes in the rest of a class, if that is only a few patients.

    Otherwise those few could be had by subtraction, and a large subgroup would have to be withheld.
    """
    positive = np.array([outcome.positive for outcome in outcomes], bool)
    patients = np.array([outcome.patient for outcome in outcomes])

    def count(cases: Mask) -> int:
        return len(set(patients[cases]))

    for column, words in named.items():
        cells = np.array([outcome.columns.get(column, "").casefold() for outcome in outcomes], str)
        own = {word: cells == word.casefold() for word in words}
        blank = ~positive & (cells == "")
        controls = {w: blank & (m.any() and positive[m].all()) for w, m in own.items()}
        large = [
            word
            for word in words
            if min(count((own[word] | controls[word]) & side) for side in (positive, ~positive))
            >= min_patients
        ]
        rest = ~np.any([np.zeros_like(positive), *(own[w] | controls[w] for w in large)], axis=0)
        few = [rest & side for side in (positive, ~positive) if count(rest & side) < min_patients]
        largest = max(large, key=lambda word: count(own[word]), default=None)
        for word in words:
            members = np.any([own[word], *(few if word == largest else ())], axis=0)
            widened = bool((members != own[word]).any())
            yield Subgroup(title_of(column, word), column, members, controls[word], widened)


def compare_and_test(models: Sequence[Sequence[Outcome]], settings: Evaluation) -> Comparison:
    comparison = compare(models, settings)
    if len(models) == 1:
        return comparison
    return comparison.replace(p_values=between_models(models[0], models[1], settings))


def measure_subgroup(
    subgroup: Subgroup, models: Sequence[Sequence[Outcome]], settings: Evaluation
) -> SubgroupFigures:
    return SubgroupFigures(
        comparison=compare_and_test([subgroup.of(outcomes) for outcomes in models], settings),
        widened=subgroup.widened,
        p_values=between_subgroups(models[0], subgroup.members, subgroup.controls, settings),
    )

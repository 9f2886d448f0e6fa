"""A measurement that stays at the site, as text and as JSON. Nothing in it is suppressed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fedpath.metrics.figures import OF_SLIDES, TITLES, Comparison, SubgroupFigures
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.significance import Test, tests_of
from fedpath.plan.schema import Evaluation
from fedpath.terminal import print_table
from fedpath_client.evaluation.associations import Association, associations, print_associations
from fedpath_client.evaluation.subgroups import compare_and_test, find_subgroups, measure_subgroup


@dataclass(frozen=True)
class Measurement:
    comparison: Comparison
    subgroups: Mapping[str, SubgroupFigures]
    associations: Sequence[Association]

    @classmethod
    def of(cls, models: Sequence[Sequence[Outcome]], settings: Evaluation) -> Self:
        groups = find_subgroups(models[0], settings.subgroups)
        subgroups = {group.title: measure_subgroup(group, models, settings) for group in groups}
        return cls(compare_and_test(models, settings), subgroups, associations(models[0]))

    @property
    def tests(self) -> list[Test]:
        return tests_of({"here": (self.comparison, self.subgroups)})

    def as_json(self) -> dict[str, object]:
        return {
            **_as_json(self.comparison),
            "subgroups": {title: _as_json(s.comparison) for title, s in self.subgroups.items()},
            "tests": [test.model_dump(exclude={"site"}) for test in self.tests],
            "associations": [one.model_dump() for one in self.associations],
        }

    def print(self) -> None:
        models, own = self.comparison.figures, self.comparison.figures[0]
        rows = [
            (title, *(one.metric(name) or f"undefined: {one.reason(name)}" for one in models))
            for name, title in TITLES.items()
            if own.lesions is not None or name not in OF_SLIDES
        ]
        print_table(("", "the model", "against")[: len(models) + 1], rows)
        print(f"\nIntervals are 95%, from resampling {own.patients} patients.")
        if own.froc:
            print(
                f"FROC is by the {own.froc_convention} convention: {own.lesions} lesions, "
                f"{own.false_positives} false detections."
            )
        for title, names, table in own.tables():
            print()
            print_table(
                (f"{title}: true, by called", *names),
                [(name, *row) for name, row in zip(names, table, strict=True)],
            )
        if self.subgroups:
            print()
            groups = {title: s.comparison.figures[0] for title, s in self.subgroups.items()}
            print_table(
                ("subgroup", "patients", "positive", ""),
                [
                    (
                        t,
                        f.patients,
                        f.positive_patients or 0,
                        f.summary() if f.cases else "no case has this word in this column",
                    )
                    for t, f in groups.items()
                ],
            )
        if self.associations:
            print()
            print_associations(self.associations)
        if tests := self.tests:
            print()
            print_table(
                ("permutation test", "on", "of", "p", "after Bonferroni"),
                [
                    (
                        t.question,
                        t.subgroup or "all",
                        t.metric.upper(),
                        f"{t.p:.4f}",
                        f"{t.adjusted:.4f}",
                    )
                    for t in tests
                ],
            )


def _as_json(comparison: Comparison) -> dict[str, object]:
    own, *others = (figures.model_dump(mode="json") for figures in comparison.figures)
    return own | ({"against": others[0]} if others else {})

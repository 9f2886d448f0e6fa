"""Sites' permutation tests, gathered into families and corrected by Bonferroni's rule."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

from fedpath.metrics.figures import Comparison, SubgroupFigures
from fedpath.plan.recipe import MetricName
from fedpath.records import Record

Between = Literal["models", "subgroups"]


class Test(Record):
    between: Between
    site: str
    subgroup: str | None
    metric: MetricName
    p: float
    adjusted: float
    """Times the number of tests of its kind, over all sites, subgroups and metrics."""

    @property
    def question(self) -> str:
        return "the two models" if self.between == "models" else "subgroup and the rest"


def tests_of(sites: Mapping[str, tuple[Comparison, Mapping[str, SubgroupFigures]]]) -> list[Test]:
    tests = [
        Test(between=between, site=site, subgroup=subgroup, metric=metric, p=p, adjusted=p)
        for site, figures in sites.items()
        for between, subgroup, p_values in _p_values(*figures)
        for metric, p in p_values.items()
    ]
    family = Counter(test.between for test in tests)
    tests.sort(key=lambda test: test.between)
    return [test.replace(adjusted=min(1, test.p * family[test.between])) for test in tests]


def _p_values(
    whole: Comparison, subgroups: Mapping[str, SubgroupFigures]
) -> Iterator[tuple[Between, str | None, Mapping[MetricName, float]]]:
    yield "models", None, whole.p_values
    for title, subgroup in subgroups.items():
        yield "models", title, subgroup.comparison.p_values
        yield "subgroups", title, subgroup.p_values

"""How well slides were sorted: each group's errors, and the tests on them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Literal, Self

import numpy as np

from fedpath.arrays import Mask
from fedpath.metrics.outcome import Size
from fedpath.records import Record

Method = Literal["rrcart", "threshold"]
Rates = Mapping[str, float]
"""The shares of negative, micro and macro slides that the site's pathologists get wrong."""


def poisson_p(errors: int, expected: float) -> float:
    """The chance of that many errors or more."""
    from scipy.special import gammainc  # slow to import, and `predict` has no use for it

    return float(gammainc(errors, expected)) if errors else 1.0


def expected_errors(sizes: Sequence[Size | None], rates: Rates) -> float:
    """A positive slide of unknown size gets the lower of the two rates, which flatters nothing."""
    by_size = {**rates, "itc": rates["negative"], "unknown": min(rates["micro"], rates["macro"])}
    return sum(by_size[size or "unknown"] for size in sizes)


class Group(Record):
    slides: int
    errors: int
    error_rate: float | None
    error_high: float | None
    """The upper end of its exact 95% interval."""
    expected_errors: float | None = None
    """Of the pathologists."""
    poisson_p: float | None = None

    @classmethod
    def of(cls, wrong: Mask, sizes: Sequence[Size | None], rates: Rates | None) -> Self:
        from scipy.stats import binomtest

        slides, errors = len(wrong), int(wrong.sum())
        expected = expected_errors(sizes, rates) if rates else None
        return cls(
            slides=slides,
            errors=errors,
            error_rate=errors / slides if slides else None,
            error_high=binomtest(errors, slides).proportion_ci().high if slides else None,
            expected_errors=expected,
            poisson_p=None if expected is None else poisson_p(errors, expected),
        )


class Sorted(Record):
    share_cleared: float
    all: Group
    ready: Group
    review: Group
    fisher_p: float
    """Two-sided, between the two groups' shares of errors."""

    @classmethod
    def of(
        cls, cleared: Mask, wrong: Mask, sizes: Sequence[Size | None], rates: Rates | None
    ) -> Self:
        from scipy.stats import fisher_exact

        whole, ready, review = (
            Group.of(wrong[members], list(compress(sizes, members)), rates)
            for members in (np.ones_like(cleared), cleared, ~cleared)
        )
        table = [[group.errors, group.slides - group.errors] for group in (ready, review)]
        return cls(
            share_cleared=ready.slides / whole.slides,
            all=whole,
            ready=ready,
            review=review,
            fisher_p=fisher_exact(table).pvalue,
        )

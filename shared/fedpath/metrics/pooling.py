"""Combining independent sites' figures, from their intervals alone."""

import math
from collections.abc import Iterable, Sequence

from fedpath.metrics.figures import Estimate, Figures, MeasureName


def shares(sites: Sequence[Figures]) -> list[float]:
    """By patients: weighting by inverse variance would hand all weight to a perfect score."""
    total = sum(site.patients for site in sites)
    return [site.patients / total for site in sites]


def pooled(sites: Iterable[Figures], name: MeasureName) -> Estimate | None:
    """Over the sites that have the figure."""
    found = [(site, estimate) for site in sites if (estimate := site.metric(name))]
    if not found:
        return None
    having, estimates = zip(*found, strict=True)
    return weighted_sum(estimates, shares(having))


def weighted_sum(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Each side of the interval is combined apart (Zou's MOVER), so that a skew is kept."""
    terms = list(zip(estimates, weights, strict=True))
    value = math.fsum(weight * estimate.value for estimate, weight in terms)
    reaches = [sorted((w * (e.low - e.value), w * (e.high - e.value))) for e, w in terms]
    down, up = (math.hypot(*side) for side in zip(*reaches, strict=True))
    return Estimate(value=value, low=value - down, high=value + up)

"""AUC and FROC for many weightings of the same cases at once. NaN marks an undefined one."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fedpath.arrays import Floats, Integers
from fedpath.metrics.lesions import MISSED
from fedpath.metrics.outcome import Outcome
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import FrocConvention

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)


class Statistic(Protocol):
    width: int
    """About how many numbers it holds for each row of weights."""

    def __call__(self, weights: Floats) -> Floats: ...


def as_observed(statistic: Statistic, cases: int) -> float:
    return float(statistic(np.ones((1, cases)))[0])


def ranking_statistic(
    name: MetricName, outcomes: Sequence[Outcome], convention: FrocConvention
) -> Statistic:
    return Auc(outcomes) if name == "auc" else Froc(outcomes, convention)


def ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


class _Events:
    """Scores that each belong to a case, from the highest down."""

    def __init__(self, events: Sequence[tuple[float, int]]) -> None:
        ordered = sorted(events, reverse=True)
        self.scores = np.array([score for score, _ in ordered], float)
        self.cases = np.array([case for _, case in ordered], int)

    def reaching(self, thresholds: Floats) -> Integers:
        """How many are at or above each threshold."""
        return np.searchsorted(-self.scores, -thresholds, side="right")


class _Running:
    """Events' weights summed from the top, for each row of whole-number weights.

    The rows lie end to end in one rising array, so that one binary search serves them all.
    """

    def __init__(self, events: _Events, weights: Floats) -> None:
        self._count = len(events.cases)
        self._sums = np.zeros(len(weights) * self._count + 1)
        np.cumsum(weights.take(events.cases, axis=1), out=self._sums[1:])
        self._starts = np.arange(len(weights))[:, None] * self._count
        self._base = self._sums[self._starts]
        self.total = self._sums[self._starts + self._count] - self._base

    def of_first(self, counts: Integers) -> Floats:
        return np.asarray(self._sums[self._starts + counts] - self._base)

    def first_within(self, limits: Floats) -> Integers:
        """The most events, from the top, that together weigh no more than each limit."""
        ends = np.searchsorted(self._sums, self._base + limits, side="right") - 1
        return np.asarray((ends - self._starts).clip(-1, self._count))


class _Curve:
    """Hits against false events, with a point at each distinct score and one at the origin."""

    def __init__(self, hits: _Events, false: _Events, *others: _Events) -> None:
        self.events = (hits, false, *others)
        scores = np.concatenate([[np.inf], *(events.scores for events in self.events)])
        self.thresholds = np.unique(scores)[::-1]
        self._reached = [events.reaching(self.thresholds) for events in self.events]

    def above_lowest(self, running: Sequence[_Running]) -> Integers:
        """In each row, the last point above the lowest score that has any weight."""
        ends = (
            np.searchsorted(reached, sums.first_within(sums.total - 0.5), side="right")
            for reached, sums in zip(self._reached, running, strict=True)
        )
        return np.asarray(np.maximum(np.max(list(ends), axis=0) - 1, 0))

    def shares(self, running: Sequence[_Running], allowed: Floats, last: Integers | int) -> Floats:
        """Of the hits, at each allowed weight of false events, using no point after `last`."""
        (hits, false, *_), (hit_counts, false_counts, *_) = running, self._reached
        within = np.searchsorted(false_counts, false.first_within(allowed), side="right")
        before = np.minimum(within - 1, last)
        points = before, np.minimum(before + 1, last)
        hits_before, hits_after = (hits.of_first(hit_counts[point]) for point in points)
        false_before, false_after = (false.of_first(false_counts[point]) for point in points)
        along = np.nan_to_num(ratio(allowed - false_before, false_after - false_before))
        return ratio(hits_before + along * (hits_after - hits_before), hits.total)


class Auc:
    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._positives, self._negatives = (
            _Events([(o.score, case) for case, o in enumerate(outcomes) if o.positive == side])
            for side in (True, False)
        )
        scores = self._positives.scores
        self._above = self._negatives.reaching(np.nextafter(scores, np.inf))
        self._tied_or_above = self._negatives.reaching(scores)
        self.width = len(outcomes)

    def __call__(self, weights: Floats) -> Floats:
        true = weights.take(self._positives.cases, axis=1)
        false = np.zeros((len(weights), len(self._negatives.cases) + 1))
        np.cumsum(weights.take(self._negatives.cases, axis=1), axis=1, out=false[:, 1:])
        ahead = false.take(self._above, axis=1) + false.take(self._tied_or_above, axis=1)
        return 1 - ratio(np.einsum("ij,ij->i", true, ahead) / 2, true.sum(axis=1) * false[:, -1])

    def curve(self, rates: Sequence[float]) -> Floats:
        """Sensitivity at each share of the negatives called positive."""
        curve = _Curve(self._positives, self._negatives)
        running = [_Running(events, np.ones((1, self.width))) for events in curve.events]
        allowed = (running[1].total * rates).round(9)
        return np.asarray(curve.shares(running, allowed, len(curve.thresholds) - 1)[0])


class Froc:
    """Mean lesion sensitivity at six rates of false detections per slide.

    `negative-slides` counts false detections on metastasis-free slides. `camelyon16` counts them
    on all slides and, like the challenge's script, never uses the lowest score as a threshold.
    """

    def __init__(self, outcomes: Sequence[Outcome], convention: FrocConvention) -> None:
        self._official = convention == "camelyon16"
        matched = {case: o.matches for case, o in enumerate(outcomes) if o.matches is not None}
        counted = {c: m for c, m in matched.items() if self._official or not outcomes[c].positive}
        self._counted_slides = np.array(list(counted), int)
        hits = _Events([(s, c) for c, m in matched.items() for s in m.lesion_scores.tolist()])
        false = _Events([(s, c) for c, m in counted.items() for s in m.false_scores.tolist()])
        itcs = _Events([(MISSED, case) for case, m in matched.items() if m.itc_count])
        self._curve = _Curve(hits, false, itcs)
        self.lesions = len(hits.scores)
        self.false_positives = sum(outcomes[case].false_calls for case in counted)
        self.width = len(outcomes) + self.lesions + len(false.scores)

    def __call__(self, weights: Floats) -> Floats:
        return np.asarray(self.sensitivities(weights).mean(axis=1))

    def sensitivities(
        self, weights: Floats, rates: Sequence[float] = FALSE_POSITIVE_RATES
    ) -> Floats:
        """One column for each rate."""
        curve = self._curve
        running = [_Running(events, weights) for events in curve.events]
        slides = weights.take(self._counted_slides, axis=1).sum(axis=1, keepdims=True)
        last = (curve.thresholds > MISSED).sum() - 1
        found = curve.shares(
            running, slides * rates, curve.above_lowest(running) if self._official else last
        )
        return np.where(slides > 0, found, np.nan)

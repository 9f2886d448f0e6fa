"""AUC and FROC for many weightings of the same cases at once. NaN marks an undefined one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpath.arrays import Floats
from fedpath.metrics.lesions import MISSED, Matches
from fedpath.plan.schema import FrocConvention

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)


@dataclass(frozen=True)
class Outcome:
    """One case, as one model saw it."""

    patient: str
    positive: bool
    score: float
    matches: Matches | None = None
    """None where FROC does not apply: a patch, or a slide whose tumour is not all outlined."""


class _Tally:
    """Sums the weights of scored events, each belonging to a case, from the top score down."""

    def __init__(self, events: Sequence[tuple[float, int]]) -> None:
        ordered = sorted(events, reverse=True)
        self.scores = np.array([score for score, _ in ordered], float)
        self._cases = np.array([case for _, case in ordered], int)

    def at_or_above(self, thresholds: Floats, weights: Floats) -> Floats:
        running = np.zeros((len(weights), len(self._cases) + 1), weights.dtype)
        np.cumsum(weights.take(self._cases, axis=1), axis=1, out=running[:, 1:])
        return running.take(np.searchsorted(-self.scores, -thresholds, side="right"), axis=1)


def _thresholds(*tallies: _Tally) -> Floats:
    """Falling, from one that nothing reaches, so that each curve starts at the origin."""
    return np.unique(np.concatenate([[np.inf], *(tally.scores for tally in tallies)]))[::-1]


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0))


class Auc:
    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._positives, self._negatives = (
            _Tally([(o.score, case) for case, o in enumerate(outcomes) if o.positive == side])
            for side in (True, False)
        )
        self._thresholds = _thresholds(self._positives, self._negatives)
        self.width = len(outcomes)

    def __call__(self, weights: Floats) -> Floats:
        true = self._positives.at_or_above(self._thresholds, weights)
        false = self._negatives.at_or_above(self._thresholds, weights)
        return _ratio(np.asarray(np.trapezoid(true, false)), true[:, -1] * false[:, -1])


class Froc:
    """Mean lesion sensitivity at six rates of false detections per slide.

    `negative-slides` counts false detections on metastasis-free slides. `camelyon16` counts them
    on all slides and, like the challenge's script, never uses the lowest score as a threshold.
    """

    def __init__(self, outcomes: Sequence[Outcome], convention: FrocConvention) -> None:
        self._official = convention == "camelyon16"
        matched = {case: o.matches for case, o in enumerate(outcomes) if o.matches is not None}
        counted = {c: m for c, m in matched.items() if self._official or not outcomes[c].positive}
        self._counted_slides = list(counted)
        self._hits = _Tally([(s, case) for case, m in matched.items() for s in m.lesion_scores])
        self._false = _Tally([(s, case) for case, m in counted.items() for s in m.false_scores])
        self._itcs = _Tally([(MISSED, case) for case, m in matched.items() if m.itc_count])
        self._thresholds = _thresholds(self._hits, self._false, self._itcs)
        self.lesions = len(self._hits.scores)
        self.false_positives = sum(
            int((m.false_scores >= m.called_from).sum()) for m in counted.values()
        )
        self.counted_slides = len(counted)
        self.width = len(outcomes) + self.lesions + len(self._false.scores)

    def __call__(self, weights: Floats) -> Floats:
        return np.asarray(self.sensitivities(weights).mean(axis=1))

    def sensitivities(self, weights: Floats) -> Floats:
        """One column for each of `FALSE_POSITIVE_RATES`."""
        hits = self._hits.at_or_above(self._thresholds, weights)
        false = self._false.at_or_above(self._thresholds, weights)
        slides = weights[:, self._counted_slides].sum(axis=1)
        rows = np.arange(len(weights))
        if self._official:
            events = hits + false + self._itcs.at_or_above(self._thresholds, weights)
            last = np.maximum((events < events[:, -1:]).sum(axis=1) - 1, 0)
        else:
            last = np.full(len(weights), (self._thresholds > MISSED).sum() - 1)

        columns = []
        for rate in FALSE_POSITIVE_RATES:
            allowed = rate * slides
            before = np.minimum((false <= allowed[:, None]).sum(axis=1) - 1, last)
            after = np.minimum(before + 1, last)
            along = _ratio(allowed - false[rows, before], false[rows, after] - false[rows, before])
            gained = np.nan_to_num(along) * (hits[rows, after] - hits[rows, before])
            columns.append(_ratio(hits[rows, before] + gained, hits[:, -1] * (slides > 0)))
        return np.stack(columns, axis=1)

"""Two-sided permutation tests of AUC and FROC, with the patient as the unit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedpath.arrays import Floats, Mask
from fedpath.metrics.lesions import MISSED
from fedpath.metrics.outcome import Outcome, patients_of
from fedpath.metrics.resampling import batches
from fedpath.metrics.statistics import Statistic, ranking_statistic
from fedpath.plan.recipe import METRIC_NAMES, MetricName
from fedpath.plan.schema import Evaluation

_ROUNDING = 1e-12

Draw = Callable[[np.random.Generator, int], Mask]
"""That many rows, each marking the cases that fall on the first side."""


def between_models(
    first: Sequence[Outcome], second: Sequence[Outcome], settings: Evaluation
) -> dict[MetricName, float]:
    """Each patient's two sets of results change places, or not, at the toss of a coin."""
    patient_of, positive = patients_of(first)

    def draw(rng: np.random.Generator, rows: int) -> Mask:
        kept = (rng.random((rows, len(positive))) < 0.5).take(patient_of, axis=1)
        return np.hstack([kept, ~kept])

    both = [*_on_common_scale(first), *_on_common_scale(second)]
    return _p_values(both, np.arange(len(both)) < len(first), draw, settings)


def between_subgroups(
    outcomes: Sequence[Outcome], inside: Mask, shared: Mask, settings: Evaluation
) -> dict[MetricName, float]:
    """Patients change sides within their class. The `shared` cases serve both sides throughout."""
    sides = np.where(shared, 2, inside)
    units = [
        replace(o, patient=f"{side}{o.patient}") for o, side in zip(outcomes, sides, strict=True)
    ]
    unit_of, positive = patients_of(units)
    side_of = np.zeros(len(positive), int)
    side_of[unit_of] = sides
    strata = [np.flatnonzero((positive == kind) & (side_of != 2)) for kind in (True, False)]

    def draw(rng: np.random.Generator, rows: int) -> Mask:
        dealt = np.tile(side_of == 1, (rows, 1))
        for members in strata:
            dealt[:, members] = rng.permuted(dealt[:, members], axis=1)
        return dealt.take(unit_of, axis=1)

    return _p_values(outcomes, inside, draw, settings, shared)


def _p_values(
    outcomes: Sequence[Outcome],
    observed: Mask,
    draw: Draw,
    settings: Evaluation,
    shared: Mask | bool = False,
) -> dict[MetricName, float]:
    def gaps(statistic: Statistic, sides: Mask) -> Floats:
        one, other = (statistic((side | shared).astype(float)) for side in (sides, ~sides))
        return np.abs(one - other)

    p_values = {}
    for name in METRIC_NAMES:
        statistic = ranking_statistic(name, outcomes, settings.froc)
        if not np.isnan(seen := gaps(statistic, observed[None])[0]):
            rng, sizes = np.random.default_rng(0), batches(settings.permutations, statistic.width)
            by_chance = np.concatenate([gaps(statistic, draw(rng, rows)) for rows in sizes])
            as_large = (by_chance >= seen - _ROUNDING).sum()
            p_values[name] = float((as_large + 1) / (np.isfinite(by_chance).sum() + 1))
    return p_values


def _on_common_scale(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Two models' scores can change places only once each says how many false alarms lie above.

    The order of one model's scores, and so its AUC and FROC, stay as they are.
    """
    scores = np.array([o.score for o in outcomes])
    by_case = _scale(scores, scores[[not o.positive for o in outcomes]])(scores).tolist()
    matched = [o.matches for o in outcomes if o.matches]
    by_event = _scale(
        np.concatenate([[], *(s for m in matched for s in (m.lesion_scores, m.false_scores))]),
        np.concatenate(
            [[], *(o.matches.false_scores for o in outcomes if o.matches and not o.positive)]
        ),
    )

    def rescaled(outcome: Outcome, score: float) -> Outcome:
        if matches := outcome.matches:
            hits, false = (
                np.where(some > MISSED, by_event(some), MISSED)
                for some in (matches.lesion_scores, matches.false_scores)
            )
            matches = replace(matches, lesion_scores=hits, false_scores=false)
        return Outcome(outcome.patient, outcome.positive, score, matches)

    return list(map(rescaled, outcomes, by_case))


def _scale(every: Floats, false: Floats) -> Callable[[Floats], Floats]:
    every, false = np.sort(every), np.sort(false)

    def scaled(scores: Floats) -> Floats:
        below = (np.searchsorted(false, scores) + np.searchsorted(false, scores, "right")) / 2
        order = np.searchsorted(every, scores) / (2 * len(every) + 1)
        return np.asarray(below - len(false) + order)

    return scaled

"""Resampling patients, to give intervals and paired variances."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpath.arrays import Floats, Integers, Mask
from fedpath.metrics.figures import Comparison, Figures, Metric, Undefined
from fedpath.metrics.statistics import Auc, Froc, Outcome
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import Evaluation

_CELLS_AT_ONCE = 500_000


def measure(outcomes: Sequence[Outcome], settings: Evaluation) -> Figures:
    return compare([outcomes], settings).figures[0]


def compare(models: Sequence[Sequence[Outcome]], settings: Evaluation) -> Comparison:
    """Each model's outcomes list the same cases in the same order, and get the same resamples."""
    results = [_measure(outcomes, settings) for outcomes in models]
    _, candidate = results[0]
    return Comparison(
        figures=tuple(figures for figures, _ in results),
        paired_variances=tuple(
            {name: float(np.nanvar(candidate[name] - other[name])) for name in candidate}
            for _, other in results[1:]
        ),
    )


def _measure(
    outcomes: Sequence[Outcome], settings: Evaluation
) -> tuple[Figures, dict[MetricName, Floats]]:
    names, patient_of = np.unique([outcome.patient for outcome in outcomes], return_inverse=True)
    positive = np.zeros(len(names), bool)
    positive[patient_of[[case for case, o in enumerate(outcomes) if o.positive]]] = True
    auc, froc = Auc(outcomes), Froc(outcomes, settings.froc)
    localised = any(outcome.matches is not None for outcome in outcomes)

    metrics: dict[MetricName, Metric] = {}
    replicates: dict[MetricName, Floats] = {}
    statistics: dict[MetricName, Auc | Froc] = {"auc": auc, "froc": froc}
    for name, statistic in statistics.items():
        value = float(statistic(np.ones((1, len(outcomes))))[0])
        if not np.isnan(value):
            batch = max(1, _CELLS_AT_ONCE // statistic.width)
            resamples = _resamples(patient_of, positive, settings.bootstrap_samples, batch)
            replicates[name] = np.concatenate([statistic(weights) for weights in resamples])
            low, high = np.nanpercentile(replicates[name], [2.5, 97.5])
            metrics[name] = Metric(value=value, low=low, high=high)

    if not localised:
        no_froc = Undefined.NOT_LOCALISED
    else:
        no_froc = Undefined.NO_NEGATIVE_SLIDES if froc.lesions else Undefined.NO_LESIONS
    with_lesions = {o.patient for o in outcomes if o.matches and len(o.matches.lesion_scores)}
    figures = Figures(
        auc=metrics.get("auc"),
        auc_reason=None if "auc" in metrics else Undefined.ONE_CLASS,
        froc=metrics.get("froc"),
        froc_reason=None if "froc" in metrics else no_froc,
        froc_convention=settings.froc,
        cases=len(outcomes),
        positive_patients=int(positive.sum()),
        negative_patients=int((~positive).sum()),
        lesion_patients=len(with_lesions) if localised else None,
        lesions=froc.lesions if localised else None,
        false_positives=froc.false_positives if localised else None,
    )
    return figures, replicates


def _resamples(patient_of: Integers, positive: Mask, count: int, batch: int) -> Iterator[Floats]:
    """Weights per case. Positive and negative patients are drawn apart, so neither runs out."""
    strata = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    # A generator per stratum makes the draws independent of `batch`, which differs between models.
    generators = np.random.default_rng(0).spawn(len(strata))
    patients = len(positive)
    for start in range(0, count, batch):
        rows = min(batch, count - start)
        drawn = np.hstack(
            [
                members[(rng.random((rows, len(members))) * len(members)).astype(np.intp)]
                for members, rng in zip(strata, generators, strict=True)
            ]
        )
        drawn += np.arange(rows)[:, None] * patients
        counts = np.bincount(drawn.ravel(), minlength=rows * patients).reshape(rows, patients)
        yield counts.take(patient_of, axis=1).astype(float)

"""Every figure of one or more models on the same cases, with intervals and paired variances."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedpath.arrays import Floats
from fedpath.metrics.calls import confusion, rates
from fedpath.metrics.figures import FROC_GRID, ROC_GRID, Comparison, Figures, MeasureName, Undefined
from fedpath.metrics.outcome import Outcome, patients_of
from fedpath.metrics.resampling import bootstrap, count_interval, share_interval
from fedpath.metrics.staging import Kappa, size_table, stage_table
from fedpath.metrics.statistics import Auc, Froc, Statistic, as_observed
from fedpath.metrics.tiles import PatchAuc
from fedpath.plan.recipe import METRIC_NAMES
from fedpath.plan.schema import Evaluation, FrocConvention


def measure(outcomes: Sequence[Outcome], settings: Evaluation) -> Figures:
    return compare([outcomes], settings).figures[0]


def compare(models: Sequence[Sequence[Outcome]], settings: Evaluation) -> Comparison:
    """Each model's outcomes list the same cases in the same order, and get the same resamples."""
    sheets = [_Sheet(outcomes, settings.froc) for outcomes in models]
    defined = {
        (model, name): sheet.statistics[name]
        for model, sheet in enumerate(sheets)
        for name in sheet.values
    }
    drawn = bootstrap(models[0], defined, settings.bootstrap_samples)
    replicates = [{name: drawn[m, name] for name in s.values} for m, s in enumerate(sheets)]
    first, *others = replicates
    return Comparison(
        figures=tuple(map(_Sheet.figures, sheets, replicates)),
        paired_variances=tuple(
            {n: float(np.nanvar(first[n] - other[n])) for n in METRIC_NAMES if n in first}
            for other in others
        ),
    )


class _Sheet:
    """One model's statistics, and the values of those that its cases define."""

    def __init__(self, outcomes: Sequence[Outcome], convention: FrocConvention) -> None:
        self._outcomes, self._convention = outcomes, convention
        self._auc, self._froc = Auc(outcomes), Froc(outcomes, convention)
        self._rates = rates(outcomes)
        self._localised = any(outcome.matches for outcome in outcomes)
        self._sized = bool(outcomes) and all(outcome.sizes for outcome in outcomes)
        self.statistics: dict[MeasureName, Statistic] = {
            "auc": self._auc,
            "froc": self._froc,
            "patch_auc": PatchAuc(outcomes),
            **self._rates,
            "kappa": Kappa(outcomes if self._sized else []),
        }
        values = {name: as_observed(s, len(outcomes)) for name, s in self.statistics.items()}
        self.values = {name: value for name, value in values.items() if not np.isnan(value)}

    def figures(self, replicates: Mapping[MeasureName, Floats]) -> Figures:
        outcomes, (_, positive) = self._outcomes, patients_of(self._outcomes)
        positives, negatives = int(positive.sum()), int((~positive).sum())
        with_lesions = len({outcome.patient for outcome in outcomes if outcome.has_lesions})
        classes = [self._rates[name].patients for name in ("sensitivity", "specificity")]
        patients: dict[MeasureName, int] = {
            "auc": min(classes),
            "froc": with_lesions,
            "patch_auc": with_lesions,
            "kappa": len(positive),
            **{name: rate.patients for name, rate in self._rates.items()},
        }
        fields: dict[str, object] = {f"{n}_reason": self._reason(n) for n in self.statistics}
        for name, value in self.values.items():
            interval = count_interval if name == "false_per_slide" else share_interval
            low, high = interval(replicates[name], patients[name])
            fields[name] = {"value": value, "low": min(low, value), "high": max(high, value)}
        if "auc" in self.values:
            fields["roc_curve"] = self._auc.curve(ROC_GRID).tolist()
        if "froc" in self.values:
            once = np.ones((1, len(outcomes)))
            fields["froc_curve"] = self._froc.sensitivities(once, FROC_GRID)[0].tolist()
        if self._localised:
            fields["lesion_patients"], fields["lesions"] = with_lesions, self._froc.lesions
            fields["false_positives"] = self._froc.false_positives
        if self._sized:
            fields["sizes"], fields["stages"] = size_table(outcomes), stage_table(outcomes)
        else:
            fields["sizes_reason"] = fields["stages_reason"] = Undefined.NO_SIZES
        return Figures(
            **fields,
            froc_convention=self._convention,
            confusion=confusion(outcomes),
            cases=len(outcomes),
            positive_patients=positives,
            negative_patients=negatives,
        )

    def _reason(self, name: MeasureName) -> Undefined | None:
        if name in self.values:
            return None
        match name:
            case "froc" | "false_per_slide" if not self._localised:
                return Undefined.NOT_LOCALISED
            case "froc" if not self._froc.lesions:
                return Undefined.NO_LESIONS
            case "froc" | "false_per_slide":
                return Undefined.NO_NEGATIVE_SLIDES
            case "patch_auc":
                return Undefined.NO_TILES
            case "precision":
                return Undefined.NO_CALLS
            case "kappa":
                return Undefined.ONE_STAGE if self._sized else Undefined.NO_SIZES
            case _:
                return Undefined.ONE_CLASS

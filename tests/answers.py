"""Sites' answers with chosen figures, for the gate's rules and records."""

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, Figures, SubgroupFigures

GOOD = (0.95, 0.85)


def about(value, reach=0.05):
    return {"value": value, "low": max(0, value - reach), "high": min(1, value + reach)}


def site(*models, patients=100, variance=1e-4, set_aside=0, subgroups=None, **others):
    """Each model is (AUC, FROC), the candidate first."""
    figures = [
        Figures(
            auc=about(auc),
            froc=about(froc),
            sensitivity=about(0.9),
            specificity=about(0.8),
            false_per_slide=about(0.5),
            froc_convention="negative-slides",
            cases=2 * patients,
            positive_patients=patients,
            negative_patients=patients,
            lesion_patients=patients,
        ).replace(**others)
        for auc, froc in models
    ]
    variances = [{"auc": variance, "froc": variance}] * (len(models) - 1)
    return Assessment(
        comparison=Comparison(figures=figures, paired_variances=variances),
        set_aside=set_aside,
        subgroups={
            t: SubgroupFigures(comparison=a.comparison) for t, a in (subgroups or {}).items()
        },
    )

from statistics import NormalDist

import numpy as np
import pytest

from fedpath.messages.replies import Assessment
from fedpath.metrics.bootstrap import compare
from fedpath.metrics.figures import Comparison, Figures, Metric
from fedpath.metrics.statistics import Outcome
from fedpath.plan.schema import Evaluation, GateRules
from fedpath_client.agent.disclosure import suppressed
from fedpath_server.gate.rules import apply_rules, overall


def site(*models, patients=100, variance=1e-4, set_aside=0, **counts):
    """Each model is (AUC, FROC), the candidate first."""

    def metric(value):
        return Metric(value=value, low=max(0, value - 0.05), high=min(1, value + 0.05))

    figures = [
        Figures(
            auc=metric(auc),
            froc=metric(froc),
            froc_convention="negative-slides",
            cases=2 * patients,
            positive_patients=patients,
            negative_patients=patients,
            lesion_patients=patients,
        ).replace(**counts)
        for auc, froc in models
    ]
    variances = [{"auc": variance, "froc": variance}] * (len(models) - 1)
    comparison = suppressed(Comparison(figures=figures, paired_variances=variances), 5)
    return Assessment(comparison=comparison, set_aside=set_aside)


def judge(*sites, absent=None, rivals=("old",), metrics=("auc", "froc")):
    answers = dict(zip("abc", sites, strict=False))
    rulings = apply_rules(GateRules(), metrics, rivals, answers, absent or {})
    verdict = overall(rulings)
    return verdict, [r.rule for r in rulings if r.answer == verdict != "pass"]


GOOD = (0.95, 0.85)
EQUAL = site(GOOD, GOOD)


def test_an_equal_model_passes_on_enough_patients():
    assert judge(EQUAL, EQUAL) == ("pass", [])


def test_a_clearly_better_model_passes_on_few():
    assert judge(site(GOOD, (0.6, 0.2), patients=10, variance=0.01)) == ("pass", [])


def test_two_perfect_scores_on_few_patients_prove_little():
    perfect = site((1, 1), (1, 1), patients=10, variance=0)
    assert judge(perfect, perfect) == ("insufficient", ["AUC against old", "FROC against old"])


def test_equal_auc_with_collapsed_froc_fails():
    collapsed = site((0.95, 0.55), GOOD)
    assert judge(collapsed) == ("fail", ["FROC against old", "FROC at a"])


def test_beating_a_poor_incumbent_does_not_clear_the_floor():
    assert judge(site((0.78, 0.6), (0.5, 0))) == ("fail", ["AUC floor"])


def test_one_bad_site_is_not_averaged_away():
    better = site((0.99, 0.85), (0.80, 0.85), patients=500)
    assert judge(better, site((0.83, 0.85), GOOD)) == ("fail", ["AUC at b"])
    assert judge(better, site((0.7, 0.85), (0.6, 0.85))) == ("fail", ["AUC at b"])


def test_small_losses_cannot_add_up():
    slipping = site((0.90, 0.85), (0.91, 0.85), (0.96, 0.85))
    assert judge(slipping, slipping, rivals=("old", "best")) == ("fail", ["AUC against best"])


@pytest.mark.parametrize(
    "lacking",
    [
        site(GOOD, GOOD, patients=9),
        site(GOOD, GOOD, patients=4),
        site(GOOD, GOOD, lesion_patients=4),
        site(GOOD, GOOD, set_aside=11),
        site((0.5, 0), GOOD, patients=9),
    ],
)
def test_lack_of_evidence_is_checked_first(lacking):
    assert judge(EQUAL, lacking) == ("insufficient", ["evidence at b"])


def test_an_absent_site_or_none_at_all_is_never_a_pass():
    assert judge(EQUAL, absent={"z": "offline"}) == ("insufficient", ["evidence at z"])
    assert judge()[0] == "insufficient"


def test_a_candidate_worse_by_the_margin_seldom_passes_at_small_sites():
    rng, passes = np.random.default_rng(0), 0
    labels = np.arange(20) % 2
    shifts = [NormalDist().inv_cdf(auc) * 2**0.5 for auc in (0.94, 0.99)]
    for _ in range(200):
        sites = []
        for _ in range(2):
            noise = 0.7**0.5 * rng.normal(size=20) + 0.3**0.5 * rng.normal(size=(2, 20))
            models = [
                [Outcome(str(i), bool(labels[i]), score) for i, score in enumerate(row)]
                for row in noise + np.outer(shifts, labels)
            ]
            comparison = compare(models, Evaluation(bootstrap_samples=200))
            sites.append(Assessment(comparison=comparison, set_aside=0))
        passes += judge(*sites, metrics=("auc",))[0] == "pass"
    assert passes <= 10

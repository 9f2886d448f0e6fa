from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedpath.metrics.figures import Comparison, SubgroupFigures
from fedpath.metrics.lesions import Matches
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.permutation import _on_common_scale, between_models, between_subgroups
from fedpath.metrics.significance import tests_of as gathered
from fedpath.metrics.statistics import as_observed, ranking_statistic
from fedpath.plan.schema import Evaluation
from gate_simulation import Case, slides

FULL, QUICK = Evaluation(), Evaluation(permutations=200)


def outcomes(scores, positive):
    return [Outcome(str(i), *pair) for i, pair in enumerate(zip(positive, scores, strict=True))]


def auc(scores, positive):
    return stats.mannwhitneyu(scores[positive], scores[~positive]).statistic / (
        positive.sum() * (~positive).sum()
    )


def test_two_models_agree_with_scipys_exact_paired_test():
    rng, positive = np.random.default_rng(3), np.arange(10) % 2 == 1
    models = [outcomes(rng.normal(size=10) + shift * positive, positive) for shift in (2.5, 0)]
    scores = [np.array([o.score for o in _on_common_scale(model)]) for model in models]
    exact = stats.permutation_test(
        scores, lambda a, b: auc(a, positive) - auc(b, positive), permutation_type="samples"
    )
    assert between_models(*models, FULL) == {"auc": pytest.approx(exact.pvalue, abs=0.012)}


def test_subgroups_that_share_their_controls_agree_with_scipys_exact_test():
    rng = np.random.default_rng(1)
    lobular, ductal, controls = rng.normal([[0.5], [2], [0]], size=(3, 6))
    cases = outcomes([*lobular, *ductal, *controls], [True] * 12 + [False] * 6)

    def gap(a, b):
        return abs(np.mean(a[:, None] > controls) - np.mean(b[:, None] > controls))

    exact = stats.permutation_test((lobular, ductal), gap, alternative="greater")
    found = between_subgroups(cases, np.arange(18) < 6, np.arange(18) >= 12, FULL)
    assert found == {"auc": pytest.approx(exact.pvalue, abs=0.012)}


def stretched(outcome):
    """The same ranking, from a model with quite another calibration."""
    hits, false = (
        np.exp(3 * s) for s in (outcome.matches.lesion_scores, outcome.matches.false_scores)
    )
    return replace(outcome, score=np.exp(3 * outcome.score), matches=Matches(hits, false))


def test_equally_good_models_and_subgroups_differ_no_more_often_than_chance():
    p_values = []
    for seed in range(150):
        first, second = slides(np.random.default_rng(seed), Case("froc", 0.7, "equal", 0), 32)
        models = between_models(first, list(map(stretched, second)), QUICK)
        groups = between_subgroups(first, np.arange(32) < 12, np.zeros(32, bool), QUICK)
        p_values.append([*models.values(), *groups.values()])
    rejected = (np.array(p_values) <= 0.1).mean(axis=0)
    assert ((rejected > 0.02) & (rejected < 0.16)).all(), rejected


def test_collapsed_froc_is_significant_where_auc_is_not():
    rng = np.random.default_rng(0)
    found = between_models(*slides(rng, Case("froc", 0.85, "misses", 0), 200), FULL)
    assert found["froc"] < 0.01 and found["auc"] > 0.05


def test_more_slides_of_the_same_patients_prove_nothing_more():
    rng, positive = np.random.default_rng(0), np.arange(16) % 2 == 1
    first, second = (outcomes(rng.normal(size=16) + s * positive, positive) for s in (2, 1))
    once = between_models(first, second, QUICK)
    assert between_models(first * 5, second * 5, QUICK) == once


@given(st.integers(0, 99), st.sampled_from(["camelyon16", "negative-slides"]))
def test_the_common_scale_changes_no_figure(seed, convention):
    cases, _ = slides(np.random.default_rng(seed), Case("froc", 0.6, "misses", 0), 8)
    for name in ("auc", "froc"):
        statistics = (
            ranking_statistic(name, c, convention) for c in (cases, _on_common_scale(cases))
        )
        before, after = (as_observed(statistic, 8) for statistic in statistics)
        assert before == pytest.approx(after)


def test_bonferroni_counts_each_kind_of_test_over_all_sites():
    whole = Comparison(figures=[], paired_variances=[], p_values={"auc": 0.01, "froc": 0.4})
    group = SubgroupFigures(comparison=whole.replace(p_values={}), p_values={"auc": 0.02})
    found = gathered({"d": (whole, {"lobular": group}), "e": (whole, {})})
    assert [(t.between, t.site, t.adjusted) for t in found] == [
        *(("models", "d", 0.04), ("models", "d", 1), ("models", "e", 0.04), ("models", "e", 1)),
        ("subgroups", "d", 0.02),
    ]

"""Figures at the operating threshold, patch AUC and staging, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from fedpath.metrics.bootstrap import measure
from fedpath.metrics.calls import confusion, rates
from fedpath.metrics.figures import ROC_GRID, STAGES, TITLES, Estimate, Figures
from fedpath.metrics.lesions import MISSED, Matches
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.pooling import pooled, weighted_sum
from fedpath.metrics.staging import Kappa, size_of, stage_of
from fedpath.metrics.statistics import Auc, as_observed
from fedpath.metrics.tiles import PatchAuc, count_tiles
from fedpath.plan.schema import Evaluation

NODES = {
    "pN0": ["negative"],
    "pN0(i+)": ["itc", "negative"],
    "pN1mi": ["micro"] * 5,
    "pN1": ["macro", "micro", "micro", "itc", "negative"],
    "pN2": ["macro", "micro", "micro", "micro"],
}


def call(positive, called, patient="p"):
    return Outcome(patient, bool(positive), 1.0 if called else -1.0, called_from=0)


def test_the_check_values_of_the_patch_cnn():
    cells = {(0, 0): 25184, (0, 1): 995, (1, 0): 3022, (1, 1): 14798}
    weights = np.array([list(cells.values())], float)
    tumour = rates([call(*cell) for cell in cells])
    normal = rates([call(1 - true, 1 - called) for true, called in cells])
    for found, expected in ((tumour, (0.9370, 0.8304, 0.8805)), (normal, (0.8929, 0.9620, 0.9261))):
        names = ("precision", "sensitivity", "f1", "accuracy")
        values = [found[name](weights)[0] for name in names]
        assert values == pytest.approx([*expected, 0.9087], abs=5e-5)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(1, 3))))
def test_calls_agree_with_scikit_learn(rows):
    true, called, weights = zip((True, True, 1), (False, False, 1), *rows, strict=True)
    outcomes = list(map(call, true, called))
    expected = {
        "sensitivity": metrics.recall_score,
        "specificity": lambda *a, **k: metrics.recall_score(*a, pos_label=False, **k),
        "precision": metrics.precision_score,
        "f1": metrics.f1_score,
        "accuracy": metrics.accuracy_score,
    }
    for name, score in expected.items():
        value = rates(outcomes)[name](np.array([weights], float))[0]
        assert value == pytest.approx(score(true, called, sample_weight=weights))
    assert np.array_equal(confusion(outcomes).table, metrics.confusion_matrix(true, called))


def test_a_slide_without_a_detection_is_never_called():
    assert not Outcome("p", True, MISSED).called


def test_false_detections_are_those_called_on_negative_slides_under_either_convention():
    def slide(patient, positive, false):
        matches = Matches(np.ones(positive), np.array(false, float))
        return Outcome(patient, bool(positive), 1, matches, called_from=0.5)

    slides = [slide("a", 0, [0.9, 0.5, 0.4]), slide("b", 0, [0.7]), slide("c", 1, [0.9] * 7)]
    for convention in ("negative-slides", "camelyon16"):
        assert measure(slides, Evaluation(froc=convention)).false_per_slide.value == 1.5


@pytest.mark.parametrize("patients", [3, 6, 50])
def test_a_perfect_score_gets_the_exact_interval(patients):
    clean = Matches(np.empty(0), np.empty(0))
    outcomes = [call(1, 1, str(i)) for i in range(patients)]
    outcomes += [Outcome(f"n{i}", False, MISSED, clean) for i in range(patients)]
    figures = measure(outcomes, Evaluation())
    exact = stats.binomtest(patients, patients).proportion_ci()
    assert (figures.sensitivity.low, figures.auc.low) == pytest.approx([exact.low] * 2, abs=1e-3)
    assert figures.false_per_slide.high == pytest.approx(stats.gamma(1).ppf(0.975) / patients, 0.01)


def test_the_interval_of_a_share_is_about_clopper_and_pearsons():
    outcomes = [call(1, i < 80, str(i)) for i in range(100)]
    found, exact = measure(outcomes, Evaluation()).sensitivity, stats.binomtest(80, 100)
    assert (found.low, found.high) == pytest.approx(exact.proportion_ci(), abs=0.01)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6))))
def test_the_roc_curve_is_scikit_learns_on_the_grid(rows):
    labels, scores = zip((True, 3), (False, 3), *rows, strict=True)
    false, true, _ = metrics.roc_curve(labels, scores)
    curve = Auc([Outcome("p", *row) for row in zip(labels, scores, strict=True)]).curve(ROC_GRID)
    assert curve == pytest.approx(np.interp(np.add(ROC_GRID, 1e-12), false, true), abs=1e-9)


@pytest.mark.parametrize(("slides", "scale"), [(4, 1), (4, 20), (1500, 3)])
def test_patch_auc_agrees_with_scikit_learn_on_the_tiles(slides, scale):
    rng = np.random.default_rng(slides)
    tumour = rng.random((slides, 6000 // slides)) < 0.2
    logits = scale * (rng.normal(size=tumour.shape) + 1.5 * tumour + rng.normal(size=(slides, 1)))
    outcomes = [Outcome("p", True, 0, tile_counts=c) for c in map(count_tiles, logits, tumour)]
    weights = rng.integers(1, 4, slides)
    each = np.repeat(weights, tumour.shape[1])
    expected = metrics.roc_auc_score(tumour.ravel(), logits.ravel(), sample_weight=each)
    assert PatchAuc(outcomes)(weights[None] * 1.0)[0] == pytest.approx(expected, abs=2e-4)


def test_sizes_and_stages():
    assert [size_of(um) for um in (0, 200, 201, 2000, 2001)] == [
        *("negative", "itc", "micro", "micro", "macro")
    ]
    assert [stage_of(nodes) for nodes in NODES.values()] == list(NODES) == list(STAGES)


def staged(true, called):
    """Five slides for each patient."""
    outcomes = []
    for patient, pair in enumerate(zip(true, called, strict=True)):
        nodes = [(NODES[STAGES[stage]] + ["negative"] * 5)[:5] for stage in pair]
        outcomes += [
            Outcome(str(patient), sizes[0] in ("micro", "macro"), 0, sizes=sizes)
            for sizes in zip(*nodes, strict=True)
        ]
    return outcomes


def test_the_check_value_of_kappa_and_its_tables():
    figures = measure(staged([0, 0, 3, 4], [0, 3, 3, 4]), Evaluation(bootstrap_samples=200))
    assert figures.kappa.value == pytest.approx(0.625)
    assert figures.sizes == ((10, 2, 1), (0, 5, 0), (0, 0, 2))
    expected = metrics.confusion_matrix([0, 0, 3, 4], [0, 3, 3, 4], labels=range(5))
    assert np.array_equal(figures.stages, expected)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 3)), max_size=12))
def test_kappa_agrees_with_scikit_learn(rows):
    true, called, weights = zip((0, 0, 1), (4, 3, 1), *rows, strict=True)
    expected = metrics.cohen_kappa_score(
        true, called, labels=range(5), weights="quadratic", sample_weight=weights
    )
    found = Kappa(staged(true, called))(np.repeat([weights], 5, axis=1) * 1.0)
    assert found[0] == pytest.approx(expected)
    assert np.isnan(as_observed(Kappa(staged([2, 2], [2, 2])), 10))


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from("abc")), max_size=6))
def test_every_figure_has_a_value_or_a_reason(rows):
    figures = measure([call(*row) for row in rows], Evaluation(bootstrap_samples=200))
    for name in TITLES:
        assert (figures.metric(name) is None) != (figures.reason(name) is None)


def test_pooling_and_differences_add_variances():
    def site(value, reach, patients):
        auc = {"value": value, "low": value - reach, "high": value + reach}
        return Figures(auc=auc, froc_convention="camelyon16", positive_patients=patients)

    both = pooled([site(0.6, 0.12, 10), site(0.8, 0.16 / 3, 30)], "auc")
    assert (both.value, both.low, both.high) == pytest.approx((0.75, 0.70, 0.80))
    skewed = [Estimate(value=1, low=0.7, high=1), Estimate(value=0.5, low=0.5, high=0.9)]
    gap = weighted_sum(skewed, [1, -1])
    assert (gap.value, gap.low, gap.high) == pytest.approx((0.5, 0, 0.5))

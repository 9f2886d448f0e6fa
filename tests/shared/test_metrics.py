import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fedpath.metrics import lesions
from fedpath.metrics.bootstrap import compare, measure
from fedpath.metrics.figures import Undefined
from fedpath.metrics.lesions import MISSED, Matches, label_lesions, match_detections
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.statistics import FALSE_POSITIVE_RATES, Auc, Froc
from fedpath.plan.schema import Evaluation

QUICK = Evaluation(bootstrap_samples=2000)


def slide(hits=(), false=(), itcs=0, patient="p"):
    matches = Matches(np.array(hits, float), np.array(false, float), itcs)
    return Outcome(patient, bool(hits), max([MISSED, *hits, *false]), matches)


def froc(slides, convention):
    return Froc(slides, convention)(np.ones((1, len(slides))))[0]


def mask_with(*cells):
    mask = np.zeros((60, 60), bool)
    for cell in cells:
        mask[cell] = True
    return mask


def test_growth_and_itc_limits():
    assert pytest.approx(4.8225, abs=1e-4) == lesions.GROWTH_CELLS
    assert pytest.approx(35.365, abs=1e-3) == lesions.ITC_AXIS_CELLS
    assert (label_lesions(mask_with((20, 20)))[0] > 0).sum() == 69


@pytest.mark.parametrize(("apart", "count"), [(9, 1), (10, 2)])
def test_near_pixels_merge(apart, count):
    assert len(label_lesions(mask_with((20, 20), (20, 20 + apart)))[1]) == count


@pytest.mark.parametrize(("side", "axis"), [(22, 34.226), (23, 35.392)])
def test_major_axis(side, axis):
    (found,) = label_lesions(mask_with(np.s_[10 : 10 + side, 10 : 10 + side]))[1]
    assert found == pytest.approx(axis, abs=1e-3)


CHECK = [
    slide([0.9, 0.6], [0.8, 0.5]),
    slide([0.3, MISSED], [0.4]),
    slide([], [0.7]),
    slide([], [0.2]),
]


def test_check_values():
    sensitivities = Froc(CHECK, "camelyon16").sensitivities(np.ones((1, 4)))[0]
    assert sensitivities.tolist() == [0.25, 0.5, 0.75, 0.75, 0.75, 0.75]
    assert froc(CHECK, "camelyon16") == 0.625
    assert froc(CHECK, "negative-slides") == pytest.approx(0.6667, abs=1e-4)
    assert froc([slide([0.5, MISSED], [0.5])], "camelyon16") == pytest.approx(0.39583, abs=1e-5)


def test_only_the_official_convention_drops_the_lowest_threshold():
    slides = [slide([0.9, 0.8]), slide()]
    assert froc(slides, "negative-slides") == 1.0
    assert froc(slides, "camelyon16") == 0.5
    assert froc([slide([0.9, 0.8], itcs=1), slide()], "camelyon16") == 1.0


@pytest.mark.parametrize("mpp", [0.243, 0.97])
def test_matching_works_in_micrometres(mpp):
    ring = shapely.box(1000, 1000, 2000, 2000).difference(shapely.box(1200, 1200, 1800, 1800))
    tumour_um = shapely.union_all([ring, shapely.box(3000, 0, 3050, 50), shapely.box(0, 0, 400, 9)])
    found_um = {
        (1500, 1500): 0.6,
        (2025, 1100): 0.7,
        (2060, 1100): 0.8,
        (3020, 20): 0.9,
        (-9e3, 0): 0.1,
    }
    matches = match_detections(
        shapely.transform(tumour_um, lambda xy: xy / mpp),
        mpp,
        np.array(list(found_um)) / mpp,
        np.array(list(found_um.values())),
    )
    assert sorted(matches.lesion_scores) == [MISSED, 0.7]
    assert (matches.false_scores.tolist(), matches.itc_count) == ([0.8, 0.1], 1)


def plain_froc(slides, convention):
    """The definition, one threshold at a time."""
    counted = [s for s in slides if convention == "camelyon16" or not s.positive]
    hits = np.concatenate([s.matches.lesion_scores for s in slides])
    false = np.concatenate([[], *(s.matches.false_scores for s in counted)])
    if not len(hits) or not counted:
        return np.nan
    itc = any(s.matches.itc_count for s in slides)
    zero = [MISSED] if itc or convention != "camelyon16" else []
    thresholds = [np.inf, *sorted({*hits, *false, *zero}, reverse=True)[:-1]]
    rates = [(false >= t).sum() / len(counted) for t in thresholds]
    return np.interp(FALSE_POSITIVE_RATES, rates, [(hits >= t).mean() for t in thresholds]).mean()


scores = st.sampled_from([0.1, 0.2, 0.3, 0.5, 0.9])
slides = st.builds(
    slide, st.lists(scores | st.just(MISSED), max_size=3), st.lists(scores), st.integers(0, 1)
)


@given(
    st.lists(st.tuples(slides, st.integers(0, 3)), min_size=2, max_size=8),
    st.sampled_from(["camelyon16", "negative-slides"]),
)
def test_weighted_froc_is_the_plain_one_on_repeated_slides(pairs, convention):
    cases, weights = zip(*[(slide([0.4]), 1), *pairs], strict=True)
    repeated = [case for case, count in zip(cases, weights, strict=True) for _ in range(count)]
    value = Froc(cases, convention)(np.array([weights], float))[0]
    assert value == pytest.approx(plain_froc(repeated, convention), nan_ok=True)


@given(st.lists(st.tuples(st.booleans(), scores | st.just(MISSED), st.integers(0, 3))))
def test_auc_agrees_with_scikit_learn(rows):
    labels, values, weights = zip((True, 0.3, 1), (False, 0.3, 1), *rows, strict=True)
    outcomes = [Outcome("p", *pair) for pair in zip(labels, values, strict=True)]
    expected = roc_auc_score(labels, np.maximum(values, 0), sample_weight=weights)
    assert Auc(outcomes)(np.array([weights], float))[0] == pytest.approx(expected)


def noisy_outcomes(seed, patients=40):
    rng = np.random.default_rng(seed)
    return [Outcome(str(i), bool(i % 2), rng.normal(i % 2)) for i in range(patients)]


def test_the_interval_is_about_delongs():
    outcomes = noisy_outcomes(0, 400)
    values = np.array([outcome.score for outcome in outcomes])
    wins = values[1::2, None] > values[::2]
    error = np.sqrt(wins.mean(0).var() / 200 + wins.mean(1).var() / 200)
    auc = measure(outcomes, QUICK).auc
    assert auc.high - auc.low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_more_slides_of_the_same_patients_do_not_narrow_the_interval():
    once, many = measure(noisy_outcomes(0), QUICK), measure(noisy_outcomes(0) * 30, QUICK)
    assert many.auc.model_dump() == pytest.approx(once.auc.model_dump())
    assert (many.cases, many.patients) == (1200, 40)


def test_models_are_paired_on_the_same_resamples():
    cases = [slide([i / 99] * (i % 2), [i / 77], patient=str(i)) for i in range(40)]
    # False detections on positive slides change nothing but the amount of work.
    noisy = [
        slide(
            list(c.matches.lesion_scores),
            [*c.matches.false_scores, *[0] * 200 * c.positive],
            0,
            c.patient,
        )
        for c in cases
    ]
    assert compare([cases, noisy], QUICK).paired_variances == ({"auc": 0, "froc": 0},)
    assert compare([noisy_outcomes(0), noisy_outcomes(1)], QUICK).paired_variances[0]["auc"] > 1e-3


@pytest.mark.parametrize(
    ("outcomes", "auc_reason", "froc_reason"),
    [
        ([], Undefined.ONE_CLASS, Undefined.NOT_LOCALISED),
        ([slide([], [0.5])], Undefined.ONE_CLASS, Undefined.NO_LESIONS),
        ([slide([0.5])], Undefined.ONE_CLASS, Undefined.NO_NEGATIVE_SLIDES),
        (noisy_outcomes(0), None, Undefined.NOT_LOCALISED),
    ],
)
def test_an_undefined_metric_has_its_reason(outcomes, auc_reason, froc_reason):
    figures = measure(outcomes, QUICK)
    assert (figures.auc_reason, figures.froc_reason) == (auc_reason, froc_reason)
    assert figures.froc is None and (figures.auc is None) == bool(auc_reason)

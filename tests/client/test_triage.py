import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from fedpath.errors import ManifestError, StateError
from fedpath.inference.cells import Heatmap
from fedpath_client.prediction.row import Prediction
from fedpath_client.triage import fitting
from fedpath_client.triage.cases import fit_and_judge
from fedpath_client.triage.features import FEATURE_NAMES, heatmap_features
from fedpath_client.triage.figures import Sorted, expected_errors, poisson_p
from fedpath_client.triage.fitting import Slides, fit_forest, fit_triage
from fedpath_client.triage.rules import MIN_SIDE, fit_rrcart, fit_threshold, relative_risk, risk
from fedpath_client.triage.sorting import Triage, read_triage, sorted_by
from fedpath_client.triage.trees import CONFIDENCE, Tree, as_fitted, forest_chance
from helpers import card_of, random_model, run, run_json, save_bundle, yellow_detector
from hospital import TRAIN, Hospital

CARD = card_of(random_model())
RATES = {"negative": 0.001, "micro": 25 / 930, "macro": 0.002}
# Table 1 of "Identification of misdiagnosis by deep neural networks on a histopathologic review
# of breast cancer lymph node metastases": the errors, the pathologists' expected errors, and p.
PUBLISHED = [
    *((20, 5.62, 2.00e-6), (21, 5.83, 9.27e-7), (17, 5.83, 1.25e-4), (25, 5.77, 2.77e-9)),
    *((3, 4.17, 0.786), (2, 4.25, 0.925), (7, 4.40, 0.157), (6, 4.18, 0.244)),
    *((17, 1.45, 3.83e-13), (13, 1.56, 1.20e-8), (8, 1.75, 4.63e-4)),
]


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(fitting, "TREES", 15)


@pytest.mark.parametrize(("errors", "expected", "p"), PUBLISHED)
def test_the_published_poisson_values_within_the_rounding_of_their_means(errors, expected, p):
    low, high = (poisson_p(errors, expected + slack) for slack in (-0.005, 0.005))
    assert low * 0.995 <= p <= high * 1.005


def test_check_values():
    expected = expected_errors(["micro"] * 62 * 18, RATES)
    assert expected == pytest.approx(30)
    assert poisson_p(228, expected) == pytest.approx(4.4415e-117, rel=1e-4, abs=0)
    assert (poisson_p(0, 0), poisson_p(1, 0)) == (1, 0)
    assert relative_risk((17, 110), (3, 670)) == pytest.approx(27.2027, abs=1e-4)
    assert expected_errors(["itc", None], RATES) == pytest.approx(0.003)


def test_the_figures_of_two_groups():
    cleared, wrong = np.arange(20) < 10, np.isin(np.arange(20), [0, *range(12, 20)])
    found = Sorted.of(cleared, wrong, ["micro"] * 20, RATES)
    assert (found.share_cleared, found.ready.error_rate, found.review.error_rate) == (0.5, 0.1, 0.8)
    assert found.fisher_p == pytest.approx(0.005477, abs=1e-6)
    assert found.ready.poisson_p == pytest.approx(1 - np.exp(-250 / 930))


def test_features_are_in_millimetres_and_zero_where_undefined():
    logits = np.full((20, 20), -5, np.float32)
    blank = heatmap_features(Heatmap(logits, 200, 0.5, np.isinf(logits)))
    assert blank == [0] * 31 == [0] * len(FEATURE_NAMES)
    logits[1:3, 1:7], logits[10, 10], logits[14:19, 0:5] = 4, 4, 1
    values = heatmap_features(Heatmap(logits, 200, 0.5, np.isinf(logits)))
    expected = {
        "regions": 2,
        "tumour share": 13 / 400,
        "largest area at 0.5": 0.25,
        "its major axis": 2 / np.sqrt(12),
        "area, mean": 0.065,
        "perimeter, largest": 1.6,
        "eccentricity, largest": np.sqrt(8 / 9),
        "solidity, mean": 1,
        "area, kurtosis": -2,
    }
    assert {n: values[FEATURE_NAMES.index(n)] for n in expected} == pytest.approx(expected)


def slides(count, seed, hard_share=0.12):
    """Feature 0 tells the class, except on the slides that feature 1 marks as hard."""
    rng = np.random.default_rng(seed)
    positive, hard = rng.random(count) < 0.4, rng.random(count) < hard_share
    called = np.where(hard, rng.random(count) < 0.5, positive)
    features = np.zeros((count, len(FEATURE_NAMES)))
    features[:, :2] = np.column_stack([called, hard]) + rng.normal(0, 0.05, (count, 2))
    sizes = ["micro" if one else "negative" for one in positive]
    patients = [f"{seed} {index // 2}" for index in range(count)]
    return Slides(as_fitted(features), positive, called, np.ones(count, bool), patients, sizes)


def test_the_stored_forest_is_scikit_learns():
    fit, new = slides(200, 0), slides(200, 1)
    stored = [
        Tree.model_validate_json(t.model_dump_json())
        for t in fit_forest(fit.features, fit.positive)
    ]
    theirs = RandomForestClassifier(fitting.TREES, random_state=0).fit(fit.features, fit.positive)
    assert forest_chance(stored, new.features) == pytest.approx(
        theirs.predict_proba(new.features)[:, 1]
    )


def test_a_tree_that_loops_is_refused():
    with pytest.raises(ValueError, match="no tree"):
        Tree.of([(0, 0, 0, 0, 0)])


@given(st.integers(0, 10**6), st.integers(2, 200))
def test_the_rules_keep_to_their_limits(seed, count):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 12, (count, CONFIDENCE + 1)) / 11
    wrong = rng.random(count) < 0.6 * (1 - rows[:, CONFIDENCE]) ** 3
    cleared = fit_threshold(rows, wrong, 0.1)(rows) > 0
    assert not cleared.any() or risk(wrong[cleared].sum(), cleared.sum()) <= 0.1
    cleared = fit_rrcart(rows, wrong)(rows) > 0
    if cleared.any():
        assert (~cleared).sum() >= MIN_SIDE and wrong[cleared].mean() < wrong[~cleared].mean()


@pytest.mark.parametrize("method", [None, "rrcart"])
def test_hard_slides_are_sent_for_review_and_the_rest_cleared(method):
    triage = fit_triage(CARD, slides(600, 0), slides(600, 1), 0.02, RATES, method)
    judged = triage.judged[triage.method]
    assert triage.withheld is None and 0.7 < judged.share_cleared < 0.92
    assert judged.ready.error_rate < 0.01 < 0.2 < judged.review.error_rate
    assert judged.fisher_p < 1e-9 and judged.review.poisson_p < 1e-9 < judged.ready.poisson_p
    assert triage.rules["rrcart"].feature[0] == 1


def test_what_always_needs_review():
    triage = fit_triage(CARD, slides(600, 0), slides(600, 1), 0.02)
    easy = Prediction(path="s", call="negative", files="s")

    def pile(row, hard=0, by=triage):
        record = SimpleNamespace(features=[0, hard, *[0] * 29])
        return sorted_by(by, row, lambda _: record).triage

    assert pile(easy) == "ready to report"
    changes = [
        {"call": "micro"},
        {"call": "itc"},
        {"status": "partial"},
        {"outside_scope": "stain"},
    ]
    piles = [pile(easy, hard=1), *(pile(easy.replace(**change)) for change in changes)]
    assert {*piles, pile(easy, by=triage.replace(withheld="why"))} == {"needs review"}


def test_nothing_is_cleared_with_too_few_errors_or_when_the_judging_goes_badly():
    assert "errors to fit on" in fit_triage(CARD, slides(200, 0, 0), slides(200, 1), 0.02).withheld
    assert "patients of a class" in fit_triage(CARD, slides(6, 0), slides(200, 1), 0.02).withheld
    fit, judge = slides(600, 0), slides(600, 1)
    judge.positive[:9] ^= True
    assert "does not show" in fit_triage(CARD, fit, judge, 0.01, method="rrcart").withheld
    perfect = dict.fromkeys(RATES, 1e-4)
    assert "pathologists" in fit_triage(CARD, fit, judge, 0.1, perfect, "rrcart").withheld


def test_patients_that_trained_neither_fit_nor_judge(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 12 + ["val"] * 12 + ["test"] * 8)
    halves = fit_and_judge(hospital.manifest, None, hospital.site)
    assert [len(half) for half in halves] == [10, 10]
    assert {case.split for half in halves for case in half} == {"val", "test"}

    cohort = TRAIN.cohort.replace(folds=4, fold=1)  # which trains on most of the val split
    plan = hospital.task(TRAIN, []).job.plan.replace(cohort=cohort)
    hospital.ask(TRAIN.replace(cohort=cohort), plan=plan)
    kept = {
        case.patient
        for half in fit_and_judge(hospital.manifest, None, hospital.site)
        for case in half
    }
    assert 8 <= len(kept) < 15 and not kept & hospital.site.trained_patients()
    with pytest.raises(ManifestError, match="judged on other patients"):
        fit_and_judge(hospital.manifest, hospital.manifest, None)
    shutil.copy(hospital.site.cases()[0].path, tmp_path / "copy.png")
    (tmp_path / "renamed.csv").write_text("path,label,patient\ncopy.png,0,someone else\n")
    with pytest.raises(ManifestError, match="only training patients"):
        fit_and_judge(tmp_path / "renamed.csv", None, hospital.site)
    (tmp_path / "bare.csv").write_text("path,label\na.tif,1\n")
    with pytest.raises(ManifestError, match="which slides the network trained on"):
        fit_and_judge(tmp_path / "bare.csv", None, None)


def test_triage_is_tied_to_its_model_and_predict_sorts_by_it(tmp_path, hospital):
    save_bundle(tmp_path / "model", yellow_detector())
    rates = "--negative-rate", "0,1%", "--micro-rate", "25/930", "--macro-rate", "0"
    manifest, slide = hospital / "manifest.csv", hospital / "north-00.tif"
    said = run_json("client", "triage", "model", manifest, "--out", "t", *rates, cwd=tmp_path)
    assert "patients of a class" in said["withheld"]
    predicting = "client", "predict", "model", slide, "--out", "out"
    (row,) = run_json(*predicting, "--triage", "t", cwd=tmp_path)["predictions"]
    assert (row["triage"], row["triage_reason"]) == ("needs review", said["withheld"])

    trusting = {"forest": [Tree.leaf(0)], "rules": {"rrcart": Tree.leaf(1)}, "method": "rrcart"}
    triage = Triage.load(tmp_path / "t/triage.json").replace(**trusting, withheld=None)
    triage.save(tmp_path / "t/triage.json")
    run(*predicting, "--triage", "t", cwd=tmp_path)
    shutil.rmtree(tmp_path / "t")  # the folder keeps it
    run(*predicting, hospital / "north-02.tif", cwd=tmp_path)
    rows = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"].values()
    assert [row["triage"] for row in rows] == ["ready to report"] * 2
    with pytest.raises(StateError, match="fitted for another model"):
        read_triage(tmp_path / "out", CARD)

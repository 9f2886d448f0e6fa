import re
from pathlib import Path

import pytest

from fedpath.errors import PlanError
from fedpath.metrics.figures import Estimate
from fedpath.plan.loading import load_plan, preset_names
from fedpath_server.comparison.pairs import overall, pairs_of
from fedpath_server.comparison.picture import draw_ranking
from fedpath_server.comparison.ranking import Tried, rank
from fedpath_server.comparison.running import as_toml
from fedpath_server.comparison.study import Arm, Study, arms, read_variants, repetitions
from fedpath_server.rounds.ledger import Run
from fedpath_server.rounds.participants import check_sites
from helpers import random_model, rounds_of

PLAN = load_plan("pcam")


def variants(folder, text, plan=PLAN):
    (folder / "variants.toml").write_text(text)
    return read_variants(folder / "variants.toml", plan)


def test_a_variant_changes_only_what_it_names(tmp_path):
    found = variants(
        tmp_path,
        """
        ["1:3"]
        training.tumour_share = 0.25
        training.augmentation.noise = 0.1
        [clahe]
        recipe.clahe = true
        [uncut]
        model.blocks = false
        [backbone]
        model.architecture = "convnext_atto"
        """,
    )
    noisy = PLAN.training.augmentation.replace(noise=0.1)
    training = PLAN.training.replace(tumour_share=0.25, augmentation=noisy)
    assert found["1:3"] == PLAN.replace(training=training)
    assert found["backbone"].model.blocks is None is found["uncut"].model.blocks
    assert found["clahe"].recipe.clahe.clip_limit == 2
    assert variants(tmp_path, "[off]\nrecipe.clahe = false", found["clahe"])["off"] == PLAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs 1 to 100 tables"),
        ("[training]\nrounds = 2", "stands where a variant's name should"),
        ("rounds = 2", "stands where a variant's name should"),
        ("[x]\ntraining.round = 2", "variant x cannot be used:\n  training.round: unknown key"),
        ("[x]\nmodel.trained_blocks = false", "model.trained_blocks = False"),
        ("[lr0.01]\ntraining.rounds = 2", "needs quotes"),
        ("[ratio 1:5]", "needs quotes"),
        ("[pooled]", "cannot name a variant"),
        ('[x]\nevaluation.froc = "camelyon16"', "share the plan's evaluation"),
        ('[x]\nrecipe.modality = "slide"', "share the plan's modality"),
        ("[x]\ncohort = { folds = 2, fold = 1 }", "Use --folds"),
    ],
)
def test_a_bad_variant_names_its_fault(tmp_path, text, message):
    with pytest.raises(PlanError, match=re.escape(message)):
        variants(tmp_path, text)


def test_every_arm_meets_the_same_seeds_and_folds():
    study = Study(plan=PLAN, variants={"v": PLAN}, repeats=2, folds=2, baselines=True)
    found = arms(study, ["a", "b"], "all")
    assert [(arm.name, arm.only_at) for arm in found] == [
        *(("as planned", None), ("v", None)),
        *(("pooled", "all"), ("only a", "a"), ("only b", "b")),
    ]
    assert found[2].plan.training.max_tiles == 2 * PLAN.training.max_tiles
    for arm in found:
        plans = [plan for repeat in (0, 1) for _, plan in repetitions(study, arm, repeat)]
        assert [(plan.seed, plan.cohort.fold) for plan in plans] == [(0, 1), (0, 2), (1, 1), (1, 2)]


def tried(name, kind, *histories):
    common = {"uid": "", "base_training_sites": (), "mlflow_experiment_id": "", "mlflow_run_id": ""}
    runs = {
        str(index): Run(
            number=1, plan=PLAN, base=random_model().spec, rounds=rounds_of(h), **common
        )
        for index, h in enumerate(histories)
    }
    return Tried(Arm(name, kind, PLAN), runs)


def test_missing_a_hard_site_wins_nothing_and_a_baseline_is_never_the_choice():
    ranking = rank(
        [
            tried("$lucky_{$", "federated", [{"easy": 0.9}]),
            tried("sound", "federated", *([{"easy": e, "hard": 0.6}] for e in (0.92, 0.94))),
            tried("only easy", "local", [{"easy": 0.99, "hard": 0.5}, {"easy": 0.8, "hard": 0.5}]),
        ]
    )
    assert [arm.score for arm in ranking.arms] == pytest.approx([0.99, 0.93, 0.9])
    assert (ranking.best, ranking.left_out) == ("sound", ["AUC at hard"])
    assert draw_ranking(ranking).startswith(b"\x89PNG")
    assert rank([tried("suppressed", "federated", [{}])]).best is None


@pytest.mark.parametrize("name", preset_names())
def test_the_best_plan_is_written_as_it_ran(tmp_path, name):
    (tmp_path / "best.toml").write_text(as_toml(load_plan(name)))
    assert load_plan(str(tmp_path / "best.toml")) == load_plan(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"aggregation": {"site_weights": {"a": 1, "B": 1, "c": 1}}}, "and not b"),
        ({"aggregation": {"site_weights": dict.fromkeys("abcd", 1)}}, "names d"),
        ({"cohort": {"folds": 2, "fold": 1}}, "trained at b, so a fold"),
        ({"aggregation": {"method": "trimmed-mean"}, "participation": {"quorum": 2}}, "needs 3"),
    ],
)
def test_a_plan_that_does_not_fit_the_sites_is_refused_before_any_training(changes, message):
    with pytest.raises(PlanError, match=message):
        check_sites(PLAN.replace(**changes), ["a", "b", "c"], ["B", "elsewhere"])


def test_the_mammography_study_crosses_its_three_questions(tmp_path):
    plan = load_plan("mammography")
    plan = plan.replace(recipe=plan.recipe.replace(clahe={"clip_limit": 4}))
    found = read_variants(Path(__file__).parents[2] / "examples/mammography/study.toml", plan)
    study = arms(Study(plan=plan, variants=found, repeats=1, folds=4, baselines=False), ["a"], None)
    kinds = {
        (bool(p.training.rounds), bool(p.recipe.clahe), p.cohort.validate_concordance)
        for p in (arm.plan for arm in study)
    }
    assert len(study) == len(kinds) == 8 and sum(arm.may_be_best for arm in study) == 2
    for arm in (arm for arm in study if arm.may_be_best):
        (tmp_path / "plan.toml").write_text(as_toml(arm.plan))
        assert load_plan(str(tmp_path / "plan.toml")) == arm.plan


def test_pairs_are_tested_once_each_and_seeds_add_no_certainty():
    def auc(value):
        return Estimate(value=value, low=value - 0.0392, high=value + 0.0392)

    values = {"low": 0.7, "high": 0.76, "twin": 0.76}
    found = {name: {"auc": overall([[auc(value)] * 3] * 2)} for name, value in values.items()}
    first, _, last = pairs_of(found)
    assert (first.better, first.worse, last.p, last.adjusted) == ("high", "low", 1, 1)
    assert (first.p, first.adjusted) == pytest.approx((0.0027, 0.0081), rel=0.01)  # z is 3

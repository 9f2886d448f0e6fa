"""What a site does with a task, and what it lets out."""

import shutil

import pytest

from fedpath.bundle import Model, sha256
from fedpath.messages.replies import Reason
from fedpath.messages.signing import create_key
from fedpath.messages.tasks import Survey
from fedpath.metrics.figures import Undefined
from fedpath.models.parts import join_weights, split_weights
from fedpath.plan.training import CohortChoice
from fedpath_client.hard_negatives import HardNegatives
from helpers import PATCHES, random_model
from hospital import COMPARE, SCORE, TRAIN, VALIDATE, Hospital, refused


def test_a_site_enforces_its_own_role(tmp_path):
    held_out = Hospital(tmp_path / "h", "holdout", ["train"] * 12)
    assert held_out.ask(TRAIN) == held_out.ask(VALIDATE) == refused(Reason.WRONG_ROLE)
    assert held_out.ask(COMPARE, (0, 1)).comparison.figures[0].cases == 12
    training = Hospital(tmp_path / "t", "train", ["test"] * 12)
    assert training.ask(COMPARE, (0, 1)) == refused(Reason.WRONG_ROLE)


def test_only_the_coordinators_tasks_for_this_site_are_done(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 6)
    assert hospital.ask(TRAIN, key=create_key(tmp_path / "other")) == refused(Reason.BAD_TASK)
    assert hospital.ask(TRAIN, site="b") == refused(Reason.BAD_TASK)
    assert hospital.ask(TRAIN).tiles == 6


def test_a_repeated_round_gives_the_same_weights(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 12)
    first = hospital.ask(TRAIN)
    shutil.rmtree(tmp_path / "work")
    assert hospital.ask(TRAIN) == first


def test_errors_are_named_in_the_log_and_leave_as_a_code(tmp_path, caplog):
    hospital = Hospital(tmp_path, "train", ["train"] * 6)
    hospital.manifest.write_text("path,label\nSECRET.png,SECRET")
    assert hospital.ask(TRAIN) == refused(Reason.BAD_MANIFEST)
    assert "SECRET" in caplog.text


def test_a_damaged_file_is_counted_and_named_only_in_the_log(tmp_path, caplog):
    hospital = Hospital(tmp_path, "train", ["train"] * 12)
    (tmp_path / "data/SECRET-3.png").write_text("damaged")
    assert hospital.ask(TRAIN).set_aside == 1
    assert "SECRET-3.png" in caplog.text


def test_too_few_patients_neither_train_nor_report(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 4 + ["val"] * 9)
    assert hospital.ask(TRAIN) == refused(Reason.FEW_PATIENTS)
    figures = hospital.ask(VALIDATE).comparison.figures[0]
    assert figures.auc_reason == Undefined.FEW_PATIENTS
    said = figures.model_dump(exclude_none=True, exclude={"froc_convention"})
    assert set(said.values()) == {Undefined.FEW_PATIENTS}
    assert hospital.ask(VALIDATE).sweep is None


def test_looks_are_budgeted_and_a_repeated_question_is_free(tmp_path):
    hospital = Hospital(tmp_path, "holdout", ["test"] * 12, look_budget=1)
    first = hospital.ask(COMPARE, (0, 1))
    assert hospital.ask(COMPARE, (2, 1)) == refused(Reason.LOOKS_SPENT)
    assert hospital.ask(COMPARE, (0, 1)) == first
    assert hospital.ask(SCORE, (0,)) == first.of_first()
    assert hospital.ask(SCORE, (1,)) == refused(Reason.LOOKS_SPENT)


def test_a_training_site_scores_its_test_split_or_all_its_cases(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 14 + ["test"] * 10)
    answers = (hospital.ask(SCORE.replace(cases=cases)) for cases in ("test", "all"))
    assert [answer.comparison.figures[0].cases for answer in answers] == [10, 24]


@pytest.mark.parametrize(
    ("patients", "removed", "left"), [(22, 2, 12), (22, 10, 12), (14, 2, None)]
)
def test_a_few_patients_cannot_be_had_by_subtracting_two_evaluations(
    tmp_path, patients, removed, left
):
    hospital = Hospital(tmp_path, "holdout", ["test"] * patients)
    hospital.ask(COMPARE, (0, 1))
    hospital.manifest.write_text("\n".join(hospital.manifest.read_text().splitlines()[:-removed]))
    for seeds in ((2, 1), (3, 4)):
        answer = hospital.ask(COMPARE, seeds)
        figures = answer.comparison.figures[1]
        assert (figures.cases, figures.auc_reason) == (
            left,
            None if left else Undefined.SMALL_CHANGE,
        )
        assert answer.held_back == (patients - removed - left if left else 0)


def test_two_surveys_do_not_give_away_a_new_label(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 24)
    work = Survey(architecture="patch-cnn", recipe=PATCHES, slide_labels=False)
    assert hospital.ask(work, seeds=()).splits["train"].negative_patients == 12
    hospital.manifest.write_text(hospital.manifest.read_text().replace("-0.png,0", "-0.png,1"))
    counts = hospital.ask(work, seeds=()).splits["train"]
    assert (counts.positive_patients, counts.negative_patients) == (12, 7)


def test_a_survey_gives_counts_and_codes_under_the_same_minimum(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 14 + ["val"] * 4)
    work = Survey(architecture="patch-cnn", recipe=PATCHES, slide_labels=False)
    first = hospital.ask(work, seeds=())
    assert (first.obstacle, first.splits["train"].cases, first.splits["val"]) == (None, 14, None)
    (tmp_path / "data/SECRET-3.png").write_text("damaged")
    second = hospital.ask(work, seeds=())
    assert (second.problems, second.splits["train"]) == ({"image-unreadable": 1}, None)
    assert hospital.ask(work.replace(architecture="nothing"), seeds=()).obstacle == Reason.BAD_MODEL


def mined_rows(hospital):
    files = hospital.site.folder.glob("mined/*")
    paths = [path for file in files for path in HardNegatives.load(file).cases]
    return sorted(int(path.removesuffix(".png").rpartition("-")[2]) for path in paths)


def test_only_training_cases_are_mined_whatever_the_fold(tmp_path):
    hospital = Hospital(tmp_path / "a", "train", ["train"] * 8 + ["val"] * 4 + ["test"] * 4)
    hospital.ask(TRAIN)
    assert mined_rows(hospital) == [0, 2, 4, 6]
    hospital = Hospital(tmp_path / "b", "train", ["train"] * 8 + ["val"] * 4 + ["test"] * 4)
    lines = hospital.manifest.read_text().splitlines()
    folds = ["fold", *"112211221122", *" " * 4]
    hospital.manifest.write_text("\n".join(map(",".join, zip(lines, folds, strict=True))))
    hospital.ask(TRAIN.replace(cohort=CohortChoice(folds=2, fold=1)))
    assert mined_rows(hospital) == [2, 6, 10]


@pytest.mark.parametrize(
    ("subgroup", "rows"),
    [
        ({"Procedure": "axillary "}, [0, 2, 4]),
        ({"procedure": "other"}, []),  # too few patients
        ({"organ": "colon"}, []),
    ],
)
def test_mining_can_be_kept_to_a_subgroup_that_is_large_enough(tmp_path, subgroup, rows):
    hospital = Hospital(tmp_path, "train", ["train"] * 16)
    lines = hospital.manifest.read_text().splitlines()
    column = ["PROCEDURE", *["Axillary"] * 6, *["sentinel"] * 6, *["other"] * 4]
    hospital.manifest.write_text("\n".join(map(",".join, zip(lines, column, strict=True))))
    update = hospital.ask(TRAIN.replace(mining=TRAIN.mining.replace(subgroup=subgroup)))
    assert (mined_rows(hospital), update.can_mine, update.tiles) == (rows, bool(rows), 16)


def test_frozen_weights_are_fetched_once_and_again_if_the_copy_is_damaged(tmp_path):
    hospital, whole = Hospital(tmp_path, "train", ["train"] * 6), random_model(PATCHES, "test_vit")
    model = Model(whole.spec.replace(trained=("head",)), whole.weights)
    frozen, trained = split_weights(model)
    for number in (1, 2, 3, 4):
        update = hospital.answer(hospital.task(TRAIN.replace(round=number), [model]))
        model = Model.with_weights(model.spec, join_weights(frozen, hospital.link.sent[-1]))
        assert update.tiles == 6 and len(hospital.link.sent[-1]) == len(trained)
    assert hospital.link.fetched.count(sha256(frozen)) == 1
    assert len(list(tmp_path.glob("weights/*"))) == 4
    (tmp_path / f"weights/{sha256(frozen)}.safetensors").write_text("damaged")
    assert hospital.answer(hospital.task(TRAIN, [model])).tiles == 6
    assert hospital.link.fetched.count(sha256(frozen)) == 2


def test_a_pooled_baseline_trains_on_what_its_sites_train_on_in_each_fold(tmp_path):
    sites = [Hospital(tmp_path / name, "train", ["train"] * 20).site for name in "ab"]
    pooled = Hospital(tmp_path / "pooled", "train", ["train"], pool=["../a", "../b"]).site
    choice = CohortChoice(folds=4, fold=2, train_share=0.5)
    apart = [case.path for site in sites for case in site.training_cases(choice, 0)]
    assert [case.path for case in pooled.training_cases(choice, 0)] == apart


def test_one_patients_mined_regions_cannot_be_had_by_subtraction(tmp_path):
    hospital = Hospital(tmp_path, "train", ["train"] * 24)
    assert hospital.ask(TRAIN).mined_regions is not None
    assert hospital.ask(TRAIN.replace(cohort=CohortChoice(train_share=0.9))).mined_regions is None
    assert hospital.ask(TRAIN).mined_regions is not None

"""Folds, shares of the patients, and what mining may touch."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpath.errors import ManifestError
from fedpath.plan.training import CohortChoice
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.selection import training_cases, validation_cases

PATIENTS = st.lists(
    st.tuples(st.booleans(), st.sampled_from(["train", "val", "test"]), st.integers(1, 3)),
    max_size=30,
)


def cohort(patients):
    return [
        Case(Path(f"{index}-{slide}"), str(index), "positive" if ill else "negative", split=split)
        for index, (ill, split, slides) in enumerate(patients)
        for slide in range(slides)
    ]


@given(PATIENTS, st.integers(2, 5))
def test_each_patient_validates_once_never_while_training_and_test_patients_never(patients, folds):
    cases, validated = cohort(patients), []
    usable = {case for case in cases if case.split != "test"}
    for fold in range(1, folds + 1):
        choice = CohortChoice(folds=folds, fold=fold)
        training, validation = training_cases(cases, choice, 0), validation_cases(cases, choice)
        assert {c.patient for c in training}.isdisjoint(c.patient for c in validation)
        assert {*training, *validation} == usable
        validated += validation
    assert len(validated) == len(usable)


@given(PATIENTS, st.floats(0.01, 1), st.floats(0.01, 1), st.integers(0, 9))
def test_shares_are_nested_and_keep_both_classes(patients, one, other, seed):
    cases = cohort(patients)
    small, large, whole = (
        set(training_cases(cases, CohortChoice(train_share=share), seed))
        for share in sorted([one, other, 1])
    )
    assert small <= large <= whole == {case for case in cases if case.split == "train"}
    assert {case.label for case in small} == {case.label for case in whole}


def test_a_share_is_of_each_class():
    cases = cohort([(True, "train", 1)] * 10 + [(False, "train", 1)] * 30)
    chosen = training_cases(cases, CohortChoice(train_share=0.3), 0)
    assert (sum(case.positive for case in chosen), len(chosen)) == (3, 12)


def test_the_manifests_folds_are_kept_and_must_be_the_plans():
    cases = cohort([(True, "train", 1)] * 6)
    cases = [replace(c, subgroups={"fold": str(1 + i // 2)}) for i, c in enumerate(cases)]
    assert validation_cases(cases, CohortChoice(folds=3, fold=2)) == cases[2:4]
    for folds, message in ((2, "not from 1 to 2"), (4, "has fewer")):
        with pytest.raises(ManifestError, match=message):
            validation_cases(cases, CohortChoice(folds=folds, fold=1))

"""Which of a site's figures may leave it."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpath.metrics.figures import Undefined
from fedpath.metrics.lesions import Matches
from fedpath.metrics.outcome import Outcome
from fedpath.plan.schema import Evaluation
from fedpath_client.agent.assessing import Assessor
from fedpath_client.agent.disclosure import Disclosures, member, singles_out

QUICK = Evaluation(bootstrap_samples=200, permutations=200)


def cohort(*groups, column="subtype"):
    """Each group is a word, and its numbers of positive and negative patients."""
    rows = [(w, side) for w, *counts in groups for side in (0, 1) for _ in range(counts[side])]
    rng = np.random.default_rng(0)
    return [
        Outcome(str(i), not side, rng.normal(-side), columns={column: word})
        for i, (word, side) in enumerate(rows)
    ]


def assess(outcomes, subgroups=None, memory=None, weights="w"):
    assessor = Assessor(memory or Disclosures(), 5, ("subtype", "scanner"))
    whole, parts = assessor.assess([outcomes], [weights], QUICK.replace(subgroups=subgroups or {}))
    figures = {title.split(" = ")[1]: part.comparison.figures[0] for title, part in parts.items()}
    return whole.figures[0], figures, parts


def sizes(figures):
    return {word: one.patients or one.auc_reason for word, one in figures.items()}


@given(st.lists(st.sets(st.integers(0, 8)), min_size=1, max_size=4), st.integers(1, 4))
def test_what_is_let_out_has_no_combination_on_a_few_patients(groups, minimum):
    matrix = np.array([[patient in group for group in groups] for patient in range(9)], float)
    rank = np.linalg.matrix_rank
    few = combinations(range(9), minimum - 1)
    isolated = any(rank(np.delete(matrix, list(some), 0)) < rank(matrix) for some in few)
    assert singles_out([list(map(str, group)) for group in groups], minimum) >= isolated


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_nested_groups_are_refused_only_for_a_small_step(steps):
    groups = [list(map(str, range(end))) for end in np.cumsum(steps)]
    assert singles_out(groups, 5) == (min(steps) < 5)


def test_one_more_slide_of_a_known_patient_is_a_small_change():
    before = [member(str(patient), "first") for patient in range(20)]
    assert singles_out([before, [*before, member("3", "second")]], 5)


def test_a_subgroup_of_two_is_hidden_within_the_largest():
    cases = cohort(("Ductal", 12, 12), ("lobular", 6, 6), ("rare", 1, 1))
    whole, figures, parts = assess(cases, {"subtype": ["lobular", "DUCTAL", "rare", "absent"]})
    few = Undefined.FEW_PATIENTS
    assert sizes(figures) == {"lobular": 12, "DUCTAL": 26, "rare": few, "absent": few}
    assert [part.widened for part in parts.values()] == [False, True, False, False]
    assert parts["subtype = rare"] == parts["subtype = absent"]
    tables = [
        np.array(one.confusion.table) for one in (whole, figures["lobular"], figures["DUCTAL"])
    ]
    assert not (tables[0] - tables[1] - tables[2]).any()


def test_nor_can_it_be_had_from_a_second_question_with_other_weights():
    cases, memory = cohort(("ductal", 12, 12), ("lobular", 6, 6), ("rare", 1, 1)), Disclosures()
    assert sizes(assess(cases, {"subtype": ["lobular"]}, memory)[1]) == {"lobular": 12}
    again = assess(cases, {"subtype": ["ductal"]}, memory, "other weights")
    assert again[0].auc and sizes(again[1]) == {"ductal": Undefined.SUBTRACTION}


@pytest.mark.parametrize(("moved", "second"), [(2, Undefined.SUBTRACTION), (0, 40)])
def test_two_columns_that_differ_by_a_few_patients(moved, second):
    cases = cohort(("ductal", 20, 20), ("lobular", 20, 20))
    for index, case in enumerate(cases):
        case.columns["scanner"] = "old" if moved <= index < 40 else "new"
    _, figures, _ = assess(cases, {"subtype": ["ductal"], "scanner": ["old"]})
    assert sizes(figures) == {"ductal": 40, "old": second}


def test_columns_that_cross_widely_are_both_reported():
    cases = cohort(("ductal", 20, 20), ("lobular", 10, 10))
    for index, case in enumerate(cases):
        case.columns["scanner"] = ("old", "new")[index % 2]
    _, figures, _ = assess(cases, {"subtype": ["ductal", "lobular"], "scanner": ["old", "new"]})
    assert sizes(figures) == {"ductal": 40, "lobular": 20, "old": 30, "new": 30}


def test_subtypes_of_tumour_borrow_the_negative_cases_that_have_none():
    cases = cohort(("ductal", 9, 0), ("lobular", 6, 0), ("", 0, 10))
    _, figures, parts = assess(cases, {"subtype": ["ductal", "lobular"]})
    assert sizes(figures) == {"ductal": 19, "lobular": 16}
    assert list(parts["subtype = lobular"].p_values) == ["auc"]


def test_a_column_that_the_site_does_not_allow():
    cases = cohort(("Dr A", 9, 9), ("Dr B", 9, 9), column="reader")
    assert sizes(assess(cases, {"reader": ["Dr A"]})[1]) == {"Dr A": Undefined.NOT_ALLOWED}


def slides(micro, macro, outlined):
    def slide(index, size):
        positive = size != "negative"
        matches = Matches(np.ones(int(positive)), np.zeros(1)) if index < outlined + 8 else None
        return Outcome(str(index), positive, positive, matches, 0.5, sizes=(size, size))

    return list(map(slide, range(99), ["negative"] * 8 + ["micro"] * micro + ["macro"] * macro))


def test_tables_and_froc_need_enough_patients_of_their_own():
    whole, *_ = assess(slides(micro=6, macro=6, outlined=12))
    assert whole.froc and whole.sizes[2] == (0, 0, 6) and whole.stages[3][3] == 6
    whole, *_ = assess(slides(micro=11, macro=1, outlined=4))
    assert whole.auc and whole.kappa and whole.false_per_slide
    assert whole.sizes_reason == whole.stages_reason == whole.froc_reason == Undefined.FEW_PATIENTS
    hidden = ("sizes", "stages", "froc", "froc_curve", "lesions", "lesion_patients", "patch_auc")
    assert [getattr(whole, name) for name in hidden] == [None] * len(hidden)

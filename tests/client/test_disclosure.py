"""Which of a site's figures may leave it."""

from dataclasses import replace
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
from fedpath_client.agent.disclosure import Disclosures
from fedpath_client.agent.subtraction import member, singled_out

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
    settings = QUICK.replace(subgroups=subgroups or {})
    listed = assessor.vet(outcomes, settings.subgroups, ["test"])
    chosen = [outcome for outcome in outcomes if outcome.patient in listed.patients]
    _, whole, parts = assessor.assess([chosen], [weights], settings, listed)
    figures = {title.split(" = ")[1]: part.comparison.figures[0] for title, part in parts.items()}
    return whole.figures[0], figures, parts


def sizes(figures):
    return {word: one.patients or one.auc_reason for word, one in figures.items()}


@given(st.lists(st.sets(st.integers(0, 8)), min_size=1, max_size=4), st.integers(1, 4))
def test_a_few_patients_are_found_just_when_some_combination_leaves_them(groups, minimum):
    matrix = np.array([[patient in group for group in groups] for patient in range(9)], float)
    rank = np.linalg.matrix_rank
    few = combinations(range(9), minimum - 1)
    isolated = any(rank(np.delete(matrix, list(some), 0)) < rank(matrix) for some in few)
    assert bool(singled_out([list(map(str, group)) for group in groups], minimum)) == isolated


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_nested_groups_are_refused_only_for_a_small_step(steps):
    groups = [list(map(str, range(end))) for end in np.cumsum(steps)]
    assert bool(singled_out(groups, 5)) == (min(steps) < 5)


def test_one_more_slide_of_a_known_patient_is_a_small_change():
    before = [member(str(patient), "first") for patient in range(20)]
    assert singled_out([before, [*before, member("3", "second")]], 5) == {member("3", "second")}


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


@pytest.mark.parametrize(("moved", "both"), [(2, 38), (0, 40)])
def test_two_columns_that_differ_by_a_few_patients(moved, both):
    cases = cohort(("ductal", 20, 20), ("lobular", 20, 20))
    for index, case in enumerate(cases):
        case.columns["scanner"] = "old" if moved <= index < 40 else "new"
    _, figures, _ = assess(cases, {"subtype": ["ductal"], "scanner": ["old"]})
    assert sizes(figures) == {"ductal": both, "old": both}


def test_a_few_new_patients_wait_for_more_whatever_the_weights():
    memory, named = Disclosures(), {"subtype": ["ductal", "lobular"]}
    old = ("ductal", 12, 12), ("lobular", 6, 6)
    assess(cohort(*old), named, memory)
    whole, figures, _ = assess(
        cohort(*old, ("ductal", 30, 30), ("lobular", 1, 1)), named, memory, "x"
    )
    assert (whole.patients, sizes(figures)) == (96, {"ductal": 84, "lobular": 12})
    more = ("ductal", 30, 30), ("lobular", 1, 1), ("lobular", 4, 4), ("ductal", 0, 1)
    whole, figures, _ = assess(cohort(*old, *more), named, memory, "y")
    assert (whole.patients, sizes(figures)) == (106, {"ductal": 84, "lobular": 22})


@given(
    st.lists(st.tuples(st.sampled_from(["add", "drop", "relabel"]), st.integers(1, 7)), max_size=4),
    st.randoms(),
)
def test_however_a_cohort_changes_it_is_reported_and_singles_out_no_one(changes, random):
    cases, memory = cohort(("ductal", 40, 40), ("lobular", 25, 25)), Disclosures()
    assessor, named = Assessor(memory, 5, ["subtype"]), {"subtype": ["ductal", "lobular"]}
    for step, (change, count) in enumerate([("add", 0), *changes]):
        for index, case in enumerate(random.sample(cases, count)):
            if change != "add":
                cases.remove(case)
            if change != "drop":
                other = (
                    {"patient": f"{step}-{index}"}
                    if change == "add"
                    else {"positive": not case.positive}
                )
                cases.append(replace(case, **other))
        assert assessor.vet(cases, named, ["test"]).objection is None
    for stratum in ("positive", "negative"):
        assert not singled_out(memory.earlier(["test"], stratum), 5)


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

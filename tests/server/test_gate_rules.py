import pytest
from hypothesis import given
from hypothesis import strategies as st

from answers import GOOD, about, site
from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Undefined
from fedpath.plan.schema import GateRules
from fedpath_client.agent.suppression import withheld
from fedpath_server.gate.rules import apply_rules, more_patients, overall
from gate_simulation import Case, rates

SUPPRESSED = Assessment(
    comparison=withheld(2, "negative-slides", Undefined.FEW_PATIENTS), set_aside=0
)


def rulings_on(*sites, absent=None, rivals=("old",), validation=None, **rules):
    """By default, validation gave what the first site did."""
    answers = dict(zip("abc", sites, strict=False))
    validated = [
        one.comparison.figures[0] for one in (sites[:1] if validation is None else validation)
    ]
    return apply_rules(
        GateRules(**rules), ("auc", "froc"), rivals, answers, absent or {}, validated
    )


def judge(*sites, **options):
    rulings = rulings_on(*sites, **options)
    verdict = overall(rulings)
    return verdict, [r.rule for r in rulings if r.answer == verdict != "pass"]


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
        SUPPRESSED,
        site(GOOD, GOOD, froc=None, froc_reason=Undefined.FEW_PATIENTS),
        site(GOOD, GOOD, set_aside=11),
        site((0.5, 0), GOOD, patients=9),
    ],
)
def test_lack_of_evidence_is_checked_first(lacking):
    assert judge(EQUAL, lacking) == ("insufficient", ["evidence at b"])


def test_an_absent_site_or_none_at_all_is_never_a_pass():
    assert judge(EQUAL, absent={"z": "offline"}) == ("insufficient", ["evidence at z"])
    assert judge()[0] == "insufficient"


def test_one_failing_subgroup_is_not_averaged_away():
    groups = {
        "ductal": site(GOOD, GOOD, patients=88),
        "lobular": site((0.8, 0.85), GOOD, patients=12),
    }
    both = site((0.935, 0.85), GOOD, subgroups=groups)
    assert judge(both, both) == ("insufficient", ["AUC in lobular"])
    groups["lobular"] = site((0.76, 0.85), GOOD, patients=12)
    both = site((0.93, 0.85), GOOD, subgroups=groups)
    assert judge(both, both) == ("fail", ["AUC in lobular"])


def test_a_named_subgroup_needs_one_site_that_reports_on_it():
    hidden, shown = (site(GOOD, GOOD, subgroups={"rare": s}) for s in (SUPPRESSED, EQUAL))
    assert judge(hidden, shown) == ("pass", [])
    assert judge(hidden, hidden) == ("insufficient", ["evidence in rare"])
    assert judge(hidden, hidden, require_subgroups=False) == ("pass", [])


def test_false_detections_are_limited_and_silence_is_no_way_round_it():
    noisy = site(GOOD, GOOD, false_per_slide={"value": 35, "low": 20, "high": 50})
    assert judge(noisy) == ("fail", ["false detections"])
    assert judge(site(GOOD, GOOD, sensitivity=about(0.1))) == (
        "fail",
        ["sensitivity floor", "AUC at a"],
    )


@pytest.mark.parametrize(
    ("froc", "verdict"), [(0.74, "pass"), (0.70, "insufficient"), (0.6, "fail")]
)
def test_the_drop_from_validation(froc, verdict):
    held_out = site((0.95, froc), (0.95, froc))
    stopped = [] if verdict == "pass" else ["FROC drop"]
    assert judge(held_out, validation=[site((0.99, 0.98))]) == (verdict, stopped)


def test_a_patch_model_that_calls_everything_fails():
    alarmist = site(GOOD, GOOD, false_per_slide=None, specificity=about(0))
    assert judge(alarmist) == ("fail", ["specificity floor"])


def test_a_subgroup_that_is_ranked_well_but_never_called_fails():
    uncalled = site(GOOD, GOOD, patients=12, sensitivity=about(0.1))
    assert judge(site(GOOD, GOOD, subgroups={"lobular": uncalled})) == ("fail", ["AUC in lobular"])


def test_a_drop_that_cannot_be_measured_is_no_pass():
    assert judge(EQUAL, validation=[SUPPRESSED]) == ("insufficient", ["AUC drop", "FROC drop"])
    assert judge(EQUAL, validation=[], max_auc_drop=1, max_froc_drop=1) == ("pass", [])


@given(st.integers(6, 45), st.floats(-0.03, 0.0), st.floats(0, 0.08))
def test_as_many_more_patients_as_it_says_would_bring_a_pass(patients, lead, spread):
    def rulings_with(count):
        models = (0.95 + lead, 0.85), GOOD
        return rulings_on(site(*models, patients=count, variance=spread / count))

    more = more_patients(rulings_with(patients))
    assert overall(rulings_with(patients + (more + 1) // 2)) == "pass"
    assert overall(rulings_with(patients + int(0.85 * more) // 2 - 1)) != "pass"


def test_no_number_of_patients_is_promised_to_a_candidate_behind_by_the_margin():
    rulings = rulings_on(site((0.89, 0.99), (0.95, 0.7), patients=10))
    assert (overall(rulings), more_patients(rulings)) == ("insufficient", None)


@pytest.mark.parametrize(
    "case", [Case("auc", 0.99, "shifted", 20), Case("froc", 0.95, "misses", 20)]
)
def test_a_candidate_worse_by_the_margin_seldom_passes_at_small_sites(case):
    found = rates(case, federations=100, resamples=200)
    assert found["rule"] <= 0.05 and found["site"] >= 0.92

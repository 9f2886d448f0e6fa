import pytest

from fedpath.logits import logit_of
from fedpath.messages.replies import Assessment
from fedpath.metrics.bootstrap import compare
from fedpath.metrics.calls import sweep
from fedpath.metrics.outcome import Outcome
from fedpath.plan.recipe import Thresholds
from fedpath.plan.schema import Evaluation
from fedpath_server.rounds.operating import choose_threshold


def validated(positives, negatives):
    """From each case's probability."""
    sides = [(True, chance) for chance in positives] + [(False, chance) for chance in negatives]
    cases = [Outcome(str(i), side, logit_of(chance)) for i, (side, chance) in enumerate(sides)]
    comparison = compare([cases], Evaluation(bootstrap_samples=200))
    return Assessment(comparison=comparison, set_aside=0, sweep=sweep(cases))


@pytest.mark.parametrize(
    ("positives", "negatives", "min_sensitivity", "chosen"),
    [
        ([0.999] * 5, [0.001] * 5, 0.9, 0.5),  # nothing speaks against the plan's own
        ([0.999] * 5, [0.85] * 5, 0.9, 0.9),
        ([0.15] * 5, [0.001] * 5, 0.9, 0.1),
        ([0.99] * 4 + [0.3], [0.7] * 3 + [0.01] * 2, 0.9, 0.2),
        ([0.99] * 4 + [0.3], [0.7] * 3 + [0.01] * 2, 0, 0.8),
        ([0.99] * 4 + [0.001], [0.7] * 5, 0.9, 0.8),  # none is sensitive enough
    ],
)
def test_the_choice(positives, negatives, min_sensitivity, chosen):
    sites = {"a": validated(positives, negatives)}
    thresholds, _ = choose_threshold(sites, Thresholds(), min_sensitivity)
    assert thresholds == Thresholds(operating_probability=chosen)


def test_sites_count_by_their_patients_and_a_silent_one_not_at_all():
    sites = {"a": validated([0.9] * 15, [0.1] * 5), "b": validated([0.001] * 5, [0.1] * 5)}
    sites["c"] = sites["a"].replace(sweep=None)
    _, point = choose_threshold(sites, Thresholds(), 0.9)
    assert (point.sensitivity, point.specificity, point.sites) == (0.75, 1, ("a", "b"))


def test_a_threshold_that_the_plan_fixes_is_kept():
    fixed = Thresholds(operating_probability=0.3)
    assert choose_threshold({"a": validated([0.9], [0.8])}, fixed, 0.9) == (fixed, None)

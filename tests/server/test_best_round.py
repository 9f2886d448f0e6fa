from functools import reduce

import pytest

from fedpath.plan.training import Training
from fedpath_server.rounds.ledger import Round
from fedpath_server.rounds.schedule import is_over, rate_scale
from helpers import rounds_of


@pytest.mark.parametrize(
    ("history", "best"),
    [
        ([{"a": 0.8, "b": 0.8}, {"a": 0.9, "b": 0.8}, {"a": 0.7, "b": 0.9}], 2),
        ([{"a": 0.9}, {"a": 0.9}], 2),
        ([{"easy": 0.95, "hard": 0.6}, {"easy": 0.9}], 1),
        ([{"a": 0.6}, {}], 1),
        ([{}, {}], 2),
    ],
)
def test_the_best_round_is_judged_on_the_sites_that_rounds_share(history, best):
    assert reduce(Round.or_better, rounds_of(history)).number == best


def test_the_rate_falls_on_a_plateau_and_the_run_stops_early():
    training = Training(rounds=99, schedule="plateau", plateau_patience=2, stopping_patience=5)
    scores = [0.7, 0.8, 0.8, None, 0.75, 0.9, 0.9, 0.8, 0.8, 0.8, 0.8]
    rounds = rounds_of([{"a": score} if score else {} for score in scores])
    scales = [rate_scale(training, rounds[:done]) for done in range(len(rounds))]
    assert scales == pytest.approx([1] * 5 + [0.1] * 3 + [0.01] * 2 + [0.001])
    assert [is_over(training, rounds[:done]) for done in (0, 10, 11)] == [False, False, True]
    assert rate_scale(training.replace(schedule="cosine"), rounds) == 1


def test_without_validation_figures_a_run_neither_slows_nor_stops():
    training = Training(rounds=9, schedule="plateau", plateau_patience=1, stopping_patience=1)
    rounds = rounds_of([{}] * 8)
    assert (rate_scale(training, rounds), is_over(training, rounds)) == (1, False)

from functools import reduce

import pytest

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, Figures, Metric
from fedpath_server.rounds.ledger import Round


def answer(auc):
    figures = Figures(auc=Metric(value=auc, low=0, high=1), froc_convention="camelyon16")
    return Assessment(comparison=Comparison(figures=[figures], paired_variances=[]), set_aside=0)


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
    rounds = [
        Round(
            number=number,
            weights_sha256="0" * 64,
            seconds=1,
            updates={},
            absent={},
            validation={site: answer(auc) for site, auc in sites.items()},
        )
        for number, sites in enumerate(history, start=1)
    ]
    assert reduce(Round.or_better, rounds).number == best

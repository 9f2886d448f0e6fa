"""The plateau schedule and early stopping. Both follow from the ledger, so a resume agrees."""

from collections.abc import Iterator, Sequence

from fedpath.plan.training import Training
from fedpath_server.rounds.ledger import Round


def rate_scale(training: Training, rounds: Sequence[Round]) -> float:
    """What is left of the learning rate after these rounds."""
    if training.schedule != "plateau":
        return 1
    cuts = sum(
        1 for stale in _staleness(rounds) if stale and stale % training.plateau_patience == 0
    )
    return training.plateau_factor**cuts


def is_over(training: Training, rounds: Sequence[Round]) -> bool:
    patience = training.stopping_patience
    return len(rounds) >= max(training.rounds, 1) or (
        patience is not None and patience in _staleness(rounds)
    )


def _staleness(rounds: Sequence[Round]) -> Iterator[int]:
    """For each validation that gave a figure, how many have passed since the best."""
    best, stale = None, 0
    for entry in rounds:
        if not entry.scores:
            continue
        if best is None or entry.gain_over(best) > 0 or entry.scores.keys().isdisjoint(best.scores):
            best, stale = entry, 0
        else:
            stale += 1
        yield stale

"""Whether the score of positive cases goes with their pathology, by Kruskal-Wallis tests."""

from bisect import bisect_left
from collections.abc import Sequence
from statistics import median

from fedpath.errors import ManifestError
from fedpath.logits import probability
from fedpath.metrics.outcome import Outcome
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath_client.cohort.table import parse_number

SIZE_COLUMN = "size_mm"
COLUMNS = (SIZE_COLUMN, "er", "pr", "her2", "grade", "invasive")
_SIZE_LIMITS_MM = (10, 15, 25)
_SIZES = ("to 10", "10 to 15", "15 to 25", "over 25")
_UNKNOWN = ("", "?", "na", "n/a", "unknown")
_STATUSES = {
    **dict.fromkeys(("+", "pos", "positive", "yes", "true", "1", "1.0"), "positive"),
    **dict.fromkeys(("-", "neg", "negative", "no", "false", "0", "0.0"), "negative"),
}


class Group(Record):
    patients: int
    median_score: float


class Association(Record):
    column: str
    groups: dict[str, Group]
    p: float | None
    """None without two groups, or if every score is the same."""
    adjusted: float | None


def check_sizes(outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        _group_of(outcome, SIZE_COLUMN)


def associations(outcomes: Sequence[Outcome]) -> list[Association]:
    """A patient counts once, with their highest positive case."""
    ranked = sorted((o for o in outcomes if o.positive), key=lambda outcome: outcome.score)
    patients = {outcome.patient: outcome for outcome in ranked}.values()
    found = []
    for column in COLUMNS:
        scores: dict[str, list[float]] = {}
        for outcome in patients:
            if group := _group_of(outcome, column):
                scores.setdefault(group, []).append(outcome.score)
        if scores:
            found.append(_tested(column, scores))
    family = sum(one.p is not None for one in found)
    return [
        one.replace(adjusted=None if one.p is None else min(1, one.p * family)) for one in found
    ]


def print_associations(found: Sequence[Association]) -> None:
    rows = [
        (
            one.column,
            "; ".join(f"{n}: {g.median_score:.2f} ({g.patients})" for n, g in one.groups.items()),
            *("" if p is None else f"{p:.4f}" for p in (one.p, one.adjusted)),
        )
        for one in found
    ]
    print_table(("Kruskal-Wallis test", "median score (patients)", "p", "after Bonferroni"), rows)


def _tested(column: str, scores: dict[str, list[float]]) -> Association:
    from scipy.stats import kruskal  # slow to import

    testable = len(scores) > 1 and len({s for own in scores.values() for s in own}) > 1
    groups = {
        name: Group(
            patients=len(scores[name]), median_score=float(probability(median(scores[name])))
        )
        for name in sorted(scores, key=_SIZES.index if column == SIZE_COLUMN else str)
    }
    p = kruskal(*scores.values()).pvalue if testable else None
    return Association(column=column, groups=groups, p=p, adjusted=p)


def _group_of(outcome: Outcome, column: str) -> str | None:
    if (cell := outcome.columns.get(column, "").casefold()) in _UNKNOWN or not outcome.positive:
        return None
    if column != SIZE_COLUMN:
        return cell if column == "grade" else _STATUSES.get(cell, cell)
    if not 0 < (size := parse_number(cell.removesuffix("mm"))) < 1000:
        raise ManifestError(
            f"{outcome.name} has {SIZE_COLUMN} {cell!r:.40}. Write a number of mm, or nothing."
        )
    return _SIZES[bisect_left(_SIZE_LIMITS_MM, size)]

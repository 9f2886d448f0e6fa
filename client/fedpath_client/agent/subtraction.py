"""Whether adding and subtracting the totals of some groups could leave only a few patients."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

_ROUNDING = 1e-9
_MAX_TRIES = 50_000


def member(patient: str, case: str) -> str:
    """How a case is remembered. A patient's name alone also serves, for counts of patients."""
    return f"{patient}\0{case}"


def patient_of(name: str) -> str:
    return name.partition("\0")[0]


def memberships(groups: Sequence[Collection[str]]) -> dict[str, int]:
    """For each member, a bit for each group that it is in."""
    patterns: dict[str, int] = defaultdict(int)
    for index, group in enumerate(groups):
        for name in group:
            patterns[name] |= 1 << index
    return patterns


def singled_out(groups: Sequence[Collection[str]], min_patients: int) -> set[str]:
    """The members that some combination leaves, of fewer patients than that; empty if none does.

    Members who are in the same groups form a cell, and no combination can part them. One vanishes
    outside some cells just if the projection onto the groups, cut down to those cells, has an
    eigenvalue of 1. If there are too many sets of small cells to try, all of them are returned.
    """
    cells: dict[int, set[str]] = defaultdict(set)
    for name, pattern in memberships(groups).items():
        cells[pattern].add(name)
    members = [cells[pattern] for pattern in sorted(cells)]
    patients = [set(map(patient_of, cell)) for cell in members]
    small = [index for index, some in enumerate(patients) if len(some) < min_patients]
    if not small:
        return set()
    matrix = np.array(
        [[bits >> index & 1 for index in range(len(groups))] for bits in sorted(cells)]
    )
    projection = matrix @ np.linalg.pinv(matrix, rtol=_ROUNDING)
    leverage = projection.diagonal().tolist()

    def few(chosen: list[int], among: set[str], start: int) -> Iterator[list[int]]:
        for at, cell in enumerate(small[start:], start + 1):
            if len(more := among | patients[cell]) < min_patients:
                yield [*chosen, cell]
                yield from few([*chosen, cell], more, at)

    for tries, chosen in enumerate(few([], set(), 0)):
        if tries > _MAX_TRIES:
            return set().union(*(members[cell] for cell in small))
        if sum(leverage[cell] for cell in chosen) > 1 - _ROUNDING:  # which bounds the eigenvalues
            values, vectors = np.linalg.eigh(projection[np.ix_(chosen, chosen)])
            if values[-1] > 1 - _ROUNDING:
                left = np.compress(np.abs(vectors[:, -1]) > 1e-6, chosen)
                return set().union(*(members[cell] for cell in left))
    return set()

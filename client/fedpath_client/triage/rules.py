"""The two ways to find slides on which the forest errs. In each tree, 1 clears a slide."""

import numpy as np

from fedpath.arrays import Floats, Integers, Mask
from fedpath_client.triage.trees import CONFIDENCE, Tree

MIN_SIDE = 10
"""Smoothing would flatter a smaller group."""
HIGH_PER = 4
"""The least number of slides on a split's accurate side for each on the other."""
MAX_DEPTH = 3


def risk(errors: Integers | int, slides: Integers | int) -> Floats:
    return np.asarray(np.divide(np.add(errors, 1), np.add(slides, 1)))


def relative_risk(
    low: tuple[Integers | int, Integers | int], high: tuple[Integers | int, Integers | int]
) -> Floats:
    """Of the low-accuracy group over the high-accuracy one; each is its errors and its slides."""
    return np.asarray(risk(*low) / risk(*high))


def fit_rrcart(rows: Floats, wrong: Mask) -> Tree:
    """Splits by relative risk. A leaf needs review if it has a higher share of errors than all."""
    nodes: list[tuple[int, float, int, int, float]] = []

    def grow(members: Integers, depth: int) -> int:
        node, own = len(nodes), wrong[members]
        nodes.append((0, 0, -1, -1, float(own.mean() <= wrong.mean())))
        is_mixed = own.any() and not own.all()
        if is_mixed and depth < MAX_DEPTH and (split := _best_split(rows[members], own)):
            feature, threshold = split
            left = rows[members, feature] <= threshold
            children = grow(members[left], depth + 1), grow(members[~left], depth + 1)
            nodes[node] = (feature, threshold, *children, 0)
        return node

    grow(np.arange(len(wrong)), 0)
    return Tree.of(nodes) if len(nodes) > 1 else Tree.leaf(0)


def _best_split(rows: Floats, wrong: Mask) -> tuple[int, float] | None:
    best, most = None, 1.0
    for feature in range(CONFIDENCE):
        midpoints, errors, slides = _cuts(rows[:, feature], wrong)
        left, right = (
            np.array([errors, slides]),
            np.array([wrong.sum() - errors, len(wrong) - slides]),
        )
        left_is_low = left[0] * right[1] > right[0] * left[1]
        low, high = np.where(left_is_low, left, right), np.where(left_is_low, right, left)
        allowed = (low[1] >= MIN_SIDE) & (high[1] >= HIGH_PER * low[1])
        allowed &= low[0] * high[1] > high[0] * low[1]
        ratios = np.where(allowed, relative_risk((low[0], low[1]), (high[0], high[1])), 0)
        if ratios.max(initial=0) > most:
            best, most = (feature, float(midpoints[ratios.argmax()])), ratios.max()
    return best


def fit_threshold(rows: Floats, wrong: Mask, max_error: float) -> Tree:
    """Clears the most confident slides, as many as keep their risk within `max_error`."""
    midpoints, errors, slides = _cuts(rows[:, CONFIDENCE], wrong)
    safe = risk(wrong.sum() - errors, len(wrong) - slides) <= max_error
    if not safe.any():
        return Tree.leaf(0)
    cut = CONFIDENCE, float(midpoints[safe.argmax()]), 1, 2, 0
    return Tree.of([cut, (0, 0, -1, -1, 0), (0, 0, -1, -1, 1)])


def _cuts(values: Floats, wrong: Mask) -> tuple[Floats, Integers, Integers]:
    """Between each two neighbouring values, with the errors and the slides below."""
    order = np.argsort(values)
    ordered = values[order]
    last = np.flatnonzero(np.diff(ordered))
    return (
        (ordered[last] + ordered[last + 1]) / 2,
        np.cumsum(wrong[order].astype(int))[last],
        last + 1,
    )

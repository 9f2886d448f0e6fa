"""Sizes of metastases, patients' pN stages by CAMELYON17's rules, and the agreement on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

import numpy as np

from fedpath.arrays import Floats
from fedpath.metrics.figures import SIZES, STAGES, Table
from fedpath.metrics.outcome import Outcome, Size
from fedpath.metrics.statistics import ratio

MICRO_OVER_UM, MACRO_OVER_UM = 200, 2000
NODE_COLUMN = "node"


def size_of(diameter_um: float) -> Size:
    """Of a slide whose largest metastasis spans that much; 0 if it has none."""
    if diameter_um > MICRO_OVER_UM:
        return "macro" if diameter_um > MACRO_OVER_UM else "micro"
    return "itc" if diameter_um else "negative"


def call_of(detections_um: Iterable[float], specks: bool) -> Size:
    """From the spans of the detections that make a call, and whether there are smaller regions."""
    size = size_of(max(detections_um, default=0))
    return "itc" if specks and size == "negative" else size


def by_node(slides: Iterable[tuple[str | None, Size]]) -> list[Size]:
    """Each node's largest metastasis. A slide that names no node is a node of its own."""
    nodes: dict[str | int, list[Size]] = defaultdict(list)
    for index, (node, size) in enumerate(slides):
        nodes[node.casefold() if node else index].append(size)
    return [max(sizes, key=get_args(Size).index) for sizes in nodes.values()]


def stage_of(nodes: Sequence[Size]) -> str:
    if "macro" in nodes:
        return "pN2" if nodes.count("macro") + nodes.count("micro") > 3 else "pN1"
    return "pN1mi" if "micro" in nodes else "pN0(i+)" if "itc" in nodes else "pN0"


def stages(outcomes: Sequence[Outcome]) -> dict[str, tuple[str, str]]:
    """Each patient's true and called stage."""
    slides: dict[str, list[tuple[str | None, tuple[Size, Size]]]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.sizes:
            slides[outcome.patient].append((outcome.columns.get(NODE_COLUMN), outcome.sizes))

    def stage(patient: str, side: int) -> str:
        return stage_of(by_node((node, sizes[side]) for node, sizes in slides[patient]))

    return {patient: (stage(patient, 0), stage(patient, 1)) for patient in slides}


def size_table(outcomes: Sequence[Outcome]) -> Table:
    """Isolated tumour cells count as negative."""
    pairs = [[s.replace("itc", "negative") for s in o.sizes] for o in outcomes if o.sizes]
    return _table(SIZES, pairs)


def stage_table(outcomes: Sequence[Outcome]) -> Table:
    return _table(STAGES, list(stages(outcomes).values()))


def _table(names: Sequence[str], pairs: Sequence[Sequence[str]]) -> Table:
    counts = np.zeros((len(names), len(names)), int)
    for true, called in pairs:
        counts[names.index(true), names.index(called)] += 1
    return tuple(map(tuple, counts.tolist()))


class Kappa:
    """Quadratic-weighted, always over all five stages."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        staged = stages(outcomes)
        case_of = {outcome.patient: case for case, outcome in enumerate(outcomes)}
        self._cases = [case_of[patient] for patient in staged]
        true, called = (
            np.array([STAGES.index(pair[side]) for pair in staged.values()], float)
            for side in (0, 1)
        )
        self._terms = np.column_stack(
            [np.ones_like(true), true, called, true**2 + called**2, (true - called) ** 2]
        )
        self.width = len(outcomes)

    def __call__(self, weights: Floats) -> Floats:
        patients, true, called, squares, apart = (weights[:, self._cases] @ self._terms).T
        return 1 - ratio(patients * apart, patients * squares - 2 * true * called)

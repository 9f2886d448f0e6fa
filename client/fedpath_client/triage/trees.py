"""Decision trees as plain numbers, which need no pickle and no scikit-learn to use."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from fedpath.arrays import Floats
from fedpath.records import Record
from fedpath_client.triage.features import FEATURE_NAMES

CONFIDENCE = len(FEATURE_NAMES)
"""The column after the features, which holds the forest's confidence."""


class Tree(Record):
    """Node 0 is the root. A slide goes left if its feature is at most the threshold."""

    feature: tuple[int, ...]
    threshold: tuple[float, ...]
    left: tuple[int, ...]
    """-1 at a leaf."""
    right: tuple[int, ...]
    value: tuple[float, ...]

    @model_validator(mode="after")
    def _leads_to_leaves(self) -> Self:
        size = len(self.value)
        branches_lead_down = all(
            0 <= feature <= CONFIDENCE and node < min(left, right) and max(left, right) < size
            for node, (feature, left, right) in enumerate(
                zip(self.feature, self.left, self.right, strict=False)
            )
            if left != -1
        )
        if not (size and branches_lead_down and all(len(column) == size for _, column in self)):
            raise ValueError("this is no tree; run `client triage` again")
        return self

    @classmethod
    def of(cls, nodes: Sequence[tuple[int, float, int, int, float]]) -> Self:
        return cls(**dict(zip(cls.model_fields, zip(*nodes, strict=True), strict=True)))

    @classmethod
    def leaf(cls, value: float) -> Self:
        return cls.of([(0, 0, -1, -1, value)])

    def __call__(self, rows: Floats) -> Floats:
        def value_of(row: list[float]) -> float:
            node = 0
            while self.left[node] != -1:
                goes_left = row[self.feature[node]] <= self.threshold[node]
                node = self.left[node] if goes_left else self.right[node]
            return self.value[node]

        return np.array([value_of(row) for row in rows.tolist()])


def as_fitted(features: Sequence[Sequence[float]]) -> Floats:
    """scikit-learn's trees see single precision."""
    return np.array(features, np.float32).reshape(-1, len(FEATURE_NAMES)).astype(float)


def forest_chance(forest: Sequence[Tree], features: Floats) -> Floats:
    return np.asarray(np.mean([tree(features) for tree in forest], axis=0))


def with_confidence(features: Floats, chance: Floats) -> Floats:
    return np.column_stack([features, np.maximum(chance, 1 - chance)])

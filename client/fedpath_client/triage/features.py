"""The 31 numbers by which triage knows a heatmap. Lengths are in mm; an undefined one is 0."""

import cv2
import numpy as np

from fedpath.arrays import Floats, Mask
from fedpath.inference.cells import Heatmap
from fedpath.logits import logit_of, probability

_SHAPES = ("area", "perimeter", "eccentricity", "solidity", "extent")
_MOMENTS = ("largest", "mean", "variance", "skewness", "kurtosis")
FEATURE_NAMES = (
    *("regions", "tumour share", "tumour area", "mean probability"),
    *("largest area at 0.5", "its major axis"),
    *(f"{shape}, {moment}" for shape in _SHAPES for moment in _MOMENTS),
)
_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)


def heatmap_features(heatmap: Heatmap) -> list[float]:
    """Regions form at a probability of 0.9; for the largest one, and for extent, at 0.5."""
    sure, likely = (_regions(heatmap, chance) for chance in (0.9, 0.5))
    tumour_mm2, tissue_mm2 = sure["area"].sum(), max(1, heatmap.tiles) * heatmap.cell_mm**2
    largest = likely["area"].argsort()[-1:]
    values = [
        *(len(sure["area"]), tumour_mm2 / tissue_mm2, tumour_mm2, _moments(sure["chance"])[1]),
        *(likely["area"][largest].sum(), likely["axis"][largest].sum()),
    ]
    for shape in _SHAPES:
        values += _moments((likely if shape == "extent" else sure)[shape])
    return [float(value) for value in values]


def _regions(heatmap: Heatmap, chance: float) -> dict[str, Floats]:
    above = (heatmap.logits >= logit_of(chance)).view(np.uint8)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(above, connectivity=8)
    rows = []
    for label, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), start=1):
        box = np.s_[top : top + height, left : left + width]
        cells = labels[box] == label
        rows.append(
            [*_shape(cells, heatmap.cell_mm), probability(heatmap.logits[box][cells]).mean()]
        )
    names = (*_SHAPES, "axis", "chance")
    return dict(zip(names, np.reshape(rows, (-1, len(names))).T, strict=True))


def _shape(cells: Mask, cell_mm: float) -> list[float]:
    """Each cell is a square, so that a region of one cell has a shape too."""
    places = np.argwhere(cells).astype(np.int32)
    minor, major = np.linalg.eigvalsh(np.cov(places.T, bias=True) + np.eye(2) / 12)
    edges = sum(np.diff(np.pad(cells, 1), axis=axis).sum() for axis in (0, 1))
    hull = cv2.convexHull((places[:, None] + _CORNERS).reshape(-1, 2))
    return [
        len(places) * cell_mm**2,
        edges * cell_mm,
        np.sqrt(max(0, 1 - minor / major)),
        len(places) / cv2.contourArea(hull),
        len(places) / cells.size,
        4 * np.sqrt(major) * cell_mm,
    ]


def _moments(values: Floats) -> list[float]:
    if not len(values):
        return [0] * len(_MOMENTS)
    if np.allclose(values, values[0], atol=0):
        return [values[0], values[0], 0, 0, 0]
    scores = (values - values.mean()) / values.std()
    return [values.max(), values.mean(), values.var(), (scores**3).mean(), (scores**4).mean() - 3]

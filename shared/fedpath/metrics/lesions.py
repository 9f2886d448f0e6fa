"""CAMELYON's lesions, and matching a slide's detections to them."""

from dataclasses import dataclass

import cv2
import numpy as np
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Floats, Integers, Mask, Points
from fedpath.codes import Code
from fedpath.errors import OutlineError
from fedpath.imaging.geometry import rasterise
from fedpath.imaging.slide import MAX_SIDE_MM

CELL_UM = 7.776
GROWTH_CELLS = 37.5 / CELL_UM
ITC_AXIS_CELLS = 275 / CELL_UM
_REACH = int(GROWTH_CELLS)

MISSED = -np.inf
"""The score of a lesion that nothing hit, and of a slide with no detection."""


@dataclass(frozen=True)
class Matches:
    """What one slide adds to FROC."""

    lesion_scores: Floats
    false_scores: Floats
    itc_count: int = 0


def label_lesions(tumour: Mask) -> tuple[Integers, Floats]:
    """Grown, filled and numbered from 1, with each one's major axis in cells."""
    offsets = np.arange(-_REACH, _REACH + 1)
    disc = np.hypot(offsets[:, None], offsets) < GROWTH_CELLS
    grown = cv2.dilate(tumour.view(np.uint8), disc.view(np.uint8))
    outside = np.pad(grown, 1)
    cv2.floodFill(outside, None, (0, 0), 2)
    filled = (outside[1:-1, 1:-1] != 2).view(np.uint8)
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(filled, connectivity=8)
    axes = np.empty(count - 1)
    for label in range(1, count):
        left, top, width, height, _ = boxes[label]
        cells = labels[top : top + height, left : left + width] == label
        m = cv2.moments(cells.view(np.uint8), binaryImage=True)
        covariance = np.array([[m["mu20"], m["mu11"]], [m["mu11"], m["mu02"]]]) / m["m00"]
        axes[label - 1] = 4 * np.sqrt(np.linalg.eigvalsh(covariance)[-1])
    return np.asarray(labels, np.int32), axes


def match_detections(tumour: BaseGeometry, mpp: float, points: Points, scores: Floats) -> Matches:
    """A lesion keeps its highest hit. Hits on isolated tumour cells count for nothing."""
    if tumour.is_empty:
        return Matches(np.empty(0), scores)
    cell_px = CELL_UM / mpp
    bounds = (np.array(tumour.bounds) // cell_px).astype(int)
    origin = bounds[:2] - _REACH
    size = bounds[2:] + _REACH + 1 - origin
    if size.max() * CELL_UM > MAX_SIDE_MM * 1000:
        raise OutlineError(
            f"The outlines span over {MAX_SIDE_MM} mm. Check them and `mpp`.", Code.OVER_LIMIT
        )
    labels, axes = label_lesions(rasterise(tumour, cell_px, tuple(size[::-1]), tuple(origin)))

    # Rounding first keeps a point on a cell's edge in that cell when 7.776 / mpp is inexact.
    cells = np.floor((points / cell_px).round(6)) - origin
    within = ((cells >= 0) & (cells < size)).all(axis=1)
    hit = np.zeros(len(scores), int)
    columns, rows = cells[within].astype(int).T
    hit[within] = labels[rows, columns]
    best = np.full(len(axes) + 1, MISSED)
    np.maximum.at(best, hit, scores)
    is_itc = axes < ITC_AXIS_CELLS
    return Matches(best[1:][~is_itc], scores[hit == 0], int(is_itc.sum()))

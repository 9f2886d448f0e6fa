"""From a heatmap to detections: connected regions above a threshold, less the smallest."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.imaging.geometry import outline_of_cells
from fedpath.inference.heatmap import Heatmap
from fedpath.inference.scorer import threshold_logit
from fedpath.plan.recipe import Thresholds


@dataclass(frozen=True)
class Detection:
    """A region, placed and scored by its peak."""

    logit: float
    x: float
    y: float
    diameter_um: float
    outline: BaseGeometry


def find_detections(heatmap: Heatmap, thresholds: Thresholds) -> list[Detection]:
    """Highest first."""
    above = (heatmap.logits >= threshold_logit(thresholds)).view(np.uint8)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(above, connectivity=8)
    diagonals_um = np.hypot(boxes[1:, 2], boxes[1:, 3]) * heatmap.cell_px * heatmap.mpp
    detections = []
    # No region is wider than its box's diagonal, which spares outlining the many specks.
    for label in np.flatnonzero(diagonals_um >= thresholds.min_diameter_um) + 1:
        left, top, width, height, _ = map(int, boxes[label])
        box = np.s_[top : top + height, left : left + width]
        cells = labels[box] == label
        outline = outline_of_cells(cells, heatmap.cell_px, (left, top))
        diameter_um = _longest_span(outline) * heatmap.mpp
        if diameter_um >= thresholds.min_diameter_um:
            logits = np.where(cells, heatmap.logits[box], -np.inf)
            row, column = divmod(int(logits.argmax()), width)
            x, y = ((at + 0.5) * heatmap.cell_px for at in (left + column, top + row))
            detections.append(Detection(float(logits.max()), x, y, diameter_um, outline))
    return sorted(detections, key=lambda detection: -detection.logit)


def _longest_span(outline: BaseGeometry) -> float:
    """The maximum Feret diameter, which is what a pathologist measures."""
    corners = shapely.get_coordinates(outline.convex_hull)
    return float(np.linalg.norm(corners[:, None] - corners, axis=2).max())

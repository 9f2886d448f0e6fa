"""From a heatmap to detections: connected regions above a threshold, less the smallest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Integers
from fedpath.imaging.geometry import longest_span, outline_of_cells
from fedpath.inference.cells import Heatmap
from fedpath.logits import logit_of
from fedpath.plan.recipe import Thresholds

MAX_SPECKS = 100
_FAINT_STEP = 0.25
"""Between the levels, in logits, at which faint regions are sought."""


@dataclass(frozen=True)
class Detection:
    """A region, placed and scored by its peak. One that formed at a lower level scores that."""

    logit: float
    x: float
    y: float
    diameter_um: float
    outline: BaseGeometry
    faint: bool = False
    """Under the operating threshold, so that it makes no call."""


def find_detections(heatmap: Heatmap, thresholds: Thresholds) -> list[Detection]:
    """Highest first, so the faint ones come last."""
    level, smallest_um = logit_of(thresholds.probability), thresholds.min_diameter_um
    found = sorted(_regions(heatmap, level, smallest_um, []), key=lambda region: -region.logit)
    floor = logit_of(thresholds.faint_probability or thresholds.probability)
    while (level := level - _FAINT_STEP) >= floor:
        new = _regions(heatmap, level, smallest_um, found)
        found += [replace(region, logit=level) for region in new]
    called_from = logit_of(thresholds.calling_probability)
    return [replace(region, faint=region.logit < called_from) for region in found]


def find_specks(heatmap: Heatmap, thresholds: Thresholds) -> list[Detection]:
    """Regions that score enough for a call but are too small: isolated tumour cells."""
    level, largest_um = logit_of(thresholds.probability), thresholds.min_diameter_um
    labels, boxes = _labelled(heatmap, level)
    peaks = np.full(len(boxes), -np.inf)
    np.maximum.at(peaks, labels[labels > 0], heatmap.logits[labels > 0])
    wanted = peaks >= logit_of(thresholds.calling_probability)
    wanted &= boxes[:, 2:4].max(axis=1) * heatmap.cell_px * heatmap.mpp < largest_um
    ranked = sorted(np.flatnonzero(wanted), key=lambda label: -peaks[label])
    regions = (_region(heatmap, labels, boxes, label) for label in ranked)
    return list(islice((r for r in regions if r.diameter_um < largest_um), MAX_SPECKS))


def _regions(
    heatmap: Heatmap, level: float, smallest_um: float, known: Sequence[Detection]
) -> list[Detection]:
    """Those at or above a level that are large enough, and hold no known detection."""
    labels, boxes = _labelled(heatmap, level)
    # No region is wider than its box's diagonal, which spares outlining the many specks.
    wanted = np.hypot(boxes[:, 2], boxes[:, 3]) * heatmap.cell_px * heatmap.mpp >= smallest_um
    taken = [labels[int(d.y / heatmap.cell_px), int(d.x / heatmap.cell_px)] for d in known]
    wanted[[0, *taken]] = False
    regions = (_region(heatmap, labels, boxes, label) for label in np.flatnonzero(wanted))
    return [region for region in regions if region.diameter_um >= smallest_um]


def _labelled(heatmap: Heatmap, level: float) -> tuple[Integers, Integers]:
    above = (heatmap.logits >= level).view(np.uint8)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(above, connectivity=8)
    return np.asarray(labels), np.asarray(boxes)


def _region(heatmap: Heatmap, labels: Integers, boxes: Integers, label: np.intp) -> Detection:
    left, top, width, height, _ = map(int, boxes[label])
    box = np.s_[top : top + height, left : left + width]
    cells = labels[box] == label
    outline = outline_of_cells(cells, heatmap.cell_px, (left, top))
    logits = np.where(cells, heatmap.logits[box], -np.inf)
    row, column = divmod(int(logits.argmax()), width)
    x, y = ((at + 0.5) * heatmap.cell_px for at in (left + column, top + row))
    return Detection(float(logits.max()), x, y, longest_span(outline) * heatmap.mpp, outline)

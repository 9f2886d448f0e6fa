"""A heatmap of a slide, set against its truth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Integers
from fedpath.imaging.geometry import longest_span, polygons
from fedpath.inference.cells import Heatmap
from fedpath.inference.detections import Detection, find_specks
from fedpath.logits import logit_of
from fedpath.metrics.outcome import Outcome, Size
from fedpath.metrics.staging import MACRO_OVER_UM, call_of
from fedpath.metrics.tiles import count_tiles
from fedpath.plan.recipe import Thresholds
from fedpath_client.cohort.case import Case
from fedpath_client.evaluation.outcomes import slide_outcome

_SPAN_TOLERANCE_UM = 1


def heatmap_outcome(
    case: Case,
    tumour: BaseGeometry,
    heatmap: Heatmap,
    detections: Sequence[Detection],
    thresholds: Thresholds,
) -> Outcome:
    table = np.array([(d.logit, d.x, d.y) for d in detections]).reshape(-1, 3)
    called_from = logit_of(thresholds.calling_probability)
    true = true_size(case, tumour, heatmap.mpp)
    spans_um = (detection.diameter_um for detection in detections if not detection.faint)
    called = call_of(spans_um, bool(find_specks(heatmap, thresholds)))
    return replace(
        slide_outcome(case, tumour, heatmap.mpp, table, called_from),
        tile_counts=_tile_counts(heatmap, tumour) if case.fully_outlined else None,
        sizes=(true, called) if true else None,
        appearance=heatmap.appearance,
    )


def true_size(case: Case, tumour: BaseGeometry, mpp: float) -> Size | None:
    """The manifest's word, else the outlines'. A positive slide is at least a micrometastasis."""
    if case.label != "positive":
        return case.label
    if case.size or not case.fully_outlined:
        return case.size
    hulls = (part.convex_hull.simplify(_SPAN_TOLERANCE_UM / mpp) for part in polygons(tumour))
    return "macro" if any(longest_span(hull) * mpp > MACRO_OVER_UM for hull in hulls) else "micro"


def _tile_counts(heatmap: Heatmap, tumour: BaseGeometry) -> Integers:
    """A tile takes the label of its centre, as in training."""
    rows, columns = np.nonzero(np.isfinite(heatmap.logits))
    x, y = ((cells + 0.5) * heatmap.cell_px for cells in (columns, rows))
    return count_tiles(heatmap.logits[rows, columns], shapely.contains_xy(tumour, x, y))

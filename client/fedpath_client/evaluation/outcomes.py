"""A slide's detections, set against its truth."""

from dataclasses import replace

from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Floats
from fedpath.metrics.lesions import MISSED, match_detections
from fedpath.metrics.statistics import Outcome
from fedpath_client.cohort.case import Case


def slide_outcome(
    case: Case, tumour: BaseGeometry, mpp: float, detections: Floats, called_from: float = MISSED
) -> Outcome:
    """`detections` has rows of score, x, y. The slide scores its highest detection."""
    scores, points = detections[:, 0], detections[:, 1:]
    matches = None
    if case.fully_outlined:
        matches = replace(match_detections(tumour, mpp, points, scores), called_from=called_from)
    return Outcome(case.patient, case.positive, float(scores.max(initial=MISSED)), matches)

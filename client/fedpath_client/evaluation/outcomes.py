"""A slide's detections, set against its truth."""

from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Floats
from fedpath.metrics.lesions import MISSED, match_detections
from fedpath.metrics.statistics import Outcome
from fedpath_client.cohort.case import Case


def slide_outcome(case: Case, tumour: BaseGeometry, mpp: float, detections: Floats) -> Outcome:
    """`detections` has rows of score, x, y. The slide scores its highest detection."""
    scores, points = detections[:, 0], detections[:, 1:]
    matches = match_detections(tumour, mpp, points, scores) if case.fully_outlined else None
    return Outcome(case.patient, case.positive, float(scores.max(initial=MISSED)), matches)

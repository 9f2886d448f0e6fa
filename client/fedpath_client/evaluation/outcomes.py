"""A case's score, or a slide's detections, set against its truth."""

from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Floats
from fedpath.metrics.lesions import MISSED, Matches, match_detections
from fedpath.metrics.outcome import Outcome
from fedpath_client.cohort.case import Case


def case_outcome(
    case: Case, score: float = MISSED, called_from: float = MISSED, matches: Matches | None = None
) -> Outcome:
    return Outcome(
        case.patient,
        case.positive,
        score,
        matches,
        called_from,
        name=case.path.name,
        columns=case.subgroups,
    )


def slide_outcome(
    case: Case, tumour: BaseGeometry, mpp: float, detections: Floats, called_from: float
) -> Outcome:
    """`detections` has rows of score, x, y. The slide scores its highest detection."""
    scores, points = detections[:, 0], detections[:, 1:]
    matches = match_detections(tumour, mpp, points, scores) if case.fully_outlined else None
    return case_outcome(case, float(scores.max(initial=MISSED)), called_from, matches)

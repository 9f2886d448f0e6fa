"""The boxes that two readers drew on a mammogram, as a manifest gives them."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.mammography.agreement import BANDS, Agreement, Box, agreement
from fedpath.plan.mammography import Band
from fedpath_client.cohort.case import Case

BOX_COLUMNS = ("box_a", "box_b")
CONCORDANCE_COLUMN = "concordance"
MAX_BOXES = 20


def parse_boxes(cell: str) -> list[Box]:
    """Raises `ValueError`."""
    boxes: list[Box] = []
    for text in filter(str.strip, cell.split("|")):
        left, top, right, bottom = map(float, re.split(r"[\s,;]+", text.strip().strip("()[] ")))
        if not (0 <= left < right < math.inf and 0 <= top < bottom < math.inf):
            raise ValueError(text)
        boxes.append((left, top, right, bottom))
    if len(boxes) > MAX_BOXES:
        raise ValueError(cell)
    return boxes


def boxes_of(row: Mapping[str, str]) -> list[list[Box]]:
    """Each reader's."""
    return [parse_boxes(row.get(column, "")) for column in BOX_COLUMNS]


def every_box(case: Case) -> list[Box]:
    return [box for own in boxes_of(case.subgroups) for box in own]


def boxed_area(case: Case) -> BaseGeometry:
    return shapely.union_all([shapely.box(*box) for box in every_box(case)])


def agreements(cases: Sequence[Case]) -> dict[Case, Agreement]:
    """On each positive image that has a box, if the manifest has a second reader at all."""
    drawn = {case: boxes_of(case.subgroups) for case in cases if case.positive}
    if not all(any(boxes[reader] for boxes in drawn.values()) for reader in (0, 1)):
        return {}
    return {case: agreement(*boxes) for case, boxes in drawn.items() if any(boxes)}


def with_concordance(cases: Sequence[Case]) -> list[Case]:
    """A patient's positive rows get the band of their worst image, where they state none."""
    by_patient = defaultdict(list)
    for case, found in agreements(cases).items():
        by_patient[case.patient].append(found)

    def banded(case: Case) -> Case:
        band = case.subgroups.get(CONCORDANCE_COLUMN) or min(by_patient[case.patient]).band
        return replace(case, subgroups={**case.subgroups, CONCORDANCE_COLUMN: band})

    return [banded(c) if c.positive and c.patient in by_patient else c for c in cases]


def well_agreed(cases: Sequence[Case], least: Band | None) -> list[Case]:
    """Without the positive patients whose readers agree less, or are not known to agree."""
    good = list(BANDS)[list(BANDS).index(least) :] if least else None
    doubtful = {
        case.patient
        for case in cases
        if good and case.positive and case.subgroups.get(CONCORDANCE_COLUMN, "").lower() not in good
    }
    return [case for case in cases if case.patient not in doubtful]

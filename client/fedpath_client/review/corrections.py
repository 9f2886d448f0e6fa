"""What marks mean for a round of training. They change no label, outline or figure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.codes import Judgement
from fedpath.errors import CaseError
from fedpath.imaging.geometry import polygons
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.interface import Modality
from fedpath_client.review.marks import Mark, Marks

Standing = Mapping[Case, Sequence[Mark]]


def marks_on(cases: Sequence[Case], marks: Marks) -> Standing:
    standing, found = marks.standing(), {}
    for case in cases if standing else ():
        with suppress(OSError):  # which the round meets too, and reports
            if own := standing.get(case.content()):
                found[case] = own
    return found


def with_doubts(cases: Sequence[Case], marks: Standing) -> list[Case]:
    return [
        replace(case, doubted=_area(marks[case], benign=False)) if case in marks else case
        for case in cases
    ]


def benign_regions(
    cases: Sequence[Case], marks: Standing, modality: Modality, set_aside: SetAside
) -> list[tuple[Case, BaseGeometry]]:
    """Only in the train split, which folds do not keep to. Tumour wins where they overlap."""
    regions: list[tuple[Case, BaseGeometry]] = []
    for case in cases:
        if case.split != "train" or (benign := _area(marks.get(case, ()), benign=True)).is_empty:
            continue
        try:
            regions += [(case, part) for part in polygons(modality.clear_of_tumour(case, benign))]
        except CaseError as error:
            set_aside.add(case, error)
    return regions


def patients_by_judgement(marks: Standing) -> dict[Judgement, list[str]]:
    """A patient is listed once for each mark."""
    found: dict[Judgement, list[str]] = {}
    for case, own in marks.items():
        for mark in own if case.split == "train" else ():
            found.setdefault(mark.judgement, []).append(case.patient)
    return dict(sorted(found.items()))


def _area(marks: Sequence[Mark], benign: bool) -> BaseGeometry:
    outlines = [mark.outline for mark in marks if mark.judgement.is_benign == benign]
    return shapely.union_all(shapely.make_valid(shapely.from_wkt(outlines)))

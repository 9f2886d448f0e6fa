"""Which exam, breast and view each mammogram shows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Self

from fedpath.mammography.tags import SIDES, exam_by_name, has_lost_its_tags, tags_of
from fedpath_client.cohort.case import Case

EXAM_COLUMNS = ("exam", "laterality", "view")
STANDARD_VIEWS = ("L-CC", "R-CC", "L-MLO", "R-MLO")
_FROM_ABOVE = ("CC", "XCC", "XCCL", "XCCM", "FB", "CV")
_FROM_THE_SIDE = ("MLO", "ML", "LM", "LMO", "SIO", "ISO", "AT")
VIEWS = (*_FROM_ABOVE, *_FROM_THE_SIDE)


@dataclass(frozen=True)
class View:
    case: Case
    exam: str
    """Among its patient's."""
    laterality: str
    view: str
    """These two are empty if nothing states them."""

    @classmethod
    def of(cls, case: Case) -> Self:
        """The manifest's word comes before the file's."""
        exam, side, view = (case.subgroups.get(column, "") for column in EXAM_COLUMNS)
        if not (exam and side and view):
            tags = tags_of(case.path)
            is_lost = has_lost_its_tags(case.path)
            alone = "" if case.patient or is_lost else exam_by_name(case.path) or str(case.path)
            exam, side, view = (
                exam or tags.exam or alone,
                side or tags.laterality,
                view or tags.view,
            )
        return cls(case, exam, SIDES.get(side.lower(), ""), view.upper())

    @property
    def breast(self) -> str:
        """An image of unknown side is a breast of its own."""
        return self.laterality or str(self.case.path)

    @property
    def title(self) -> str:
        return f"{self.laterality or '?'}-{self.view or '?'}"

    @property
    def place(self) -> int | None:
        """Of the standard view that it is, or stands in for."""
        if not self.laterality or self.view not in VIEWS:
            return None
        return (self.laterality == "R") + 2 * (self.view in _FROM_THE_SIDE)


def exams_of(cases: Iterable[Case]) -> list[list[View]]:
    exams: dict[tuple[str, str], list[View]] = {}
    for view in map(View.of, cases):
        exams.setdefault((view.case.patient, view.exam), []).append(view)
    return list(exams.values())


def breasts_of(exam: Iterable[View]) -> list[list[View]]:
    breasts: dict[str, list[View]] = {}
    for view in exam:
        breasts.setdefault(view.breast, []).append(view)
    return list(breasts.values())


def breast_mean(values: Mapping[View, float]) -> float:
    """Over its views, where a repeated one counts once."""
    titles = sorted({view.title for view in values})
    return fmean(fmean(v for view, v in values.items() if view.title == t) for t in titles)


def oddities(views: Sequence[View], expected: Sequence[str] = STANDARD_VIEWS) -> str:
    """How they differ from one image of each expected view."""
    counts = Counter(view.title for view in views)
    notes = [f"no {title}" for title in expected if title not in counts]
    notes += [f"{n} of {title}" for title, n in counts.items() if n > 1 or title not in expected]
    return ", ".join(notes)


class Strays:
    """Failed images of unknown exam or side. Each may be of its patient, or else of its folder."""

    def __init__(self, failed: Iterable[View]) -> None:
        self._sides: dict[tuple[object, str], set[str]] = defaultdict(set)
        for view in failed:
            patient, path = view.case.patient, view.case.path
            near = path.parent if Path(patient).name in ("", path.name) else patient
            if not (view.exam and view.laterality):
                self._sides[near, view.exam].update(view.laterality or "LR")

    def sides_in_doubt(self, exam: Collection[View]) -> set[str]:
        """Those that lack a view which a stray may have been."""
        lacking = {title[0] for title in set(STANDARD_VIEWS).difference(v.title for v in exam)}
        return lacking.intersection(
            side
            for view in exam
            for place in product((view.case.patient, view.case.path.parent), ("", view.exam))
            for side in self._sides.get(place, ())
        )


def tagged_patient(path: Path) -> str:
    """Only a file whose name allows it to be DICOM is opened."""
    suffix = path.suffix.lower()
    if suffix not in ("", ".dcm", ".dicom") and not suffix[1:].isdigit():
        return ""
    tags = tags_of(path)
    return tags.patient or tags.exam

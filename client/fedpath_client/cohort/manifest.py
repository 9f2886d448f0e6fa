"""Reading a manifest into cases, finding every faulty row in one pass."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from fedpath.codes import Code
from fedpath.errors import ManifestError
from fedpath.imaging.slide import MAX_MPP, MIN_MPP
from fedpath.mammography.agreement import BANDS
from fedpath.mammography.tags import SIDES, exam_by_name
from fedpath.outlines.groups import Groups, read_groups
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.columns import COLUMNS, FINDINGS, FLAGS, LABELS, SIZES, SPLITS
from fedpath_client.cohort.exams import EXAM_COLUMNS, VIEWS, tagged_patient
from fedpath_client.cohort.layouts import folder_of, table_of
from fedpath_client.cohort.problem import Problem
from fedpath_client.cohort.readers import (
    BOX_COLUMNS,
    CONCORDANCE_COLUMN,
    MAX_BOXES,
    parse_boxes,
    with_concordance,
)
from fedpath_client.cohort.table import MAX_COLUMNS, Row, Table, parse_number

_MAX_PROBLEMS_SHOWN = 20
_SIGNS_OF_VIEWS = frozenset({"view", "viewposition", "boxa", "boxb"})

T = TypeVar("T")


@dataclass(frozen=True)
class Manifest:
    path: Path
    table: Table
    cases: list[Case]
    """One for each row that names a new file. Where a cell is faulty, its value is left out."""
    problems: list[Problem]

    def sound_cases(self) -> list[Case]:
        """Sorted by path, so that the order of the rows changes no result."""
        if self.problems:
            shown = "".join(f"\n  {problem}" for problem in self.problems[:_MAX_PROBLEMS_SHOWN])
            raise ManifestError(
                f"{self.path} cannot be used. Problems ({len(self.problems)}):{shown}",
                self.problems[0].code,
            )
        return sorted(self.cases, key=lambda case: str(case.path))

    def uses(self, column: str) -> bool:
        return any(row.get(column) for _, row in self.table)


def read_manifest(path: Path, *, labelled: bool = True) -> list[Case]:
    return parse_manifest(path, labelled=labelled).sound_cases()


def parse_manifest(path: Path, *, labelled: bool = True, split_later: bool = False) -> Manifest:
    """Raises only if no row can be understood."""
    manifest = Manifest(path, table_of(path), [], [])
    if not manifest.table:
        raise ManifestError(f"{path} lists no cases. Add one row for each image.")
    _check_columns(path, list(manifest.table[0][1]), labelled)
    folder = folder_of(path)
    groups = read_groups(folder)
    # Once a column is in use, a blank in it is an oversight, and guessing could leak a patient.
    in_use = filter(manifest.uses, ["patient", "exam", *["split"] * (not split_later)])
    required = ["path", "label", *in_use] if labelled else ["path"]

    by_file: dict[str, Case] = {}
    spellings: dict[str, str] = {}
    by_patient: dict[str, Case] = {}
    by_exam: dict[str, Case] = {}
    for number, row in manifest.table:
        cells = _Cells(number, row, manifest.problems)
        for name in required:
            if not row[name]:
                cells.report(f"`{name}` is empty; fill it in")
        case = cells.case(folder, groups)
        if not row["path"]:
            continue
        if (earlier := by_file.setdefault(str(case.path), case)) is not case:
            message = f"{row['path']!r} is also in row {earlier.row}; list each file once"
            cells.report(message, Code.DUPLICATE_FILE)
            continue
        if (
            case.split
            and (earlier := by_patient.setdefault(case.patient, case)).split != case.split
        ):
            cells.report(
                f"patient {case.patient!r} is in {case.split} here but in {earlier.split} in "
                f"row {earlier.row}; keep a patient in one split",
                Code.SPLIT_LEAK,
            )
        patient = row.get("patient", "")
        if (spelling := spellings.setdefault(patient.casefold(), patient)) != patient:
            cells.report(
                f"patient {patient!r} is elsewhere {spelling!r}; write them alike, or unlike"
            )
        exam = "" if patient else row.get("exam")
        if exam and (earlier := by_exam.setdefault(exam, case)).patient != case.patient:
            cells.report(
                f"exam {exam!r} is also in row {earlier.row}, whose file names another patient "
                "or none; add a `patient` column"
            )
        manifest.cases.append(case)
    if not manifest.problems and manifest.uses(BOX_COLUMNS[1]):
        manifest.cases[:] = with_concordance(manifest.cases)
    return manifest


def require_files(manifest: Path, cases: Sequence[Case]) -> None:
    paths = ((case.row, path) for case in cases for path in case.files)
    if missing := [f"\n  row {row}: {path}" for row, path in paths if not path.exists()]:
        raise ManifestError(
            f"{manifest} names files that do not exist ({len(missing)}). Correct their paths, "
            f"which are relative to the manifest:{''.join(missing[:_MAX_PROBLEMS_SHOWN])}"
        )


def _check_columns(path: Path, columns: list[str], labelled: bool) -> None:
    """Other columns are free, so a near miss such as `patient_id` would be ignored unnoticed."""
    meant = (*COLUMNS, *EXAM_COLUMNS, *BOX_COLUMNS, "size_mm") if _has_views(columns) else COLUMNS
    for column in (name for name in columns if name not in meant):
        for known in set(meant).difference(columns):
            joined = _joined(column)
            renamed = joined in (f"{known}id", f"{known}path", _joined(known))
            renamed |= (known, joined) in (("view", "viewposition"), ("laterality", "side"))
            renamed |= known == "annotation" and column in ("outline", "outlines", "xml")
            if renamed or difflib.get_close_matches(column, [known], cutoff=0.85):
                raise ManifestError(
                    f"{path} has a column `{column}` but none named `{known}`. "
                    f"Rename it to `{known}`, or to something unlike that."
                )
    if labelled and "label" not in columns:
        fix = "Rename `malignant`" if "malignant" in columns else "Add one, with 0 or 1 in each row"
        raise ManifestError(f"{path} has no `label` column. {fix}.")


def _has_views(columns: Collection[str]) -> bool:
    """Whether it lists mammograms. Slides can have a `laterality` too, in words of their own."""
    return not _SIGNS_OF_VIEWS.isdisjoint(map(_joined, columns))


@lru_cache(MAX_COLUMNS)
def _joined(column: str) -> str:
    return "".join(filter(str.isalnum, column))


@dataclass(frozen=True)
class _Cells:
    number: int
    row: Row
    problems: list[Problem]

    def report(self, message: str, code: Code = Code.BAD_CELL) -> None:
        self.problems.append(Problem(code=code, row=self.number, message=message))

    def case(self, folder: Path, groups: Groups) -> Case:
        row, named = self.row, self.row["path"].replace("\\", "/").replace("\0", "?")
        if _has_views(row):
            self._check_mammogram()
        # Where none is named, no exam may span two splits.
        patient = row.get("patient") or tagged_patient(folder / named) or row.get("exam")
        return Case(
            path=self._located("path", folder),
            patient=patient or exam_by_name(Path(named)) or named,
            label=self._choice("label", LABELS),
            annotation=self._located("annotation", folder) if row.get("annotation") else None,
            split=self._choice("split", SPLITS),
            mpp=self._mpp(),
            complete=self._choice("complete", FLAGS) is not False,
            groups=groups,
            row=self.number,
            subgroups={name: cell for name, cell in row.items() if name not in COLUMNS},
            size=SIZES.get(row.get("label", "").lower()),
        )

    def _check_mammogram(self) -> None:
        self._choice("benign", FLAGS)
        self._choice("laterality", SIDES)
        self._choice("view", dict.fromkeys(map(str.lower, VIEWS)))
        self._choice("finding", FINDINGS)
        self._choice(CONCORDANCE_COLUMN, {str(band): band for band in BANDS})
        for column in BOX_COLUMNS:
            try:
                parse_boxes(self.row.get(column, ""))
            except ValueError:
                self.report(
                    f"{column} {self.row[column]!r:.80} is no box; write left, top, right and "
                    f"bottom in pixels, as 120 340 260 455, with | between up to {MAX_BOXES} boxes"
                )
                self.row[column] = ""

    def _located(self, column: str, folder: Path) -> Path:
        cell = self.row[column].replace("\\", "/").replace("\0", "?")
        return Path(os.path.normpath(f"{'' if cell.startswith('/') else f'{folder}/'}{cell}"))

    def _mpp(self) -> float | None:
        if cell := self.row.get("mpp"):
            if MIN_MPP <= (mpp := parse_number(cell)) <= MAX_MPP:
                return mpp
            self.report(f"mpp {cell!r} is not a µm/px from {MIN_MPP} to {MAX_MPP:g}; correct it")
        return None

    def _choice(self, column: str, meanings: Mapping[str, T]) -> T | None:
        if not (cell := self.row.get(column)):
            return None
        key = cell.lower()
        # A spreadsheet may have turned 1 into 1.0 or 1,00.
        if key not in meanings and (number := parse_number(cell)) in (0, 1):
            key = f"{number:.0f}"
        if key not in meanings:
            self.report(f"{column} {cell!r} is unknown; use one of: {', '.join(meanings)}")
        return meanings.get(key)

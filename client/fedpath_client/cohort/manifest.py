"""Reading a manifest into cases, reporting every faulty row at once."""

import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from fedpath.errors import ManifestError
from fedpath.imaging.slide import MAX_MPP, MIN_MPP
from fedpath_client.cohort.case import Case, Label, Split
from fedpath_client.cohort.table import parse_number, read_table

_COLUMNS = ("path", "label", "patient", "annotation", "split", "mpp", "complete")
_LABELS: dict[str, Label] = {
    **dict.fromkeys(("0", "negative", "normal", "benign"), "negative"),
    **dict.fromkeys(("1", "positive", "tumor", "tumour", "malignant"), "positive"),
    **dict.fromkeys(("micro", "macro"), "positive"),
    "itc": "itc",
}
_SPLITS: dict[str, Split] = {"train": "train", "val": "val", "validation": "val", "test": "test"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_PROBLEMS_SHOWN = 20

T = TypeVar("T")


def read_manifest(path: Path, *, labelled: bool = True) -> list[Case]:
    """Sorted by path, so that the order of the rows changes no result."""
    rows = read_table(path, "path")
    if not rows:
        raise ManifestError(f"{path} lists no cases. Add one row for each slide or patch.")
    _check_columns(path, list(rows[0][1]), labelled)
    folder = path.parent.resolve()
    # Once a column is in use, a blank in it is an oversight, and guessing could leak a patient.
    in_use = {name for name in ("patient", "split") if any(row.get(name) for _, row in rows)}
    required = ["path", "label", *sorted(in_use)] if labelled else ["path"]

    cases, problems = [], []
    row_of_file: dict[Path, int] = {}
    split_of_patient: dict[str, tuple[Split | None, int]] = {}
    for number, row in rows:
        try:
            case = _case(row, folder, required)
            if (earlier := row_of_file.setdefault(case.path, number)) != number:
                raise ValueError(f"{row['path']!r} is also in row {earlier}; list each file once")
            split, earlier = split_of_patient.setdefault(case.patient, (case.split, number))
            if split != case.split:
                raise ValueError(
                    f"patient {case.patient!r} is in {case.split} here but in {split} in "
                    f"row {earlier}; keep a patient in one split"
                )
            cases.append(case)
        except ValueError as problem:
            problems.append(f"\n  row {number}: {problem}")
    if problems:
        shown = "".join(problems[:_MAX_PROBLEMS_SHOWN])
        raise ManifestError(f"{path} cannot be used; faulty rows: {len(problems)}{shown}")
    return sorted(cases, key=lambda case: str(case.path))


def require_files(manifest: Path, cases: Sequence[Case]) -> None:
    paths = (path for case in cases for path in (case.path, case.annotation) if path)
    if missing := [f"\n  {path}" for path in paths if not path.exists()]:
        raise ManifestError(
            f"{manifest} names files that do not exist ({len(missing)}). Correct their paths, "
            f"which are relative to the manifest:{''.join(missing[:_MAX_PROBLEMS_SHOWN])}"
        )


def _check_columns(path: Path, columns: list[str], labelled: bool) -> None:
    """Other columns are free, so a near miss such as `patient_id` would be ignored unnoticed."""
    for column in columns:
        for known in set(_COLUMNS).difference(columns):
            renamed = column.replace("_", "").replace(" ", "") in (f"{known}id", f"{known}path")
            if renamed or difflib.get_close_matches(column, [known], cutoff=0.85):
                raise ManifestError(
                    f"{path} has a column `{column}` but none named `{known}`. "
                    f"Rename it to `{known}`, or to something unlike that."
                )
    if labelled and "label" not in columns:
        raise ManifestError(f"{path} has no `label` column. Add one, with 0 or 1 in each row.")


def _case(row: Mapping[str, str], folder: Path, required: list[str]) -> Case:
    for name in required:
        if not row[name]:
            raise ValueError(f"`{name}` is empty; fill it in")
    mpp = parse_number(row["mpp"]) if row.get("mpp") else None
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise ValueError(f"mpp {row['mpp']!r} is not a µm/px from {MIN_MPP} to {MAX_MPP:g}")
    return Case(
        path=_located(row["path"], folder),
        patient=row.get("patient") or row["path"].replace("\\", "/"),
        label=_choice(row, "label", _LABELS),
        annotation=_located(row["annotation"], folder) if row.get("annotation") else None,
        split=_choice(row, "split", _SPLITS),
        mpp=mpp,
        complete=_choice(row, "complete", _FLAGS) is not False,
    )


def _located(cell: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / cell.replace("\\", "/")))


def _choice(row: Mapping[str, str], column: str, meanings: Mapping[str, T]) -> T | None:
    if not (cell := row.get(column)):
        return None
    # A spreadsheet may have turned 1 into 1.0 or 1,00.
    key = f"{number:.0f}" if (number := parse_number(cell)) in (0, 1) else cell.lower()
    if key not in meanings:
        raise ValueError(f"{column} {cell!r} is unknown; use one of: {', '.join(meanings)}")
    return meanings[key]

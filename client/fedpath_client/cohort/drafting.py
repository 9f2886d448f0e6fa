"""Writing manifests: a draft from a folder, and one with every patient's split and fold."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedpath.errors import ManifestError
from fedpath_client.cohort.case import Case, Split
from fedpath_client.cohort.columns import COLUMNS, LABELS, SPLITS
from fedpath_client.cohort.layouts import Draft, folder_of
from fedpath_client.cohort.manifest import Manifest
from fedpath_client.cohort.splits import assign_folds, assign_splits, deal
from fedpath_client.cohort.table import Row, write_table

_VALIDATION_SHARES: dict[Split, float] = {"train": 0.8, "val": 0.2}


def write_draft(draft: Draft, folder: Path, out: Path) -> list[str]:
    """Returns notes for the user."""
    notes, splits = list(draft.notes), {SPLITS.get(row.get("split", "")) for row in draft.rows}
    if "train" in splits and "val" not in splits:
        # Public archives have no validation split, and a run needs one to choose its best round.
        training = [row for row in draft.rows if SPLITS.get(row["split"]) == "train"]
        cases = [
            Case(Path(), row.get("patient") or row["path"], LABELS.get(row["label"]))
            for row in training
        ]
        dealt = deal(cases, {}, _VALIDATION_SHARES)
        for row, case in zip(training, cases, strict=True):
            row["split"] = dealt[case.patient]
        notes.append("A fifth of the training patients were moved to `val`.")
    if unlabelled := sum(not row.get("label") for row in draft.rows):
        notes.append(f"Fill in `label`, which is blank in {unlabelled} rows.")
    if not any(row.get("patient") for row in draft.rows):
        notes.append("Fill in `patient`, or one patient's images may fall in two splits.")
    _write(draft.rows, folder_of(folder), out, always=COLUMNS[:3])
    return notes


def write_splits(
    manifest: Manifest, known: Mapping[str, Split], folds: int | None, out: Path
) -> None:
    """Keeps every split and fold that is filled in. Test patients get no fold."""
    cases = {case.row: case for case in manifest.sound_cases()}
    splits = assign_splits(list(cases.values()), known)
    rows = [(cases[number], row) for number, row in manifest.table]
    for case, row in rows:
        row["split"] = splits[case.patient]
    if folds:
        rows = [(case, row) for case, row in rows if row["split"] != "test"]
        dealt = assign_folds([case for case, _ in rows], folds)
        for case, row in rows:
            row["fold"] = dealt[case.patient]
    table = [row for _, row in manifest.table]
    _write(table, folder_of(manifest.path), out, always=list(table[0]))


def _write(rows: Sequence[Row], folder: Path, out: Path, always: Sequence[str]) -> None:
    """`rows` have paths relative to `folder`; the file gets them relative to itself."""
    if out.exists():
        raise ManifestError(f"{out} exists, and is left as it is. Name another file with --out.")
    if out.suffix.lower() != ".csv":
        raise ManifestError(f"{out} would be a CSV file. Give it a name that ends in .csv.")
    used = dict.fromkeys(name for row in rows for name, cell in row.items() if cell)
    header = list(dict.fromkeys([*always, *used]))
    prefix = os.path.relpath(folder, out.parent.resolve())

    def cell(row: Row, name: str) -> str:
        value = row.get(name, "")
        moved = value and prefix != "." and name in ("path", "annotation")
        return str(Path(prefix, value)) if moved else value

    write_table(out, header, ([cell(row, name) for name in header] for row in rows))

"""Manifest rows from archives that come without a manifest.

CAMELYON16 and 17, PatchCamelyon's HDF5 files, Kaggle's `id,label` table, and class-named folders.
"""

import csv
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedpath.errors import ImageError, ManifestError
from fedpath.files import read_text
from fedpath.imaging import archive
from fedpath.mammography.tags import exam_by_name, is_mammogram, tags_of
from fedpath_client.cohort.columns import LABELS, SPLITS
from fedpath_client.cohort.scanning import Found, scan, stem_of
from fedpath_client.cohort.table import Row, Table, read_table, rows_of

_CAMELYON16 = re.compile(r"(normal|tumor|test)_\d{3}")
_CAMELYON17 = re.compile(r"(patient_\d{3})_node_\d")
_CAMELYON16_DUPLICATE = "test_049"
_CAMELYON16_PARTLY_OUTLINED = {
    "test_114",
    *(f"tumor_{n:03}" for n in (10, 15, 18, 20, 25, 29, 33, 34, 44, 46)),
    *(f"tumor_{n:03}" for n in (51, 54, 55, 56, 67, 79, 85, 92, 95, 110)),
}
_MAX_ARCHIVE_PATCHES = 50_000_000


@dataclass(frozen=True)
class Draft:
    """Rows whose paths are relative to the folder. What cannot be told is left blank."""

    layout: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)


def folder_of(source: Path) -> Path:
    return source.resolve() if source.is_dir() else source.parent.resolve()


def table_of(source: Path) -> Table:
    """A manifest; or a folder, an HDF5 file or a Kaggle table standing in for one."""
    if source.is_dir():
        rows = draft(source).rows
    elif source.suffix.lower() in archive.SUFFIXES:
        rows = _archive_rows(source, source.parent)
    else:
        table = read_table(source, "path", "id")
        if not table or "path" in table[0][1]:
            return table
        return _kaggle_table(source, table, scan(source.parent).images)
    return list(enumerate(rows, start=2))


def draft(folder: Path) -> Draft:
    found = scan(folder)
    packed = [file for file in found.archives if file.stem.lower().endswith("_x")]
    if packed:
        return Draft("PatchCamelyon", [r for file in packed for r in _archive_rows(file, folder)])
    if not found.images:
        raise ManifestError(f"{folder} holds no image. Check the path.")
    if labels := next((t for t in found.tables if t.name.lower() == "train_labels.csv"), None):
        table = _kaggle_table(labels, read_table(labels, "id"), found.images, folder)
        note = f"Images without a label are left out: {max(0, len(found.images) - len(table))}."
        return Draft("Kaggle", [row for _, row in table], [note])

    stems = [stem_of(image).lower() for image in found.images]
    result = _by_folders(folder, found)
    if is_mammogram(found.images[0]):
        return _mammograms(result, found.images, folder)
    if any(map(_CAMELYON16.fullmatch, stems)) and (known := _labels_in(found, "reference")):
        return _camelyon16(result, stems, known)
    if any(map(_CAMELYON17.fullmatch, stems)) and (known := _labels_in(found, "stage_labels")):
        return _camelyon17(result, stems, known)
    return result


def _relative(path: Path, folder: Path) -> str:
    return str(path).removeprefix(f"{folder}{os.sep}")


def _by_folders(folder: Path, found: Found) -> Draft:
    outlines = defaultdict(list)
    for file in found.outlines:
        outlines[file.stem.lower()].append(file)
    stem_counts = Counter(stem_of(image).lower() for image in found.images if found.outlines)

    rows = []
    paired: set[Path] = set()
    for image in found.images:
        path = _relative(image, folder)
        folders = Path(path.lower()).parts[-2::-1]
        row = {"path": path, "label": _first(folders, LABELS), "split": _first(folders, SPLITS)}
        if found.outlines:
            stem = stem_of(image).lower()
            # `a.geojson` and `a.svs.geojson` both belong to `a.svs`.
            named = {*outlines[stem], *outlines[image.stem.lower()], *outlines[image.name.lower()]}
            beside = [file for file in named if file.parent == image.parent]
            fitting = beside or (list(named) if stem_counts[stem] == 1 else [])
            row["annotation"] = _relative(fitting[0], folder) if len(fitting) == 1 else ""
            paired.update(fitting if len(fitting) == 1 else ())
        rows.append(row)
    unpaired = [_relative(file, folder) for file in found.outlines if file not in paired]
    note = f"Outline files that fit no one slide ({len(unpaired)}): {', '.join(unpaired[:10])}"
    return Draft("folders", rows, [note] if unpaired else [])


def _first(words: Iterable[str], known: Iterable[str]) -> str:
    return next((word for word in words if word in known), "")


def _labels_in(found: Found, name: str) -> dict[str, str]:
    """By slide. These tables come with and without a header, so the cells are read by content."""
    labels = {}
    for table in found.tables:
        if name in table.name.lower():
            try:
                for _, cells in rows_of(read_text(table, ManifestError, 16).lower(), ","):
                    sized = _first(cells[1:], ("itc", "micro", "macro"))
                    plain = _first(cells[1:], ("normal", "negative", "tumor"))
                    labels[Path(cells[0]).stem] = sized or plain
            except csv.Error as cause:
                raise ManifestError(f"{table} is not valid CSV ({cause}). Restore it.") from None
    return labels


def _mammograms(plain: Draft, images: Sequence[Path], folder: Path) -> Draft:
    rows = []
    for row, image in zip(plain.rows, images, strict=True):
        tags, named = tags_of(image), exam_by_name(Path(_relative(image, folder)))
        exam = tags.exam or named or row["path"]
        whose = {"patient": tags.patient or named or exam, "exam": exam}
        rows.append(row | whose | {"laterality": tags.laterality, "view": tags.view})
    note = "Check `patient` and `exam`, which come from the tags or, failing those, the names."
    return Draft("mammograms", rows, [note])


def _camelyon16(plain: Draft, stems: Sequence[str], labels: dict[str, str]) -> Draft:
    rows = [
        {
            **row,
            "label": labels.get(stem) or _first([kind[1]], LABELS),
            "patient": stem,
            "split": "test" if kind[1] == "test" else "train",
            "complete": "false" if stem in _CAMELYON16_PARTLY_OUTLINED else "",
        }
        for row, stem in zip(plain.rows, stems, strict=True)
        if (kind := _CAMELYON16.fullmatch(stem)) and stem != _CAMELYON16_DUPLICATE
    ]
    notes = [
        f"Masks, other images and the duplicate test_049 are left out: {len(stems) - len(rows)}.",
        "Compare the `complete` column with the partly outlined slides in your copy's README.",
    ]
    return Draft("CAMELYON16", rows, [*plain.notes, *notes])


def _camelyon17(plain: Draft, stems: Sequence[str], labels: dict[str, str]) -> Draft:
    rows = [
        {**row, "label": labels[stem], "patient": node[1]}
        for row, stem in zip(plain.rows, stems, strict=True)
        if (node := _CAMELYON17.fullmatch(stem)) and stem in labels
    ]
    note = f"Masks and slides without a stage label are left out: {len(stems) - len(rows)}."
    return Draft("CAMELYON17", rows, [*plain.notes, note])


def _kaggle_table(
    source: Path, table: Table, images: Sequence[Path], folder: Path | None = None
) -> Table:
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.stem].append(_relative(image, folder or source.parent))
    if not any(row["id"] in by_stem for _, row in table):
        raise ManifestError(
            f"{source} has no `path` column, and no image in or under its folder is named after "
            "an `id`. Add a `path` column."
        )
    for number, row in table:
        name = row.pop("id")
        paths = by_stem.get(name, [f"{name}.tif"])
        if len(paths) > 1:
            raise ManifestError(
                f"{source}, row {number}: {' and '.join(paths[:2])} both fit. Keep one."
            )
        row["path"] = paths[0]
    return table


def _archive_rows(file: Path, folder: Path) -> list[Row]:
    """Labels are in the `_y` file, and the slide that each patch came from in `_meta.csv`."""
    stem = file.stem[:-2]
    labels_file, meta = file.with_stem(f"{stem}_y"), file.with_name(f"{stem}_meta.csv")
    try:
        count = (getattr(archive.dataset(file, "x"), "shape", None) or (0,))[0]
        if count > _MAX_ARCHIVE_PATCHES:
            raise ManifestError(f"{file} holds over {_MAX_ARCHIVE_PATCHES:,} patches. Split it.")
        columns = {"path": [f"{_relative(file, folder)}#{index}" for index in range(count)]}
        columns["label"] = [""] * count
        if labels_file.exists():
            labels = np.asarray(archive.dataset(labels_file, "y")).ravel()
            columns["label"] = [str(label) for label in labels.tolist()]
    except ImageError as error:
        raise ManifestError(str(error), error.code) from None
    if meta.exists():
        columns["patient"] = [row["wsi"] for _, row in read_table(meta, "wsi")]
    if {len(values) for values in columns.values()} != {count}:
        raise ManifestError(
            f"{file} has {count} patches, but its _y or _meta file has another number."
        )
    split = _first(stem.lower().split("_"), SPLITS)
    cells = zip(*columns.values(), strict=True)
    return [{**dict(zip(columns, row, strict=True)), "split": split} for row in cells]

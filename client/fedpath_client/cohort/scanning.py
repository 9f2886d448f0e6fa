"""Finding the images and the outlines under a folder."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from openslide import OpenSlide

from fedpath.errors import ImageError
from fedpath.imaging import archive
from fedpath.imaging.readers.choice import reader_for
from fedpath.imaging.readers.scanner import ScannerReader, dicom_series
from fedpath.mammography.tags import head_of, is_document, is_mammogram, tags_of
from fedpath.outlines import reading
from fedpath.terminal import log

# A few that no reader opens are listed too, so that they are refused by name and not passed over.
IMAGE_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".avs"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp"),
    *(".isyntax", ".vsi", ".kfb"),
)
OWN_OUTPUTS = (
    ".overlay.png",
    ".heatmap.tif",
    ".detections.xml",
    ".detections.geojson",
    ".check.png",
    ".record.json",
    "predictions.json",
    "triage.json",
)


@dataclass(frozen=True)
class Found:
    images: list[Path] = field(default_factory=list)
    """A folder that holds one DICOM slide and nothing else stands for it."""
    outlines: list[Path] = field(default_factory=list)
    archives: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)


def scan(folder: Path) -> Found:
    found, seen = Found(), set()
    stray: list[Path] = []
    kinds = {
        IMAGE_SUFFIXES: found.images,
        reading.SUFFIXES: found.outlines,
        archive.SUFFIXES: found.archives,
        (".csv",): found.tables,
    }
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        here = Path(parent)
        if here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        names = sorted(n for n in names if not n.startswith(".") and not n.endswith(OWN_OUTPUTS))
        # A Hamamatsu VMS slide keeps its pixels in JPEG files named after it.
        parts = tuple(name[:-4] for name in names if name.lower().endswith(".vms"))
        dicoms = []
        for name in names:
            lower = name.lower()
            if lower.endswith(".jpg") and name.startswith(parts):
                continue
            for suffixes, paths in kinds.items():
                if lower.endswith(suffixes):
                    paths.append(here / name)
            # Archives name DICOM files by number or UID as often as with .dcm.
            if (
                lower.endswith((".dcm", ".dicom"))
                or "." not in name
                or lower.rpartition(".")[2].isdigit()
            ):
                dicoms.append(here / name)
        series = dicom_series(dicoms) if dicoms else []
        found.images.extend([here] if len(series) == 1 and here != folder else series)
        others = [file for file in dicoms if _is_other_image(file, bool(series))]
        if any(map(is_mammogram, others)):  # beside which a blank file is a copy that failed
            others = sorted({*others, *(file for file in dicoms if not any(head_of(file)))})
        found.images.extend(others)
        stray += others
    _leave_out(found, "DICOM objects that are no images", list(filter(is_document, stray)))
    tags = {file: tags_of(file) for file in stray}
    shown = {own for own in tags.values() if own.exam and not own.is_raw}
    twins = [
        file for file, own in tags.items() if own.is_raw and replace(own, is_raw=False) in shown
    ]
    _leave_out(found, "raw images beside their processed ones", twins)
    return found


def _leave_out(found: Found, kind: str, files: list[Path]) -> None:
    if unwanted := set(files):
        log.info("Leaving out %s: %d, such as %s", kind, len(files), files[0])
        found.images[:] = [image for image in found.images if image not in unwanted]


def _is_other_image(file: Path, beside_dicom_slide: bool) -> bool:
    """For a file without a telling suffix. A broken image is listed too, to be refused."""
    if is_mammogram(file):
        return True
    try:
        plain = reader_for(file) is not ScannerReader
    except ImageError:
        return True
    stray = file.suffix.lower() == ".dcm" and not beside_dicom_slide
    return plain or stray or OpenSlide.detect_format(file) not in (None, "dicom")


def _fail(error: OSError) -> None:
    raise error


def stem_of(path: Path) -> str:
    return path.name if path.is_dir() else path.stem.removesuffix(".ome")

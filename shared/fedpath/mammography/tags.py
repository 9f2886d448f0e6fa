"""What a mammogram's file says of itself: its DICOM tags or, failing those, its name."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fedpath.errors import ImageError
from fedpath.files import fingerprint

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

SIDES = {"l": "L", "left": "L", "r": "R", "right": "R"}
PNG = b"\x89PNG"

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_VIEW_CODES = {"399162004": "CC", "R-10242": "CC", "399368009": "MLO", "R-10226": "MLO"}
_DOWNWARDS = {"L": "CC", "R": "CC", "FL": "MLO", "FR": "MLO", "HL": "MLO", "HR": "MLO"}
"""The view, by the direction in the patient in which the image's columns run."""
_NAMED = re.compile(r"(?<![a-z])(l|r|left|right)[-_ ]?(cc|mlo)(?![a-z])", re.IGNORECASE)
_GREY_PNG_TYPES = (b"\x00", b"\x04")
_SMALLEST_PNG_PX = 256


@dataclass(frozen=True)
class Tags:
    """Each is empty if it is not stated."""

    patient: str = ""
    exam: str = ""
    laterality: str = ""
    view: str = ""
    is_raw: bool = False
    """The detector's own image, which units send beside the one for presentation."""


def head_of(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():  # a pipe would never answer
            with path.open("rb") as file:
                return file.read(132)
    return b""


def is_dicom(head: bytes) -> bool:
    return head[128:] == b"DICM"


def is_mammogram(path: Path) -> bool:
    """For a file that comes without a plan: a DICOM image that is no slide, or a large grey PNG."""
    if (head := head_of(path)).startswith(PNG):
        return head[25:26] in _GREY_PNG_TYPES and int.from_bytes(head[20:24]) >= _SMALLEST_PNG_PX
    return _stated(path) is not None


def is_document(path: Path) -> bool:
    """A DICOM object that is no image, such as a report or a DICOMDIR."""
    if is_dicom(head_of(path)) and _stated(path) is None:
        with suppress(ImageError), opened_dicom(path, pixels=False) as image:
            return _is_document(image)
    return False


def has_lost_its_tags(path: Path) -> bool:
    """A PNG never had any."""
    return path.suffix.lower() != ".png" and _stated(path) in (None, Tags())


def tags_of(path: Path) -> Tags:
    stated = _stated(path) or Tags()
    if not (named := _NAMED.search(path.stem)):
        return stated
    side = stated.laterality or SIDES[named[1].lower()]
    return replace(stated, laterality=side, view=stated.view or named[2].upper())


def exam_by_name(path: Path) -> str:
    """Files in one folder whose names differ only in side and view, as in `17_L-CC.png`."""
    return str(path.parent / _NAMED.sub("*", path.stem)) if _NAMED.search(path.stem) else ""


@contextmanager
def opened_dicom(path: Path, *, pixels: bool) -> Iterator["Dataset"]:
    """Values are parsed as they are used, so their faults surface inside this block."""
    from pydicom import dcmread  # slow to import

    warnings.filterwarnings("ignore", module="pydicom")  # its log has the same, with names
    try:
        yield dcmread(path, stop_before_pixels=not pixels)
    except ImageError:
        raise
    except Exception as cause:  # pydicom and the decoders raise many unrelated kinds
        raise ImageError(
            f"{path} cannot be read as DICOM ({cause!s:.200}). Copy or export it again."
        ) from None


def directions(image: "Dataset") -> list[str]:
    stated = image.get("PatientOrientation") or []
    return [word.upper() for word in ([stated] if isinstance(stated, str) else stated)]


def _stated(path: Path) -> Tags | None:
    return _dicom_tags(path, fingerprint(path)) if is_dicom(head_of(path)) else None


@lru_cache(1 << 16)
def _dicom_tags(path: Path, _fingerprint: str) -> Tags | None:
    try:
        with opened_dicom(path, pixels=False) as image:
            if _kind(image) == _WHOLE_SLIDE or _is_document(image):
                return None
            if "Rows" not in image:  # it ends early, and its last tag may be cut short
                return Tags()
            side = str(image.get("ImageLaterality") or image.get("Laterality") or "")
            patient, exam = (str(image.get(n) or "") for n in ("PatientID", "StudyInstanceUID"))
            is_raw = image.get("PresentationIntentType") == "FOR PROCESSING"
            return Tags(patient, exam, SIDES.get(side.lower(), ""), _view(image), is_raw)
    except ImageError:  # which reading its pixels will report
        return Tags()


def _kind(image: "Dataset") -> "UID | None":
    kind: UID | None = image.file_meta.get("MediaStorageSOPClassUID")
    return kind


def _is_document(image: "Dataset") -> bool:
    kind = _kind(image)
    return bool(
        kind and "Storage" in kind.name and "Image" not in kind.name and "Rows" not in image
    )


def _view(image: "Dataset") -> str:
    codes = (str(code.get("CodeValue")) for code in image.get("ViewCodeSequence") or ())
    last = (directions(image) or [""])[-1]
    return (
        re.sub(r"^[LR][-_ ]?(?=CC$|MLO$)", "", str(image.get("ViewPosition") or "").upper())
        or next((_VIEW_CODES[code] for code in codes if code in _VIEW_CODES), "")
        or (last if last in ("CC", "MLO") else _DOWNWARDS.get(last, ""))  # CBIS-DDSM puts it here
    )

"""A mammogram's pixels as they are meant to be seen: 16 bits, and dense tissue bright."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import imagecodecs
import numpy as np

from fedpath.arrays import Floats, Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.files import read_bytes
from fedpath.mammography.tags import PNG, directions, head_of, is_dicom, opened_dicom

if TYPE_CHECKING:
    from pydicom import Dataset

WHITE = 65535
MAX_SIDE_PX = 12_000
MAX_FILE_MB = 512
_PNG_BITS = 12
_BREAST_WORDS = ("BREAST", "MAMM", "BRUST", "SEIN")


@dataclass(frozen=True)
class Mammogram:
    pixels: Pixels
    """In the file's own rows and columns."""
    format: str
    inverted: bool = False
    """Whether the file has dense tissue dark."""
    upside_down: bool = False
    mm_per_px: float | None = None
    objection: str | None = None
    """Why a model must not judge it, though it can be shown."""


def read_mammogram(path: Path) -> Mammogram:
    if not path.exists():
        raise ImageError(f"{path} does not exist. Check the path.", Code.FILE_MISSING)
    if is_dicom(head := head_of(path)):
        with opened_dicom(path, pixels=False) as image:
            _check_dicom(path, image)
        with opened_dicom(path, pixels=True) as image:
            return _from_dicom(path, image)
    data = read_bytes(path, ImageError, MAX_FILE_MB) if head.startswith(PNG) or not head else b""
    if not data.startswith(PNG):
        raise _unsupported(path, "is neither DICOM nor PNG", "Export it as one of those")
    _check_size(path, int.from_bytes(data[16:20]), int.from_bytes(data[20:24]))
    return _from_png(path, data)


def _from_png(path: Path, data: bytes) -> Mammogram:
    try:
        stored = np.atleast_3d(imagecodecs.png_decode(data))
    except (RuntimeError, ValueError) as cause:
        raise ImageError(f"{path} is a damaged PNG ({cause}). Copy it again.") from None
    if stored.shape[2] > 2 and (stored[..., 1:3] != stored[..., :1]).any():
        raise _unsupported(path, "is a colour image", "Export the mammogram in grey")
    # A PNG does not say how many of its bits are used. The highest twelve in use are the same
    # whether or not an export stretched them to sixteen.
    grey = stored[..., 0]
    grey = grey >> max(0, int(grey.max()).bit_length() - _PNG_BITS)
    return Mammogram(_stretched(path, grey, _levels(grey).astype(float)), "PNG")


def _check_dicom(path: Path, image: "Dataset") -> None:
    if "Rows" not in image:
        raise _unsupported(path, "holds no image, or ends early", "Remove it, or copy it again")
    if int(image.get("NumberOfFrames") or 1) > 1:
        raise _unsupported(path, "has several frames", "Of tomosynthesis, export the 2D image")
    if not str(image.get("PhotometricInterpretation")).startswith("MONOCHROME"):
        raise _unsupported(path, "is a colour image", "Export the mammogram itself")
    if image.BitsAllocated not in (8, 16):
        raise _unsupported(path, f"has {image.BitsAllocated} bits a pixel", "Export it with 16")
    _check_size(path, image.Rows, image.Columns)


def _from_dicom(path: Path, image: "Dataset") -> Mammogram:
    from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

    if "PixelData" not in image:
        raise ImageError(f"{path} ends before its pixels do. Copy it again.", Code.IMAGE_DAMAGED)
    stored = _decoded(path, image)
    for table in image.get("VOILUTSequence") or ():
        table.LUTDescriptor[2] = 16  # or pydicom would wrap the indices of an 8-bit table
    if not image.get("VOILUTFunction"):
        image.VOILUTFunction = "LINEAR"
    levels = _levels(stored)
    values = apply_modality_lut(levels, image)
    values = values.round().astype(int) if image.get("VOILUTSequence") else values
    shown = apply_voi_lut(values, image).astype(float)
    inverted = (
        image.PhotometricInterpretation == "MONOCHROME1"
        or image.get("PresentationLUTShape") == "INVERSE"
    )
    shown = -shown if inverted else shown
    shown[levels == image.get("PixelPaddingValue")] = shown.min()
    spacing = np.atleast_1d(image.get("PixelSpacing") or image.get("ImagerPixelSpacing") or 0)
    return Mammogram(
        _stretched(path, stored, shown),
        f"DICOM, {image.file_meta.TransferSyntaxUID.name}",
        inverted,
        upside_down=(directions(image) or [""])[-1].startswith("H"),
        mm_per_px=float(spacing[0]) if 0.01 <= spacing[0] <= 1 else None,
        objection=_objection(image),
    )


def _decoded(path: Path, image: "Dataset") -> Pixels:
    """By imagecodecs: pylibjpeg-libjpeg, which pydicom would use for JPEG, is under the GPL."""
    from pydicom import uid
    from pydicom.encaps import generate_frames

    syntax = image.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return image.pixel_array
    frame = next(generate_frames(image.PixelData, number_of_frames=1))
    if syntax == uid.RLELossless:
        kind = np.dtype(f"<u{image.BitsAllocated // 8}")
        stored = np.frombuffer(imagecodecs.dicomrle_decode(frame, kind), kind)
    elif b"\xff\xd9" not in frame[-8:]:  # a decoder would fill the rest with grey
        raise ImageError(f"{path} ends before its pixels do. Copy it again.", Code.IMAGE_DAMAGED)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        stored = imagecodecs.jpeg2k_decode(frame, numthreads=4)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        stored = imagecodecs.jpegls_decode(frame)
    elif syntax in uid.JPEGTransferSyntaxes:
        stored = imagecodecs.jpeg_decode(frame)
    else:
        raise _unsupported(path, f"is compressed as {syntax.name}", "Export it uncompressed")
    spare = 16 - image.BitsStored  # bits above those may hold an overlay, or lack the sign
    kind = np.dtype(np.int16 if image.PixelRepresentation else np.uint16)
    return np.asarray((stored.astype(kind) << spare) >> spare).reshape(image.Rows, image.Columns)


def _objection(image: "Dataset") -> str | None:
    if image.get("PresentationIntentType") == "FOR PROCESSING":
        return "is the detector's raw image. Export the one that is for presentation."
    part = str(image.get("BodyPartExamined") or "").upper()
    if image.get("Modality") != "MG" and part and not any(w in part for w in _BREAST_WORDS):
        return f"shows the body part {part!r:.40}, and not a breast. Remove it."
    if (kind := image.get("Modality")) in ("CT", "MR", "US", "PT", "NM"):
        return f"is of the modality {kind}, and not a mammogram. Remove it."
    return None


def _levels(stored: Pixels) -> Pixels:
    return np.arange(int(stored.min()), int(stored.max()) + 1)


def _stretched(path: Path, stored: Pixels, shown: Floats) -> Pixels:
    """`shown` is the brightness of each of the image's levels, from its lowest."""
    if not np.ptp(shown) > 0:
        raise ImageError(f"{path} is blank. Check its window, or export it again.", Code.NO_TISSUE)
    table = ((shown - shown.min()) * (WHITE / np.ptp(shown))).round().astype(np.uint16)
    return np.asarray(table[(stored - stored.min()).view(f"u{stored.itemsize}")])


def _check_size(path: Path, *sides: int) -> None:
    if max(sides) > MAX_SIDE_PX:
        raise ImageError(
            f"{path} is over {MAX_SIDE_PX:,} px a side, too large for a mammogram. Reduce it.",
            Code.OVER_LIMIT,
        )


def _unsupported(path: Path, problem: str, fix: str) -> ImageError:
    return ImageError(f"{path} {problem}. {fix}.", Code.IMAGE_UNSUPPORTED)

"""Which reader serves a file. That depends on its content alone."""

from pathlib import Path

import openslide

from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.readers.aperio import AperioReader
from fedpath.imaging.readers.flat import FlatReader
from fedpath.imaging.readers.interface import Reader
from fedpath.imaging.readers.scanner import ScannerReader
from fedpath.imaging.readers.tiff import TiffReader, is_tiled_or_ome
from fedpath.mammography.tags import PNG, is_mammogram

_FLAT_SIGNATURES = (b"\xff\xd8\xff", PNG, b"BM", b"RIFF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def reader_for(path: Path) -> type[ScannerReader | TiffReader | FlatReader]:
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except IsADirectoryError:
        return ScannerReader
    except FileNotFoundError:
        raise ImageError(f"{path} does not exist. Check the path.", Code.FILE_MISSING) from None
    except OSError as cause:
        raise ImageError(f"{path} cannot be read: {cause.strerror}. Check its access.") from None
    # MIRAX's main file is a JPEG thumbnail, so OpenSlide is asked first. Its reader of plain
    # TIFFs is passed over, because it misses OME's pyramids and resolution, and newer codecs.
    if (vendor := openslide.OpenSlide.detect_format(path)) not in (None, "generic-tiff"):
        return AperioReader if vendor == "aperio" else ScannerReader
    if not vendor and not signature.startswith(PNG) and is_mammogram(path):
        raise ImageError(
            f"{path} is a DICOM image, but no slide. A mammogram needs a mammography model.",
            Code.IMAGE_UNSUPPORTED,
        )
    if signature.startswith(_TIFF_SIGNATURES):
        return TiffReader if is_tiled_or_ome(path) else FlatReader
    return FlatReader if signature.startswith(_FLAT_SIGNATURES) else ScannerReader


def open_reader(path: Path) -> Reader:
    return reader_for(path)(path)

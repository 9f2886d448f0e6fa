"""Decoding one tile or strip of a TIFF page."""

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from fedpath.arrays import Pixels
from fedpath.imaging.readers.interface import DamagedRegionError

_START = b"\xff\xd8"
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
"""Adobe's marker, with which a JPEG says what its TIFF page says."""


def is_colour_jpeg(layout: TiffPage) -> bool:
    return layout.compression == COMPRESSION.JPEG and layout.shaped[-1] == 3


def decode_segment(layout: TiffPage, data: bytes, index: int, tables: bytes | None) -> Pixels:
    """Height x width x samples. tifffile's own JPEG decoder makes up what a damaged tile lacks."""
    try:
        if not is_colour_jpeg(layout):
            decoded, *_ = layout.decode(data, index, jpegtables=tables)
            return np.asarray(decoded).squeeze(0)
        colours = _STORED_AS_RGB if layout.photometric == PHOTOMETRIC.RGB else b""
        # The page holds the tables that its tiles share, as a JPEG without an image.
        whole = b"".join([_START, colours, (tables or b"")[2:-2], data.removeprefix(_START)])
        tile: Pixels = simplejpeg.decode_jpeg(whole, strict=True)
    except (RuntimeError, ValueError, IndexError) as cause:
        raise DamagedRegionError(str(cause)) from None
    return tile

"""JPEG, PNG and other images without tiles. Their dpi describes paper, so it is never used."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.files import fingerprint
from fedpath.imaging.pixels import GLASS, MAX_FLAT_PIXELS, over_glass
from fedpath.imaging.readers.interface import Header

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_COLOUR_MODES = ("RGB", "RGBA", "P", "CMYK", "YCbCr")

Image.MAX_IMAGE_PIXELS = MAX_FLAT_PIXELS


@contextmanager
def open_flat(path: Path) -> Iterator[Image.Image]:
    """Only the header is read until the pixels are asked for."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_FLAT_PIXELS:
                raise Image.DecompressionBombError
            if image.mode not in _COLOUR_MODES:
                raise ImageError(
                    f"{path} is not a colour image (mode {image.mode}). Export it as RGB.",
                    Code.IMAGE_UNSUPPORTED,
                )
            yield image
    except FileNotFoundError:
        raise ImageError(f"{path} does not exist. Check the path.", Code.FILE_MISSING) from None
    except Image.DecompressionBombError:
        raise ImageError(
            f"{path} has over {MAX_FLAT_PIXELS:,} pixels and no tiles. Export it as a tiled TIFF.",
            Code.OVER_LIMIT,
        ) from None
    except (OSError, ValueError, SyntaxError) as cause:
        raise ImageError(
            f"{path} cannot be read as an image ({cause}). Copy or export it again."
        ) from None


def rgb_of(image: Image.Image) -> Pixels:
    return (
        np.asarray(image) if image.mode == "RGB" else over_glass(np.asarray(image.convert("RGBA")))
    )


@lru_cache(2)
def _decoded(path: Path, _fingerprint: str) -> Pixels:
    with open_flat(path) as image:
        return rgb_of(image)


class FlatReader:
    def __init__(self, path: Path) -> None:
        self._path, self._fingerprint = path, fingerprint(path)
        with open_flat(path) as image:
            profile = image.info.get("icc_profile")
            self.header = Header("flat", image.width, image.height, icc_profile=profile)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        part = _decoded(self._path, self._fingerprint)[y : y + height, x : x + width]
        window = np.full((height, width, 3), GLASS, np.uint8)
        window[: part.shape[0], : part.shape[1]] = part
        return window

    def close(self) -> None:
        """No file stays open."""

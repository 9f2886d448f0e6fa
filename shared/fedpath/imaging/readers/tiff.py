"""OME-TIFF and other tiled TIFFs, decoded tile by tile through tifffile."""

import logging
import math
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from defusedxml.ElementTree import fromstring
from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.files import fingerprint
from fedpath.imaging.pixels import GLASS, MAX_FLAT_PIXELS, over_glass, spans
from fedpath.imaging.readers.interface import Header
from fedpath.imaging.readers.segments import decode_segment, is_colour_jpeg

_MICROMETRES = {"µm": 1, "μm": 1, "um": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICROMETRES_BY_TIFF_UNIT = {2: 25400, 3: 1e4, 4: 1e3, 5: 1}
_JPEG_CODECS = (6, 7, 33003, 33005, 34712)
_LARGEST_LABEL_PX = 4096

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what it logs is raised here instead


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Exception as cause:  # a damaged directory makes tifffile raise almost any kind
        raise ImageError(
            f"{path} cannot be read as a TIFF ({cause}). Check that the copy is complete."
        ) from None


def is_tiled_or_ome(path: Path) -> bool:
    with _parsing(path), TiffFile(path) as tiff:
        return bool(tiff.pages.first.is_tiled or tiff.is_ome)


class TiffReader:
    def __init__(self, path: Path) -> None:
        self._path, self._fingerprint = path, fingerprint(path)
        with _parsing(path):
            self._tiff = TiffFile(path)
            # A TiffFile refers to itself, so it would hold its file until a full collection.
            weakref.finalize(self, self._tiff.close)
            try:
                self.header = self._parse()
            except BaseException:
                self.close()
                raise

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        page, _ = self._levels[level]
        tile_height, tile_width = _tile_shape(page)
        window = np.full((height, width, 3), GLASS, np.uint8)
        for row, window_rows, rows in spans(y, height, tile_height, page.imagelength):
            for column, window_columns, columns in spans(x, width, tile_width, page.imagewidth):
                index = row * math.ceil(page.imagewidth / tile_width) + column
                if (tile := self._tile(level, index)) is not None:
                    window[window_rows, window_columns] = tile[rows, columns]
        return window

    def jpeg_levels(self) -> dict[tuple[int, int], int]:
        """By their width and height."""
        return {
            (page.imagewidth, page.imagelength): level
            for level, (page, _) in enumerate(self._levels)
            if is_colour_jpeg(page)
        }

    def close(self) -> None:
        self._tiff.close()

    @cached(
        LRUCache(256 << 20, getsizeof=lambda tile: 4096 if tile is None else tile.nbytes),
        key=lambda self, level, index: (self._fingerprint, level, index),
        lock=threading.Lock(),
    )
    def _tile(self, level: int, index: int) -> Pixels | None:
        """None where the scanner stored nothing. Colours may lie in three planes or pages."""
        planes = []
        layout, pages = self._levels[level]
        for page in pages:
            per_plane = len(page.dataoffsets) // layout.shaped[0]
            for segment in range(index, len(page.dataoffsets), per_plane):
                if not (size := page.databytecounts[segment]):
                    return None
                data = os.pread(self._tiff.filehandle.fileno(), size, page.dataoffsets[segment])
                planes.append(decode_segment(layout, data, segment, page.jpegtables))
        tile: Pixels = planes[0] if len(planes) == 1 else np.dstack(planes)
        return over_glass(tile) if tile.shape[2] == 4 else tile

    def _parse(self) -> Header:
        images = sorted(enumerate(self._tiff.series), key=lambda entry: -entry[1].size)
        (number, image), others = images[0], [series for _, series in images[1:]]
        base = image.keyframe
        # tifffile takes a level for an image of its own unless each is a half to a quarter.
        reduced = [series for series in others if _is_reduction(series.keyframe, base)]
        for series in others:
            if series not in reduced and max(series.shape) > _LARGEST_LABEL_PX:
                raise self._unsupported("holds several scenes")
        levels = [level for series in (image, *reduced) for level in series.levels]
        levels.sort(key=lambda level: -level.size)
        self._levels = [(level.keyframe, self._pages(level)) for level in levels]
        return Header(
            "ome-tiff" if self._tiff.is_ome else "tiff",
            base.imagewidth,
            base.imagelength,
            downsamples=tuple(_downsample(level.keyframe, base) for level in levels),
            mpp=self._ome_mpp(number) if self._tiff.is_ome else _tagged_mpp(base),
            icc_profile=base.iccprofile,
        )

    def _pages(self, level: TiffPageSeries) -> list[TiffPage | TiffFrame]:
        layout, sizes = level.keyframe, dict(zip(level.axes, level.shape, strict=True))
        colours = sizes.pop("S", 1) * sizes.pop("C", 1)
        if math.prod(sizes.values()) != layout.imagewidth * layout.imagelength:
            raise self._unsupported(f"is a stack of images (axes {level.axes})")
        decodes_to_rgb = layout.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or (
            layout.photometric == PHOTOMETRIC.YCBCR and layout.compression in _JPEG_CODECS
        )
        has_alpha = colours == 4 and layout.photometric == PHOTOMETRIC.RGB
        if level.dtype != np.uint8 or not decodes_to_rgb or not (colours == 3 or has_alpha):
            raise self._unsupported(f"is not 8-bit RGB (it has {colours} x {level.dtype})")
        tile_height, tile_width = _tile_shape(layout)
        if tile_height * tile_width > MAX_FLAT_PIXELS // 8:
            raise self._unsupported("is stored in pieces too large to read one at a time")
        pages = [page for page in level.pages if page is not None and page.parent is self._tiff]
        if len(pages) != len(level.pages):
            raise self._unsupported("keeps part of its image in other files")
        tiles = math.ceil(layout.imagelength / tile_height) * math.ceil(
            layout.imagewidth / tile_width
        )
        for page in pages:
            ends = np.add(page.dataoffsets, page.databytecounts)
            if len(ends) != tiles * layout.shaped[0] or ends.max() > self._tiff.filehandle.size:
                raise ImageError(f"{self._path} is cut short. Copy it again.", Code.IMAGE_DAMAGED)
        return pages

    def _ome_mpp(self, image: int) -> tuple[float, float] | None:
        pixels = fromstring(self._tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")[image]
        try:
            across, down = (
                float(pixels.attrib[f"PhysicalSize{axis}"])
                * _MICROMETRES[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
                for axis in "XY"
            )
        except (KeyError, ValueError):
            return None
        return across, down

    def _unsupported(self, reason: str) -> ImageError:
        return ImageError(
            f"{self._path} {reason}. Export one brightfield image as a tiled 8-bit RGB TIFF.",
            Code.IMAGE_UNSUPPORTED,
        )


def _tile_shape(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _downsample(level: TiffPage, base: TiffPage) -> float:
    """Writers round a level's size, so a whole factor that fits within a pixel is the true one."""
    ratio = max(base.imagewidth, base.imagelength) / max(level.imagewidth, level.imagelength)
    return float(round(ratio)) if _fits(level, base, round(ratio), 1) else ratio


def _fits(level: TiffPage, base: TiffPage, factor: float, slack_px: float) -> bool:
    sides = (level.imagewidth, base.imagewidth), (level.imagelength, base.imagelength)
    return all(abs(small - large / factor) <= slack_px for small, large in sides)


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    same_shape = _fits(page, base, _downsample(page, base), 2)
    return page.is_tiled and page.is_reduced and page.imagewidth < base.imagewidth and same_shape


def _tagged_mpp(page: TiffPage) -> tuple[float, float] | None:
    across, down = page.resolution
    unit = _MICROMETRES_BY_TIFF_UNIT.get(page.resolutionunit)
    return (unit / across, unit / down) if unit and across and down else None

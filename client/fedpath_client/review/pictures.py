"""What the page shows of an image: its tiles, its heatmap, and a region of it."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile
from PIL import Image
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Pixels
from fedpath.errors import ImageError, StateError
from fedpath.files import fingerprint
from fedpath.imaging.geometry import polygons
from fedpath.imaging.patch import is_patch, read_pixels
from fedpath.imaging.pixels import resized
from fedpath.imaging.readers.interface import Header
from fedpath.imaging.slide import Slide
from fedpath.imaging.view import SlideView
from fedpath.mammography.reading import read_mammogram
from fedpath.mammography.tags import is_mammogram
from fedpath_client.cohort.case import Case

TILE_PX = 256
_CONTEXT = 1.6
"""A region's picture is this many times as wide as the region."""
_OUTLINE_RGB = (0, 150, 60)
_UNANALYSED_BGRA = (70, 60, 50, 255)
_OPENING = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """An image that can be zoomed into."""

    width: int
    height: int
    mpp: float | None
    window: Callable[[float, float, float, int, int], Pixels]
    """From its corner, the image's pixels for each of its own, and its width and height."""
    header: Header | None = None
    """Of a slide."""


def can_zoom(case: Case) -> bool:
    return is_mammogram(case.path) or not is_patch(case.path, None, case.mpp)


def open_picture(case: Case) -> Picture:
    with _OPENING:  # the page asks for many tiles at once, and a mammogram is decoded whole
        return _open_picture(case.path, case.mpp, fingerprint(case.path))


@lru_cache(8)
def _open_picture(path: Path, mpp: float | None, _fingerprint: str) -> Picture:
    if not is_mammogram(path):
        slide = Slide(path, mpp)
        return Picture(slide.width, slide.height, slide.mpp, partial(_window, slide), slide.header)
    image = read_mammogram(path)
    grey = Image.fromarray((image.pixels >> 8).astype(np.uint8))
    mpp = image.mm_per_px and 1000 * image.mm_per_px
    return Picture(grey.width, grey.height, mpp, partial(_grey_window, grey))


def coarsest_step(slide: Picture) -> int:
    """Each step halves the resolution, until the slide fits one tile."""
    return max(0, math.ceil(math.log2(max(slide.width, slide.height) / TILE_PX)))


def tile_jpeg(slide: Picture, step: int, column: int, row: int) -> bytes:
    zoom = 2 ** min(step, coarsest_step(slide))
    left, top = column * TILE_PX * zoom, row * TILE_PX * zoom
    if left >= slide.width or top >= slide.height:
        raise ImageError("The image has no such tile.")
    width, height = (
        min(TILE_PX, math.ceil(rest / zoom)) for rest in (slide.width - left, slide.height - top)
    )
    return _jpeg(slide.window(left, top, zoom, width, height))


def region_jpeg(case: Case, region: BaseGeometry) -> bytes:
    if not can_zoom(case):
        return _jpeg(resized(read_pixels(case.path)[0], TILE_PX, TILE_PX))
    slide, (left, top, right, bottom) = open_picture(case), region.bounds
    zoom = max(1, _CONTEXT * max(right - left, bottom - top) / TILE_PX)
    corner = np.array([left + right, top + bottom]) / 2 - TILE_PX * zoom / 2
    picture = slide.window(corner[0], corner[1], zoom, TILE_PX, TILE_PX)
    rings = [(np.asarray(part.exterior.coords) - corner) / zoom for part in polygons(region)]
    cv2.polylines(picture, [ring.round().astype(np.int32) for ring in rings], True, _OUTLINE_RGB, 2)
    return _jpeg(picture)


def heat_png(heatmap_file: Path) -> bytes:
    """A pixel for each cell: yellow as far as tumour is likely, and grey where not analysed."""
    try:
        chances, unanalysed = (tifffile.imread(heatmap_file, series=index) for index in (0, 1))
    except (OSError, ValueError, IndexError) as cause:
        raise StateError(
            f"{heatmap_file} cannot be read ({cause}). Delete it, and run `client predict` again."
        ) from None
    picture = np.empty((*chances.shape, 4), np.uint8)
    picture[..., :3] = (0, 225, 255)
    picture[..., 3] = np.nan_to_num(chances) * 255
    picture[unanalysed > 0] = _UNANALYSED_BGRA
    return cv2.imencode(".png", picture)[1].tobytes()


def _window(slide: Slide, left: float, top: float, zoom: float, width: int, height: int) -> Pixels:
    """A view may take a level that is only nearly as coarse as was asked."""
    view = SlideView(slide, slide.mpp * zoom, skip_damage=True)
    box = (left, top, width * zoom, height * zoom)
    return resized(view.read(*(round(length / view.scale) for length in box)), width, height)


def _grey_window(
    image: Image.Image, left: float, top: float, zoom: float, width: int, height: int
) -> Pixels:
    part = image.crop((left, top, left + width * zoom, top + height * zoom))
    return np.dstack([resized(np.asarray(part), width, height)] * 3)


def _jpeg(pixels: Pixels) -> bytes:
    encoded: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=90)
    return encoded

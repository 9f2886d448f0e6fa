"""Telling tissue from glass on a low-resolution overview."""

from dataclasses import dataclass

import cv2
import numpy as np

from fedpath.arrays import Mask, Pixels
from fedpath.errors import ImageError
from fedpath.imaging.cache import TileCache
from fedpath.imaging.slide import Slide
from fedpath.imaging.view import SlideView

OVERVIEW_MPP = 8.0
# Fixed and generous: a threshold fitted to each slide, such as Otsu's, drops pale tumour.
_MIN_CHROMA = 12
_GREY_TISSUE = (30, 190)


@dataclass(frozen=True)
class Tissue:
    overview: Pixels
    mask: Mask
    scale: float
    """Level-0 pixels per pixel of the overview and the mask."""


def find_tissue(slide: Slide, cache: TileCache | None = None) -> Tissue:
    view = SlideView(slide, max(OVERVIEW_MPP, slide.mpp), cache=cache)
    overview = view.read(0, 0, view.width, view.height)
    mask = tissue_mask(overview)
    if not mask.any():
        raise ImageError(f"{slide.path} shows no tissue. Check the scan.")
    return Tissue(overview, mask, view.scale)


def tissue_mask(overview: Pixels) -> Mask:
    """What is stained, or is darker than glass without being a scanner's black border."""
    red, green, blue = cv2.split(cv2.blur(overview, (3, 3)))
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    found = (chroma >= _MIN_CHROMA) | (
        (brightest > _GREY_TISSUE[0]) & (brightest < _GREY_TISSUE[1])
    )
    closed = cv2.morphologyEx(found.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    return np.asarray(closed, dtype=bool)

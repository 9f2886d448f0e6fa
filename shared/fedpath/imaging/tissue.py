"""Telling tissue from glass and pen marks, on a low-resolution overview."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fedpath.appearance import Stain, stain_of
from fedpath.arrays import Mask, Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.cache import TileCache
from fedpath.imaging.geometry import rasterise
from fedpath.imaging.slide import Slide
from fedpath.imaging.view import SlideView

OVERVIEW_MPP = 8.0
# Fixed and generous: a threshold fitted to each slide, such as Otsu's, drops pale tumour.
_MIN_CHROMA = 12
_GREY_TISSUE = (110, 190)
_GAP_GREY = 150
_BLACK = 50
_PEN_GREEN_OVER_RED = 25
_WIDEST_STROKE_UM = 1500
_MIN_BRIGHT_SHARE = 0.01


@dataclass(frozen=True)
class Tissue:
    overview: Pixels
    """For pictures. It covers the same area as the masks, perhaps more finely."""
    mask: Mask
    inked: Mask
    """Pen strokes that cross tissue, which therefore cannot be judged there."""
    scale: float
    """Level-0 pixels per pixel of the masks."""
    stain: Stain
    gaps: tuple[ImageError, ...] = ()
    """Damage met on the way. The mask takes those areas for tissue, as they may be."""


def find_tissue(
    slide: Slide, cache: TileCache | None = None, mpp: float = OVERVIEW_MPP, picture_px: int = 0
) -> Tissue:
    """`picture_px` asks for an overview of about that size where the masks are smaller."""
    view = SlideView(slide, max(mpp, slide.mpp), cache=cache, skip_damage=True)
    overview = view.read(0, 0, view.width, view.height)
    if (cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY) > 100).mean() < _MIN_BRIGHT_SHARE:
        raise ImageError(
            f"{slide.path} is dark all over, as fluorescence is. Use brightfield H&E slides.",
            Code.IMAGE_UNSUPPORTED,
        )
    mask, strokes = tissue_and_ink(overview)
    if view.gaps:
        mask |= rasterise(view.gap_area(), view.scale, mask.shape)
    if not mask.any():
        raise ImageError(f"{slide.path} shows no tissue. Check the scan.", Code.NO_TISSUE)
    stain, inked = stain_of(overview[mask]), strokes
    if strokes.any():
        width = math.ceil(_WIDEST_STROKE_UM / (view.scale * slide.mpp)) | 1
        bridged = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((width, width)))
        inked = strokes & (bridged > 0)
    pictured = view
    if (zoom := picture_px / max(mask.shape)) > 1:
        pictured = SlideView(slide, max(view.scale / zoom, 1) * slide.mpp, skip_damage=True)
        height, width = (round(side * view.scale / pictured.scale) for side in mask.shape)
        overview = pictured.read(0, 0, width, height)
    if pictured.gaps:
        overview[rasterise(pictured.gap_area(), pictured.scale, overview.shape[:2])] = _GAP_GREY
    return Tissue(overview, mask, inked, view.scale, stain, tuple(view.gaps.values()))


def tissue_and_ink(overview: Pixels) -> tuple[Mask, Mask]:
    """Tissue is what is stained or grey, less ink.

    Both stains absorb green more than red, and blue and green ink do not. Red ink looks like blood,
    and is kept.
    """
    red, green, blue = cv2.split(cv2.blur(overview, (3, 3)))
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    grey = (brightest > _GREY_TISSUE[0]) & (brightest < _GREY_TISSUE[1])
    colourless = chroma < _MIN_CHROMA
    black = (brightest < _BLACK) | (colourless & (brightest <= _GREY_TISSUE[0]))
    ink = (black | (cv2.subtract(green, red) > _PEN_GREEN_OVER_RED)).view(np.uint8)
    # Opening spares specks, such as pigment; dilating takes in a stroke's faint edge.
    square = np.ones((5, 5), np.uint8)
    strokes = cv2.dilate(cv2.morphologyEx(ink, cv2.MORPH_OPEN, square), square)
    found = cv2.morphologyEx((~colourless | grey).view(np.uint8), cv2.MORPH_CLOSE, square)
    return np.asarray(found > strokes), np.asarray(strokes > 0)

"""From a mammogram to what a model sees: the breast alone, pointing right, with CLAHE."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fedpath.arrays import Floats, Mask, Pixels, Points
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.pixels import resized
from fedpath.mammography.reading import WHITE, Mammogram
from fedpath.plan.mammography import WholeImageClahe

_MASK_PX = 512
_NARROWEST_PX = 25
"""Of the mask. Lettering, clips and a film's edges are narrower, and a breast is wider."""
_MARGIN_PX = 8
_ABOVE_AIR = 0.1
"""Tissue begins this share of the way from the air to Otsu's threshold."""
_SMALLEST_SHARE = 0.02
_WHITE_AIR_SHARE = 0.12
"""More than a film's clear edges take up."""


@dataclass(frozen=True)
class Breast:
    pixels: Pixels
    placement: Floats
    """The 3 x 3 matrix from x, y in the file to x, y here. A pixel's corner is at whole numbers."""
    original_shape: tuple[int, int]
    original: Pixels | None = None
    """Unless it came from a cache."""

    def placed(self, points: Points) -> Points:
        return np.asarray(points @ self.placement[:2, :2].T + self.placement[:2, 2])

    def in_original(self, points: Points) -> Points:
        return np.asarray((points - self.placement[:2, 2]) / np.diag(self.placement)[:2])


def breast_mask(path: Path, image: Mammogram) -> Mask:
    """At a reduced size, with a margin for the faint skin line."""
    if image.objection:
        raise ImageError(f"{path} {image.objection}", Code.NOT_A_MAMMOGRAM)
    height, width = (max(1, s * _MASK_PX // max(image.pixels.shape)) for s in image.pixels.shape)
    small = (resized(image.pixels, width, height) >> 8).astype(np.uint8)
    otsu, _ = cv2.threshold(small, 0, 1, cv2.THRESH_OTSU)
    air = np.percentile(small, 5)
    if (small > 245).mean() > max(_WHITE_AIR_SHARE, 3 * (small < 32).mean()):
        raise ImageError(
            f"{path} has a white background, so its dense tissue is dark. Export it as DICOM "
            "with its true PhotometricInterpretation, or invert it.",
            Code.NOT_A_MAMMOGRAM,
        )
    bright = (small > air + _ABOVE_AIR * max(otsu - air, 0)).view(np.uint8)
    solid = cv2.morphologyEx(bright, cv2.MORPH_OPEN, _disc(_NARROWEST_PX))
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = max(contours, key=cv2.contourArea, default=None)
    if largest is None or cv2.contourArea(largest) < _SMALLEST_SHARE * small.size:
        raise ImageError(f"No breast was found in {path}. Look at it.", Code.NO_TISSUE)
    core = cv2.drawContours(np.zeros_like(solid), [largest], 0, 1, cv2.FILLED)
    _, parts = cv2.connectedComponents(bright)
    own = np.isin(parts, np.unique(parts[(core > 0) & (bright > 0)]))
    markers = cv2.dilate((bright & ~own).astype(np.uint8), _disc(3))
    near = cv2.dilate(core, _disc(2 * _MARGIN_PX + 1))
    return np.asarray((core > 0) | ((near > 0) & (markers == 0)))


def points_left(mask: Mask) -> bool:
    """The chest wall is the taller end of a breast."""
    heights = np.trim_zeros(mask.sum(axis=0))
    end = max(1, len(heights) // 5)
    return bool(heights[-end:].sum() > heights[:end].sum())


def fitted_breast(
    path: Path, image: Mammogram, size: tuple[int, int], clahe: WholeImageClahe | None
) -> Breast:
    """Its proportions are kept. The chest wall lies along the left edge."""
    mask, (rows, columns) = breast_mask(path, image), image.pixels.shape
    x, y, across, down = cv2.boundingRect(mask.view(np.uint8))
    left, right = (round(at * columns / mask.shape[1]) for at in (x, x + across))
    top, bottom = (round(at * rows / mask.shape[0]) for at in (y, y + down))
    zoom = min(size[0] / (bottom - top), size[1] / (right - left))
    height, width = (max(1, round(side * zoom)) for side in (bottom - top, right - left))
    inside = resized(mask[y : y + down, x : x + across].view(np.uint8) * 255, width, height) > 127
    crop: Any = resized(image.pixels[top:bottom, left:right], width, height)
    # By the breast's own range, which a marker's white must not widen.
    low, high, *_ = cv2.minMaxLoc(crop, inside.view(np.uint8))
    gain = WHITE / max(high - low, 1)
    crop = cv2.addWeighted(crop, gain, crop, 0, -low * gain) * inside
    if clahe:
        equaliser = cv2.createCLAHE(clahe.clip_limit, (clahe.grid,) * 2)
        crop = equaliser.apply(crop) * (crop > 0)

    step_x, step_y = -1 if points_left(mask) else 1, -1 if image.upside_down else 1
    start = (size[0] - height) // 2
    pixels = np.zeros(size, np.uint16)
    pixels[start : start + height, :width] = crop[::step_y, ::step_x]
    zoom_x, zoom_y = step_x * width / (right - left), step_y * height / (bottom - top)
    origin_x, origin_y = left if step_x > 0 else right, top if step_y > 0 else bottom
    placement = [[zoom_x, 0, -zoom_x * origin_x], [0, zoom_y, start - zoom_y * origin_y], [0, 0, 1]]
    return Breast(pixels, np.array(placement), (rows, columns), image.pixels)


def over_original(values: Floats, breast: Breast, cell_px: int) -> Floats:
    """A map that covers the model's input, on a grid of that many of the file's pixels."""
    rows, columns = (-(-side // cell_px) for side in breast.original_shape)
    down, across = np.divide(values.shape, breast.pixels.shape)
    from_cells = np.array([[cell_px, 0, cell_px / 2], [0, cell_px, cell_px / 2], [0, 0, 1]])
    to_map = np.array([[across, 0, -0.5], [0, down, -0.5]]) @ breast.placement @ from_cells
    on_breast = resized((breast.pixels > 0).astype(np.uint8) * 255, *values.shape[::-1]) > 0
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(values * on_breast, to_map, (columns, rows), flags=flags))


def _disc(side: int) -> Pixels:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))

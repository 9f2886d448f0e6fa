"""Drawing imitation H&E lymph nodes. They exercise the pipeline, and are not real tissue."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from fedpath.arrays import Floats, Pixels
from fedpath.imaging.geometry import rasterise

SIDE_PX = 640
MPP = 2.0


@dataclass(frozen=True)
class Stain:
    """Optical densities in red, green and blue."""

    haematoxylin: tuple[float, float, float]
    eosin: tuple[float, float, float]


@dataclass(frozen=True)
class _Cells:
    spacing_px: float
    radius_px: tuple[float, float]
    darkness: tuple[float, float]
    cytoplasm: float


_LYMPHOCYTES = _Cells(5.0, (1.2, 1.8), (0.9, 1.3), 0.35)
_TUMOUR = _Cells(11.0, (3.2, 5.2), (0.6, 1.0), 0.6)
# The look-alikes: a germinal centre has large nuclei too, and histiocytes as much cytoplasm.
_GERMINAL_CENTRE = _Cells(8.0, (2.2, 3.4), (0.5, 0.9), 0.3)
_HISTIOCYTES = _Cells(11.0, (1.6, 2.6), (0.6, 1.0), 0.6)
# Invented: tumour's nuclei in clear cytoplasm, which a model trained on sentinel nodes never saw.
_CLEAR_CELLS = _Cells(11.0, (3.6, 5.6), (0.7, 1.1), 0.1)
_LOOK_ALIKES = {
    "sentinel": (_GERMINAL_CENTRE, _HISTIOCYTES),
    "axillary": (_CLEAR_CELLS, _HISTIOCYTES),
}


def draw_node(
    rng: np.random.Generator, stain: Stain, positive: bool, procedure: str
) -> tuple[Pixels, list[shapely.Polygon]]:
    """A slide's pixels, and its metastases."""
    centre = np.full(2, SIDE_PX / 2)
    node = _blob(rng, centre, 0.42 * SIDE_PX, roughness=0.05)
    angles = rng.uniform(0, 2 * np.pi) + np.arange(4) * np.pi / 2
    places = centre + 0.225 * SIDE_PX * np.column_stack([np.cos(angles), np.sin(angles)])
    lesions = [
        _blob(rng, place, rng.uniform(66, 88), roughness=0.08)
        for place in places[: rng.integers(1, 3) if positive else 0]
    ]
    regions = [(node, _LYMPHOCYTES)]
    for place in places[len(lesions) :]:
        kind = _LOOK_ALIKES[procedure][int(rng.random() >= 0.5)]
        regions.append((_blob(rng, place, rng.uniform(45, 85), roughness=0.1), kind))
    regions += [(lesion, _TUMOUR) for lesion in lesions]

    amounts = np.zeros((SIDE_PX, SIDE_PX, 2), np.float32)
    for outline, cells in regions:
        inside = rasterise(outline, 1, (SIDE_PX, SIDE_PX))
        amounts[inside] = _texture(rng, cells, outline)[inside]
    stains = np.array([stain.haematoxylin, stain.eosin]) * rng.uniform(0.9, 1.1, (2, 1))
    light = 244 * np.exp(-cv2.GaussianBlur(amounts, (0, 0), 0.7) @ stains)
    return (light + rng.normal(0, 2, (SIDE_PX, SIDE_PX, 1))).clip(0, 255).astype(np.uint8), lesions


def _blob(
    rng: np.random.Generator, centre: Floats, radius: float, roughness: float
) -> shapely.Polygon:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    waves = sum(np.sin(k * angles + rng.uniform(0, 2 * np.pi)) * 2 / k for k in (2, 3, 5))
    reach = radius * (1 + roughness * np.asarray(waves))
    return shapely.Polygon(centre + (reach * [np.cos(angles), np.sin(angles)]).T)


def _texture(rng: np.random.Generator, cells: _Cells, outline: shapely.Polygon) -> Floats:
    """The amounts of haematoxylin and eosin, over at least the outline's bounding box."""
    left, top, right, bottom = outline.bounds
    grid = np.mgrid[left : right : cells.spacing_px, top : bottom : cells.spacing_px]
    centres = grid.reshape(2, -1).T
    centres += rng.normal(0, cells.spacing_px / 4, centres.shape)
    nuclei = np.full((SIDE_PX, SIDE_PX), 0.08, np.float32)
    radii = rng.uniform(*cells.radius_px, len(centres))
    shades = rng.uniform(*cells.darkness, len(centres))
    # OpenCV takes these in sixteenths of a pixel when `shift` is 4.
    circles = (np.column_stack([centres, radii]) * 16).astype(int).tolist()
    for (x, y, radius), shade in zip(circles, shades.tolist(), strict=True):
        cv2.circle(nuclei, (x, y), radius, shade, cv2.FILLED, shift=4)
    mottle = cv2.resize(rng.uniform(0.7, 1.3, (80, 80)).astype(np.float32), nuclei.shape)
    return np.dstack([nuclei, cells.cytoplasm * mottle])

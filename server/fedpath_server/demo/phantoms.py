"""Drawing mammograms. They have a breast's outline and a mass, and nothing else of the real."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from fedpath.arrays import Floats
from fedpath.mammography.agreement import Box

SHAPE = (880, 640)
MM_PER_PX = 0.28

Mass = Literal["benign", "malignant"]


@dataclass(frozen=True)
class Anatomy:
    """What a breast's two views share."""

    size: float
    density: float
    mass: Mass | None
    radius_px: float
    depth: float
    """Of the mass, from the chest wall to the nipple."""


def draw_view(anatomy: Anatomy, view: str, rng: np.random.Generator) -> tuple[Floats, Box | None]:
    """From 0 to 1, pointing right, with the box around its mass."""
    height, width = SHAPE
    y, x = np.ogrid[:height, :width]
    reach, half = anatomy.size * width * 0.8, anatomy.size * height * 0.46
    middle = height * rng.uniform(0.48, 0.52)
    sag = 0.2 * (x - reach / 2) if view == "MLO" else 0
    inside = (1 - (x / reach) ** 2 - ((y - middle - sag) / half) ** 2).astype(np.float32).clip(0)
    glands = _clouds(rng, 48) + 0.7 * _clouds(rng, 16) + 0.4 * _clouds(rng, 5)
    image = inside**0.2 * (0.3 + anatomy.density * inside * (0.16 + 0.045 * glands))
    if view == "MLO":
        muscle = 1 - x / (0.3 * reach) - (y - middle + half) / half
        image += 0.14 * (8 * muscle).clip(0, 1) * (inside > 0)
    if anatomy.mass is None:
        return image, None
    centre = np.array([anatomy.depth * reach, middle + rng.uniform(-0.45, 0.45) * half])
    image += _mass(anatomy, centre, rng) * (inside > 0)
    left, top, right, bottom = np.r_[
        centre - anatomy.radius_px, centre + anatomy.radius_px
    ].tolist()
    return image, (left, top, right, bottom)


def _mass(anatomy: Anatomy, centre: Floats, rng: np.random.Generator) -> Floats:
    """A benign one is smooth and faint. A malignant one is dense and ragged, with spicules."""
    layer, radius = np.zeros(SHAPE, np.float32), anatomy.radius_px
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    if anatomy.mass == "benign":
        cv2.fillPoly(layer, [(centre + radius * rays * (0.9, 0.7)).astype(np.int32)], 0.1)
        return np.asarray(cv2.GaussianBlur(layer, (0, 0), 4))
    for ray in rays[rng.random(len(rays)) < 0.45]:
        ends = np.array([centre, centre + ray * radius * rng.uniform(1, 1.5)])
        cv2.polylines(layer, [ends.astype(np.int32)], False, 0.22, 2)
    edge = centre + radius * rays * rng.uniform(0.55, 0.9, (len(rays), 1))
    cv2.fillPoly(layer, [edge.astype(np.int32)], rng.uniform(0.26, 0.36))
    return np.asarray(cv2.GaussianBlur(layer, (0, 0), 1.2))


def _clouds(rng: np.random.Generator, grain_px: int) -> Floats:
    coarse = rng.standard_normal((SHAPE[0] // grain_px, SHAPE[1] // grain_px), np.float32)
    return np.asarray(cv2.resize(coarse, SHAPE[::-1], interpolation=cv2.INTER_CUBIC))

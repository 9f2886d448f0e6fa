"""Random changes of geometry, stain and colour."""

from typing import Any

import albumentations
import cv2
import numpy as np

from fedpath.arrays import Floats, Pixels
from fedpath.plan.training import Augmentation

# Ruifrok and Johnston's optical densities of haematoxylin, eosin and DAB, a column for each.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]).T
_STAINS /= np.linalg.norm(_STAINS, axis=0)
_UNMIXING = np.linalg.inv(_STAINS)
_LOG_LIGHT = np.log(np.arange(1, 257) / 256).astype(np.float32)
_SHIFT_PER_GAIN = 0.25


def restained(tile: Pixels, gains: Floats, shifts: Floats) -> Pixels:
    """With each stain's density multiplied by its gain, and then shifted."""
    mixing = np.column_stack([_STAINS * gains @ _UNMIXING, -_STAINS @ shifts])
    light = cv2.exp(cv2.transform(cv2.LUT(tile, _LOG_LIGHT), mixing))
    return np.asarray(cv2.convertScaleAbs(light, alpha=256, beta=-1))


class _StainJitter(albumentations.ImageOnlyTransform):  # type: ignore[misc]
    def __init__(self, strength: float, p: float) -> None:
        super().__init__(p=p)
        self.strength = strength

    def get_params(self) -> dict[str, Floats]:
        gains, shifts = self.random_generator.uniform(-self.strength, self.strength, (2, 3))
        return {"gains": 1 + gains, "shifts": shifts * _SHIFT_PER_GAIN}

    def apply(self, img: Pixels, gains: Floats, shifts: Floats, **_: Any) -> Pixels:
        return restained(img, gains, shifts)


def augmenter(settings: Augmentation) -> albumentations.Compose:
    steps = []
    if settings.flips:
        steps.append(albumentations.D4(p=1))
    if settings.scale:
        scale, mirror = (1 - settings.scale, 1 + settings.scale), cv2.BORDER_REFLECT_101
        steps.append(albumentations.Affine(scale, keep_ratio=True, border_mode=mirror, p=1))
    if settings.stain:
        steps.append(_StainJitter(settings.stain, p=1))
    colour = settings.model_dump(include={"brightness", "contrast", "saturation", "hue"})
    if any(colour.values()):
        steps.append(albumentations.ColorJitter(**colour, p=0.8))
    if settings.noise:
        steps.append(albumentations.GaussNoise(std_range=(0, settings.noise), p=0.5))
    if settings.blur_sigma_px:
        sigma = (settings.blur_sigma_px / 10, settings.blur_sigma_px)
        steps.append(albumentations.GaussianBlur(sigma_limit=sigma, p=0.5))
    return albumentations.Compose(steps)

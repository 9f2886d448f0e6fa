"""Random changes of geometry, stain and colour.

Where albumentations' own transform is several times slower than OpenCV need be, it is replaced.
"""

from functools import lru_cache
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
_TURNS = {
    "e": (False, None),
    "r90": (True, 0),
    "r180": (False, -1),
    "r270": (True, 1),
    "v": (False, 0),
    "hvt": (True, -1),
    "h": (False, 1),
    "t": (True, None),
}
"""Whether to transpose, and then OpenCV's code of the flip."""
_NOISE_FIELDS = 1 << 20
_NOISE_DEVIATION = 32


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


class _Turn(albumentations.D4):  # type: ignore[misc]
    def apply(self, img: Pixels, group_element: str, **_: Any) -> Pixels:
        transposed, flip = _TURNS[group_element]
        turned = cv2.transpose(img) if transposed else img
        return np.asarray(turned if flip is None else cv2.flip(turned, flip))


class _Zoom(albumentations.ImageOnlyTransform):  # type: ignore[misc]
    """About the centre. What shrinking lays bare is filled with the tile's mirror image."""

    def __init__(self, strength: float, p: float) -> None:
        super().__init__(p=p)
        self.strength = strength

    def get_params(self) -> dict[str, float]:
        return {"scale": 1 + self.py_random.uniform(-self.strength, self.strength)}

    def apply(self, img: Pixels, scale: float, **_: Any) -> Pixels:
        height, width = img.shape[:2]
        down, across = (round(side * (1 / scale - 1) / 2) for side in (height, width))
        if scale < 1:
            seen = cv2.copyMakeBorder(img, down, down, across, across, cv2.BORDER_REFLECT_101)
        else:
            seen = img[-down : height + down, -across : width + across]
        return np.asarray(cv2.resize(seen, (width, height)))


class _ColourJitter(albumentations.ColorJitter):  # type: ignore[misc]
    def __init__(
        self, brightness: float, contrast: float, saturation: float, hue: float, p: float
    ) -> None:
        super().__init__(brightness, contrast, saturation, hue, p)
        self.transforms[3] = hue_turned


def hue_turned(tile: Pixels, turns: float) -> Pixels:
    """A rotation about the axis of greys, which spares the way to HSV and back."""
    if not turns:
        return tile
    rotation, _ = cv2.Rodrigues(np.full(3, 2 * np.pi * turns / np.sqrt(3)))
    return np.asarray(cv2.transform(tile, rotation))


class _Noise(albumentations.ImageOnlyTransform):  # type: ignore[misc]
    """Gaussian, taken from a random place in one long run of random numbers."""

    def __init__(self, strength: float, p: float) -> None:
        super().__init__(p=p)
        self.strength = strength

    def get_params(self) -> dict[str, float]:
        deviation = self.py_random.uniform(0, 255 * self.strength)
        return {"deviation": deviation, "start": self.py_random.randrange(_NOISE_FIELDS)}

    def apply(self, img: Pixels, deviation: float, start: int, **_: Any) -> Pixels:
        field = _normal_bytes(img.size)[start : start + img.size].reshape(img.shape)
        gain = deviation / _NOISE_DEVIATION
        return np.asarray(cv2.addWeighted(img, 1, field, gain, -128 * gain))


@lru_cache(2)
def _normal_bytes(size: int) -> Pixels:
    values = np.random.default_rng(0).normal(128, _NOISE_DEVIATION, _NOISE_FIELDS + size)
    return np.asarray(values.round().clip(0, 255), np.uint8)


def augmenter(settings: Augmentation) -> albumentations.Compose:
    steps = []
    if settings.flips:
        steps.append(_Turn(p=1))
    if settings.scale:
        steps.append(_Zoom(settings.scale, p=1))
    if settings.stain:
        steps.append(_StainJitter(settings.stain, p=1))
    colour = settings.model_dump(include={"brightness", "contrast", "saturation", "hue"})
    if any(colour.values()):
        steps.append(_ColourJitter(**colour, p=0.8))
    if settings.noise:
        steps.append(_Noise(settings.noise, p=0.5))
    if settings.blur_sigma_px:
        sigma = (settings.blur_sigma_px / 10, settings.blur_sigma_px)
        steps.append(albumentations.GaussianBlur(sigma_limit=sigma, p=0.5))
    return albumentations.Compose(steps)

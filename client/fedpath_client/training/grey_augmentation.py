"""Random changes to mammograms, which have 16 bits and a channel for each view."""

from typing import Any

import albumentations
import cv2
import numpy as np

from fedpath.arrays import Pixels
from fedpath.mammography.reading import WHITE
from fedpath.plan.training import Augmentation


class _Changes(albumentations.ImageOnlyTransform):  # type: ignore[misc]
    """Each view changes by itself. The air, and so a missing view, stays black."""

    def __init__(self, settings: Augmentation, p: float) -> None:
        super().__init__(p=p)
        self.settings = settings

    def apply(self, img: Pixels, **_: Any) -> Pixels:
        return np.dstack([self._view(np.asarray(view)) for view in cv2.split(img)])

    def _view(self, view: Pixels) -> Pixels:
        settings, rng, (height, width) = self.settings, self.random_generator, view.shape
        # About the chest wall, which stays on the left.
        zoom, shift = rng.uniform(-settings.scale, settings.scale, 2) + np.array([1, 0])
        down = -zoom if settings.flips and rng.random() < 0.5 else zoom
        moves = np.array([[zoom, 0, 0], [0, down, (height - 1) * (1 - down + shift) / 2]])
        changed: Any = cv2.warpAffine(view, moves, (width, height)).astype(np.float32) / WHITE
        inside = changed > 0
        if settings.contrast:
            changed = cv2.pow(changed, 1 + rng.uniform(-settings.contrast, settings.contrast))
        if sigma := max(0, rng.uniform(-1, 1) * settings.blur_sigma_px):
            changed = cv2.GaussianBlur(changed, (0, 0), sigma)
        if settings.noise:
            changed += settings.noise * rng.standard_normal(view.shape, np.float32)
        return np.asarray((changed.clip(0, 1) * WHITE).astype(np.uint16) * inside)


def grey_augmenter(settings: Augmentation) -> albumentations.Compose:
    return albumentations.Compose([_Changes(settings, p=1)])

"""Patches of mammograms, on and off the readers' boxes, for End2End's first stage."""

from dataclasses import dataclass

import numpy as np
import shapely

from fedpath.arrays import Floats, Pixels, Points
from fedpath.imaging.geometry import points_within
from fedpath.models.mammography.end2end import PATCH_CLASSES
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.columns import FINDINGS
from fedpath_client.cohort.readers import boxed_area
from fedpath_client.modalities.mammograms import Mammograms

_PUBLISHED_PX, _PUBLISHED_HEIGHT = 224, 1152
_SMALLEST_PX = 64


@dataclass(frozen=True)
class LesionPatches(Mammograms):
    """A box on a positive image is malignant, and one on a negative image benign."""

    def offers(self, case: Case, tumour: bool) -> bool:
        return super().offers(case, tumour) and not (tumour and boxed_area(case).is_empty)

    def locate(
        self, case: Case, normal: int, tumour: int, rng: np.random.Generator
    ) -> tuple[Points, Points]:
        boxed, breast = boxed_area(case), self.breast(self.views[case])
        if case.positive:
            return np.zeros((0, 2)), points_within(boxed, tumour, rng)
        tissue = np.argwhere(breast.pixels[::4, ::4])[:, ::-1] * 4
        points = breast.in_original(rng.choice(tissue, normal).astype(float))
        if benign := 0 if boxed.is_empty else rng.binomial(normal, 0.5):
            points[:benign] = points_within(boxed, benign, rng)
        return points, np.zeros((0, 2))

    def read_tile(self, case: Case, x: float = 0, y: float = 0) -> Pixels:
        breast = self.breast(self.views[case])
        side = max(_SMALLEST_PX, _PUBLISHED_PX * self.recipe.size_px[0] // _PUBLISHED_HEIGHT)
        furthest = np.subtract(breast.pixels.shape[::-1], side).clip(0)
        left, top = (breast.placed(np.array([x, y])) - side / 2).clip(0, furthest).astype(int)
        return breast.pixels[top : top + side, left : left + side, None].copy()

    def targets(self, case: Case, x: float, y: float) -> Floats:
        """Background; a benign mass or calcification; a malignant one. Both, if it is not said."""
        possible, first = np.zeros(PATCH_CLASSES, np.float32), 3 if case.positive else 1
        kind = FINDINGS.get(case.subgroups.get("finding", "").lower())
        if case.positive or shapely.intersects_xy(boxed_area(case), x, y):
            possible[[first, first + 1] if kind is None else first + kind] = 1
        else:
            possible[0] = 1
        return possible

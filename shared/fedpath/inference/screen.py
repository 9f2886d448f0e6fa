"""Leaving out tissue that is not fit to judge: by a tissue model if the recipe has one, else blur.

A slide is screened on a fixed grid, so training and heatmaps leave out the same tissue.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from fedpath.arrays import Mask, Pixels, Points
from fedpath.imaging.cache import TileCache
from fedpath.imaging.pixels import equalised
from fedpath.imaging.slide import Slide
from fedpath.imaging.view import SlideView
from fedpath.inference.scorer import Scorer
from fedpath.logits import logit_of
from fedpath.plan.recipe import Recipe

MIN_SHARPNESS = 0.25
_FOCUS_MPP, _FOCUS_TILE_PX = 1.0, 128
_BATCH = 32


@dataclass(frozen=True)
class Screen:
    recipe: Recipe
    accepts: Callable[[Pixels], Mask]
    """For a batch of tiles."""

    def of(self, slide: Slide, cache: TileCache | None = None) -> Callable[[Points], Mask]:
        """Whether each point lies in an accepted square. Damage is left for its reader to meet."""
        recipe, side = self.recipe, self.recipe.tile_px
        view = SlideView(slide, recipe.mpp, None, recipe.colour_profile, cache, skip_damage=True)
        across = view.width // side + 2
        accepted: dict[int, bool] = {}

        def judge(squares: list[int]) -> Mask:
            corners = np.column_stack(np.divmod(squares, across))[:, ::-1] * side
            tiles = [
                equalised(view.read(x, y, side, side), recipe.clahe) for x, y in corners.tolist()
            ]
            verdicts = self.accepts(np.stack(tiles))
            if view.gaps:  # they read as glass, and rejecting that would hide the damage
                boxes = shapely.box(*(np.hstack([corners, corners + side]) * view.scale).T)
                verdicts |= shapely.intersects(view.gap_area(), boxes)
            return verdicts

        def usable(points: Points) -> Mask:
            columns, rows = (points // (view.scale * side)).astype(np.int64).clip(0).T
            places = rows * across + np.minimum(columns, across - 1)
            squares, square_of_point = np.unique(places, return_inverse=True)
            new = [square for square in squares.tolist() if square not in accepted]
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                accepted.update(zip(batch, judge(batch).tolist(), strict=True))
            return np.array([accepted[square] for square in squares.tolist()], bool)[
                square_of_point
            ]

        return usable


def screen_for(recipe: Recipe, tissue_model: Scorer | None) -> Screen:
    if tissue_model:
        threshold = logit_of(tissue_model.spec.thresholds.probability)
        return Screen(
            tissue_model.spec.tiling, lambda tiles: tissue_model.tiles(tiles) >= threshold
        )
    focus = Recipe(
        modality="patch", mpp=max(_FOCUS_MPP, recipe.mpp), tile_px=_FOCUS_TILE_PX, stride_px=1
    )
    return Screen(focus, lambda tiles: np.array([sharpness(t) >= MIN_SHARPNESS for t in tiles]))


def sharpness(tile: Pixels) -> float:
    """Fine detail over coarse. As a ratio it does not fall on pale tissue; a flat tile gives 1."""
    grey = cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY).astype(np.float32)
    shrunk = cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    fine, coarse = (
        np.std(cv2.GaussianBlur(image, (0, 0), 0.8) - cv2.GaussianBlur(image, (0, 0), 1.6))
        for image in (grey, shrunk)
    )
    return float((fine + 0.05) / (coarse + 0.05))

"""Whole slides with outlines: samples are tiles, and a finding comes from a heatmap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Pixels, Points
from fedpath.codes import Code
from fedpath.errors import CaseError, ImageError
from fedpath.files import fingerprint
from fedpath.imaging.cache import TileCache
from fedpath.imaging.geometry import points_within, rasterise
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import OVERVIEW_MPP, Tissue, find_tissue
from fedpath.imaging.view import SlideView
from fedpath.inference.cells import Heatmap
from fedpath.inference.detections import find_detections
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.heatmap_cache import HeatmapCache
from fedpath.inference.scorer import Scorer
from fedpath.inference.screen import Screen
from fedpath.plan.recipe import Recipe
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.evaluation.heatmaps import heatmap_outcome
from fedpath_client.modalities.interface import Finding, Stained

MAX_OPEN_SLIDES = 128
_ENOUGH_DRAWS = 20
"""If this many points are all screened out, that is the slide and not chance."""
_TUMOUR_MARGIN_CELLS = 3
"""Outlines are not exact, so normal samples keep this many 8 µm cells away from them."""


@lru_cache(MAX_OPEN_SLIDES)
def _open_slide(path: Path, mpp: float | None, _fingerprint: str) -> Slide:
    return Slide(path, mpp)


@dataclass(frozen=True)
class Slides(Stained):
    recipe: Recipe
    cache: TileCache | None = None
    screen: Screen | None = None
    """Samples are drawn only where it accepts the tissue."""
    slide_labels: bool = False
    heatmaps: HeatmapCache | None = None

    def __reduce__(self) -> tuple[type["Slides"], tuple[Recipe, TileCache | None]]:
        """Loader processes only read tiles, and a screen may hold a network on the GPU."""
        return Slides, (self.recipe, self.cache)

    def offers(self, case: Case, tumour: bool) -> bool:
        if not tumour:
            return case.fully_outlined
        return case.label != "negative" if case.annotation else self.slide_labels and case.positive

    def locate(
        self, case: Case, normal: int, tumour: int, rng: np.random.Generator
    ) -> tuple[Points, Points]:
        with Slide(case.path, case.mpp) as slide:
            outlined = case.read_tumour(slide.header)
            tissue = find_tissue(slide, self.cache)
            if tissue.gaps:
                raise tissue.gaps[0]
            avoided = outlined.union(case.doubted) if case.doubted else outlined
            points = [_unmarked_points(tissue, avoided, normal, rng)]
            if outlined.is_empty:
                points.append(_unmarked_points(tissue, outlined, tumour, rng))
            else:
                points.append(points_within(outlined, tumour, rng))
            if self.screen:
                usable = self.screen.of(slide, self.cache)
                points = [some[usable(some)] for some in points]
        if normal + tumour >= _ENOUGH_DRAWS and not any(map(len, points)):
            raise ImageError(
                f"{case.path} has no tissue fit to sample. Scan it again.", Code.POOR_TISSUE
            )
        return points[0], points[1]

    def read_tile(self, case: Case, x: float, y: float) -> Pixels:
        slide = _open_slide(case.path, case.mpp, fingerprint(case.path))
        view = SlideView(
            slide, self.recipe.mpp, self.recipe.clahe, self.recipe.colour_profile, self.cache
        )
        side = self.recipe.tile_px
        left, top = (int(centre / view.scale) - side // 2 for centre in (x, y))
        return view.read(left, top, side, side)

    def clear_of_tumour(self, case: Case, area: BaseGeometry) -> BaseGeometry:
        with Slide(case.path, case.mpp) as slide:
            tumour = shapely.union_all([case.read_tumour(slide.header), case.doubted])
        return area.difference(tumour.buffer(_TUMOUR_MARGIN_CELLS * OVERVIEW_MPP / slide.mpp))

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        for case in cases:
            try:
                yield self._examine(case, scorer)
            except CaseError as error:
                set_aside.add(case, error)

    def _examine(self, case: Case, scorer: Scorer) -> Finding:
        with Slide(case.path, case.mpp) as slide:
            tumour = case.read_tumour(slide.header)

            def make() -> Heatmap:
                return make_heatmap(slide, find_tissue(slide, self.cache), scorer)

            heatmap = self.heatmaps.fetch(slide, scorer, make) if self.heatmaps else make()
        if heatmap.doubt:
            raise heatmap.doubt
        thresholds = scorer.spec.thresholds
        detections = find_detections(heatmap, thresholds)
        false_regions = [
            detection.outline
            for detection in detections
            if case.fully_outlined and not detection.outline.intersects(tumour)
        ]
        outcome = heatmap_outcome(case, tumour, heatmap, detections, thresholds)
        return Finding(case, outcome, heatmap.tiles, false_regions)


def _unmarked_points(
    tissue: Tissue, tumour: BaseGeometry, count: int, rng: np.random.Generator
) -> Points:
    outlined = rasterise(tumour, tissue.scale, tissue.mask.shape).view(np.uint8)
    near = cv2.dilate(outlined, np.ones((2 * _TUMOUR_MARGIN_CELLS + 1,) * 2, np.uint8))
    cells = np.flatnonzero(tissue.mask & (near == 0))
    rows, columns = np.divmod(rng.choice(cells, count if len(cells) else 0), tissue.mask.shape[1])
    corners = np.column_stack([columns, rows])
    return np.asarray(rng.uniform(corners, corners + 1) * tissue.scale)

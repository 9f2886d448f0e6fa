"""A slide as a recipe sees it. Training, evaluation and prediction all read through this."""

import math
import threading

import numpy as np
import shapely
from cachetools import LRUCache
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.cache import BLOCK_PX, TileCache
from fedpath.imaging.pixels import GLASS, equalised, in_srgb, resized, spans
from fedpath.imaging.slide import MPP_TOLERANCE, Slide
from fedpath.plan.recipe import Clahe, ColourProfile

MAX_ENLARGEMENT = 1.5
_MAX_READ_PX = 2048
_RECENT_BLOCKS = 256


class SlideView:
    """An endless image at a chosen resolution, with glass all around the slide.

    Resampling and CLAHE work on grids anchored to the slide, so a pixel has one value whichever
    window it is read in. With `skip_damage`, a block that cannot be decoded reads as glass, and
    is noted in `gaps`. Several threads may read at once.
    """

    def __init__(
        self,
        slide: Slide,
        mpp: float,
        clahe: Clahe | None = None,
        colour_profile: ColourProfile = "ignore",
        cache: TileCache | None = None,
        *,
        skip_damage: bool = False,
    ) -> None:
        wanted = mpp / slide.mpp
        if wanted * MAX_ENLARGEMENT < 1:
            raise ImageError(
                f"{slide.path} has {slide.mpp:g} µm/px, too coarse for a model that needs "
                f"{mpp:g}. Scan it finer, or correct the manifest's `mpp` column.",
                Code.BAD_RESOLUTION,
            )
        fine_enough = np.flatnonzero(
            np.array(slide.header.downsamples) <= wanted * (1 + MPP_TOLERANCE)
        )
        self._level = int(fine_enough.max(initial=0))
        downsample = slide.header.downsamples[self._level]
        ratio = wanted / downsample
        self._ratio = 1.0 if abs(ratio - 1) <= MPP_TOLERANCE else ratio
        self._block_px = min(BLOCK_PX, int(_MAX_READ_PX / self._ratio))
        self._clahe = clahe
        self._profile = slide.header.icc_profile if colour_profile == "srgb" else None
        self._cache, self._skip_damage = cache, skip_damage
        self._recent: LRUCache[object, Pixels] = LRUCache(_RECENT_BLOCKS)
        self._lock = threading.Lock()
        self.gaps: dict[tuple[int, int], ImageError] = {}
        self.slide = slide
        self.scale = downsample * self._ratio
        """Level-0 pixels per pixel of this view."""
        self.width = math.ceil(slide.width / self.scale)
        self.height = math.ceil(slide.height / self.scale)

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        if self._clahe is None:
            return self._assemble(x, y, width, height)
        # A pixel depends on the CLAHE cells whose centres surround it.
        cell = self._clahe.cell_px
        left, top = ((start - cell // 2) // cell * cell for start in (x, y))
        right, bottom = (math.ceil(end / cell + 0.5) * cell for end in (x + width, y + height))
        whole = equalised(self._assemble(left, top, right - left, bottom - top), self._clahe)
        return whole[y - top : y - top + height, x - left : x - left + width]

    def gap_area(self) -> BaseGeometry:
        side = self._block_px * self.scale
        rows, columns = np.array(list(self.gaps)).reshape(-1, 2).T * side
        return shapely.union_all(shapely.box(columns, rows, columns + side, rows + side))

    def _assemble(self, x: int, y: int, width: int, height: int) -> Pixels:
        window = np.full((height, width, 3), GLASS, np.uint8)
        for row, window_rows, block_rows in spans(y, height, self._block_px, self.height):
            for column, window_columns, block_columns in spans(
                x, width, self._block_px, self.width
            ):
                block = self._block(row, column)
                window[window_rows, window_columns] = block[block_rows, block_columns]
        return window

    def _block(self, row: int, column: int) -> Pixels:
        """`cachedmethod` would tie the view to itself, and hold its file until a collection."""
        with self._lock:
            block = self._recent.get((row, column))
        if block is None:
            block = self._new_block(row, column)
            with self._lock:
                self._recent[row, column] = block
        return block

    def _new_block(self, row: int, column: int) -> Pixels:
        side = self._block_px

        def decode() -> Pixels:
            left, top, right, bottom = (
                round(edge * side * self._ratio) for edge in (column, row, column + 1, row + 1)
            )
            source = self.slide.read(self._level, left, top, right - left, bottom - top)
            return in_srgb(resized(source, side, side), self._profile, self.slide.path)

        key = f"{self.slide.fingerprint}|{self.scale!r}|{bool(self._profile)}|{row}|{column}"
        try:
            return self._cache.fetch(key, side, decode) if self._cache else decode()
        except ImageError as error:
            if not (self._skip_damage and error.code == Code.IMAGE_DAMAGED):
                raise
            self.gaps[row, column] = error.with_traceback(None)
            return np.full((side, side, 3), GLASS, np.uint8)

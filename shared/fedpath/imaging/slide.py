"""A whole-slide file, read through OpenSlide."""

from pathlib import Path
from typing import Self

import numpy as np
import openslide

from fedpath.arrays import Pixels
from fedpath.errors import ImageError
from fedpath.files import fingerprint
from fedpath.imaging.pixels import over_glass

MIN_MPP, MAX_MPP = 0.1, 20.0
MAX_SIDE_MM = 200
MPP_TOLERANCE = 0.02
"""Resolutions this close count as the same."""

# One for all handles, which would otherwise keep 32 MB each.
_DECODED_TILES = openslide.OpenSlideCache(64 << 20)


def is_slide(path: Path) -> bool:
    return openslide.OpenSlide.detect_format(path) is not None


class Slide:
    """`mpp`, when given, overrides the resolution that the file states."""

    def __init__(self, path: Path, mpp: float | None = None) -> None:
        self.path = path
        self._handle = _open(path)
        self.width, self.height = self._handle.dimensions
        self.downsamples = self._handle.level_downsamples
        self.mpp = mpp or self._stated_mpp()
        if max(self.width, self.height) * self.mpp > MAX_SIDE_MM * 1000:
            raise ImageError(
                f"{path} would be over {MAX_SIDE_MM} mm long at {self.mpp:g} µm/px. "
                "Give its true resolution in the manifest's `mpp` column."
            )
        self.fingerprint = fingerprint(path)
        # Where the scanned area starts, which is QuPath's origin.
        self.bounds_origin = (
            self._number("openslide.bounds-x") or 0.0,
            self._number("openslide.bounds-y") or 0.0,
        )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """RGB; all four figures are in that level's pixels."""
        scale = self.downsamples[level]
        try:
            region = self._handle.read_region(
                (round(x * scale), round(y * scale)), level, (width, height)
            )
        except openslide.OpenSlideError as cause:
            # After one error an OpenSlide handle fails every read.
            self._handle = _open(self.path)
            raise ImageError(
                f"{self.path} is damaged near x={x * scale:.0f}, y={y * scale:.0f} ({cause}). "
                "Export or scan it again."
            ) from None
        return over_glass(np.asarray(region))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()

    def _number(self, *keys: str) -> float | None:
        for key in keys:
            try:
                return float(self._handle.properties[key].replace(",", "."))
            except (KeyError, ValueError):
                continue
        return None

    def _stated_mpp(self) -> float:
        across = self._number("aperio.MPP", "openslide.mpp-x")
        down = self._number("aperio.MPP", "openslide.mpp-y") or across
        if across is None or down is None:
            problem = "states no resolution"
        elif not MIN_MPP <= across <= MAX_MPP:
            problem = f"states an impossible resolution, {across:g} µm/px"
        elif abs(down / across - 1) > MPP_TOLERANCE:
            problem = f"states pixels that are not square, {across:g} by {down:g} µm"
        else:
            return (across + down) / 2
        raise ImageError(f"{self.path} {problem}. Give its µm/px in the manifest's `mpp` column.")


def _open(path: Path) -> openslide.OpenSlide:
    if not path.is_file():
        raise ImageError(f"{path} does not exist. Check the path.")
    try:
        handle = openslide.OpenSlide(path)
    except openslide.OpenSlideError as cause:
        raise ImageError(
            f"{path} is not a slide that OpenSlide reads ({cause}). Check that the copy is "
            "complete and readable, or convert it to a tiled TIFF."
        ) from None
    handle.set_cache(_DECODED_TILES)
    return handle

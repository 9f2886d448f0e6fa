"""A whole slide of any format, with a resolution that can be trusted."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.files import fingerprint
from fedpath.imaging.readers.choice import open_reader
from fedpath.imaging.readers.interface import DamagedRegionError, Header

MIN_MPP, MAX_MPP = 0.1, 20.0
MAX_SIDE_MM = 200
MPP_TOLERANCE = 0.02
"""Resolutions this close count as the same."""


class Slide:
    """`mpp`, when given, overrides the resolution that the file states."""

    def __init__(self, path: Path, mpp: float | None = None) -> None:
        self.path = path
        self._reader = open_reader(path)
        self.header = self._reader.header
        self.width, self.height = self.header.width, self.header.height
        try:
            self.mpp = _resolution(path, self.header, mpp)
        except ImageError:
            self._reader.close()
            raise
        self.fingerprint = fingerprint(path)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """RGB; all four figures are in that level's pixels."""
        try:
            return self._reader.read(level, x, y, width, height)
        except DamagedRegionError as cause:
            scale = self.header.downsamples[level]
            raise ImageError(
                f"{self.path} is damaged near x={x * scale:.0f}, y={y * scale:.0f} ({cause}). "
                "Export or scan it again.",
                Code.IMAGE_DAMAGED,
            ) from None

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def where_unstated(path: Path, mpp: float | None) -> float | None:
    """`mpp`, unless the file states a usable resolution of its own."""
    if mpp is not None:
        with suppress(ImageError), Slide(path):
            return None
    return mpp


def _resolution(path: Path, header: Header, given: float | None) -> float:
    stated = (given, given) if given else header.mpp
    if stated is None:
        problem = "states no resolution"
    elif not MIN_MPP <= stated[0] <= MAX_MPP:
        problem = f"states an impossible resolution, {stated[0]:g} µm/px"
    elif not abs(stated[1] / stated[0] - 1) <= MPP_TOLERANCE:
        problem = f"states pixels that are not square, {stated[0]:g} by {stated[1]:g} µm"
    elif max(header.width, header.height) * stated[0] > MAX_SIDE_MM * 1000:
        problem = f"would be over {MAX_SIDE_MM} mm long at {stated[0]:g} µm/px"
    else:
        return sum(stated) / 2
    raise ImageError(
        f"{path} {problem}. Give its µm/px in the manifest's `mpp` column, or with --mpp.",
        Code.BAD_RESOLUTION,
    )

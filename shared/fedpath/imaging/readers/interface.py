"""What a format has to provide."""

from dataclasses import dataclass
from typing import Protocol

from fedpath.arrays import Pixels


@dataclass(frozen=True)
class Header:
    format: str
    width: int
    height: int
    downsamples: tuple[float, ...] = (1.0,)
    mpp: tuple[float, float] | None = None
    """Across and down, as the file states them."""
    bounds_origin: tuple[float, float] = (0, 0)
    """Where the scanned area starts, which is QuPath's origin."""
    icc_profile: bytes | None = None


class DamagedRegionError(Exception):
    """Part of the file cannot be decoded. The reader can still read the rest."""


class Reader(Protocol):
    """Several threads may read at once."""

    header: Header

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """RGB, with glass where nothing was scanned. All four figures are in the level's pixels."""

    def close(self) -> None: ...

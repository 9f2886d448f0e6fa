"""A heatmap. Reading one needs no PyTorch."""

from dataclasses import dataclass

import numpy as np

from fedpath.appearance import SlideAppearance, Stain
from fedpath.arrays import Floats, Mask
from fedpath.errors import ImageError


@dataclass(frozen=True)
class Heatmap:
    """Cell (row, column) is the square whose corner is (column, row) x `cell_px` at level 0.

    It holds the logit of the tile centred on it, or minus infinity where nothing was scored.
    """

    logits: Floats
    cell_px: float
    mpp: float
    """Of level 0."""
    unanalysed: Mask
    """Cells of tissue that were inked, screened out, or could not be read."""
    doubt: ImageError | None = None
    """Why finding nothing here would not make the slide negative."""
    stain: Stain | None = None

    @property
    def appearance(self) -> SlideAppearance | None:
        return SlideAppearance(self.mpp, self.stain) if self.stain else None

    @property
    def cell_mm(self) -> float:
        return self.cell_px * self.mpp / 1000

    @property
    def tiles(self) -> int:
        return int(np.isfinite(self.logits).sum())

"""Scoring a whole slide a region at a time, so that only the heatmap grows with its size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from fedpath.arrays import Floats, Mask, Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.geometry import rasterise
from fedpath.imaging.pixels import equalised
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import Tissue
from fedpath.imaging.view import SlideView
from fedpath.inference.scorer import Scorer
from fedpath.inference.screen import Screen, screen_for
from fedpath.terminal import progress

_REGION_PX = 1024
_CELLS_SCREENED_AT_ONCE = 1_000_000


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

    @property
    def tiles(self) -> int:
        return int(np.isfinite(self.logits).sum())


def make_heatmap(slide: Slide, tissue: Tissue, scorer: Scorer) -> Heatmap:
    recipe = scorer.spec.recipe
    # A model trained on loose patches saw CLAHE of each patch alone, and must see that here.
    tile_clahe = recipe.clahe if recipe.modality == "patch" else None
    slide_clahe = None if tile_clahe else recipe.clahe
    view = SlideView(slide, recipe.mpp, slide_clahe, recipe.colour_profile, skip_damage=True)
    stride, side = recipe.stride_px, recipe.tile_px
    shape = (math.ceil(view.height / stride), math.ceil(view.width / stride))
    cell_px = view.scale * stride
    on_tissue = _cells_touching(tissue.mask, cell_px / tissue.scale, shape)
    wanted = _screened(on_tissue, cell_px, slide, screen_for(recipe, scorer.tissue_model))
    on_tissue |= _cells_touching(tissue.inked, cell_px / tissue.scale, shape)
    logits = np.full(shape, -np.inf, np.float32)

    def regions() -> Iterator[tuple[slice, slice, Pixels]]:
        margin = stride // 2 - side // 2
        for rows, columns in _boxes(wanted, max(1, _REGION_PX // stride)):
            x, y = (cells.start * stride + margin for cells in (columns, rows))
            width, height = ((c.stop - c.start - 1) * stride + side for c in (columns, rows))
            yield rows, columns, view.read(x, y, width, height)

    def tiles() -> Iterator[tuple[int, int, Pixels]]:
        for rows, columns, region in regions():
            for row, column in np.argwhere(wanted[rows, columns]).tolist():
                tile = region[row * stride :, column * stride :][:side, :side]
                yield rows.start + row, columns.start + column, equalised(tile, tile_clahe)

    with progress(slide.path.name, int(wanted.sum())) as advance:
        if scorer.runs_on_regions and not tile_clahe:
            for rows, columns, region in regions():
                np.copyto(logits[rows, columns], scorer.region(region), where=wanted[rows, columns])
                advance(int(wanted[rows, columns].sum()))
        else:
            stream = tiles()
            while batch := list(islice(stream, scorer.batch_size)):
                at_rows, at_columns, pixels = zip(*batch, strict=True)
                logits[at_rows, at_columns] = scorer.tiles(np.stack(pixels))
                advance(len(batch))

    doubt = next(iter(view.gaps.values()), None)
    if doubt:
        reach = view.gap_area().buffer(view.scale * (side - stride) / 2, join_style="mitre")
        logits[rasterise(reach, cell_px, shape)] = -np.inf
    elif (share := 1 - wanted.sum() / on_tissue.sum()) > scorer.spec.thresholds.max_screened_share:
        why = "rejected by the tissue model" if scorer.tissue_model else "out of focus"
        doubt = ImageError(
            f"{share:.0%} of the tissue in {slide.path} is inked or {why}. Scan it again.",
            Code.POOR_TISSUE,
        )
    return Heatmap(logits, cell_px, slide.mpp, on_tissue & np.isinf(logits), doubt)


def _screened(cells: Mask, cell_px: float, slide: Slide, screen: Screen) -> Mask:
    kept = np.zeros_like(cells)
    band = max(1, _CELLS_SCREENED_AT_ONCE // cells.shape[1])
    for top in range(0, len(cells), band):
        rows, columns = np.nonzero(cells[top : top + band])
        centres = (np.column_stack([columns, rows + top]) + 0.5) * cell_px
        kept[rows + top, columns] = screen.usable(slide, centres)
    return kept


def _cells_touching(found: Mask, cell_side: float, shape: tuple[int, int]) -> Mask:
    """Every cell with any of a mask in it; `cell_side` is in the mask's pixels."""
    for axis, cells in enumerate(shape):
        edges = np.arange(cells + 1) * cell_side
        last = found.shape[axis] - 1
        starts = np.minimum(edges[:-1].astype(int), last)
        ends = np.minimum(np.ceil(edges[1:]).astype(int) - 1, last)
        found = np.logical_or.reduceat(found, starts, axis) | found.take(ends, axis)
    return found


def _boxes(wanted: Mask, side: int) -> Iterator[tuple[slice, slice]]:
    """Rows and columns of the wanted cells' bounding box within each square of a grid."""
    for top in range(0, wanted.shape[0], side):
        for left in range(0, wanted.shape[1], side):
            square = wanted[top : top + side, left : left + side]
            x, y, width, height = cv2.boundingRect(square.astype(np.uint8))
            if width:
                yield slice(top + y, top + y + height), slice(left + x, left + x + width)

"""Scoring a whole slide a region at a time, so that only the heatmap grows with its size."""

import math
from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from fedpath.arrays import Floats, Integers, Mask
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.geometry import rasterise
from fedpath.imaging.pixels import equalised
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import Tissue
from fedpath.imaging.view import SlideView
from fedpath.inference.cells import Heatmap
from fedpath.inference.lanes import in_lanes
from fedpath.inference.scorer import Scorer
from fedpath.inference.screen import screen_for
from fedpath.plan.recipe import Clahe
from fedpath.terminal import progress


def make_heatmap(slide: Slide, tissue: Tissue, scorer: Scorer) -> Heatmap:
    recipe = scorer.spec.tiling
    # A model trained on loose patches saw CLAHE of each patch alone, and must see that here.
    tile_clahe = recipe.clahe if recipe.modality == "patch" else None
    slide_clahe = None if tile_clahe else recipe.clahe
    view = SlideView(slide, recipe.mpp, slide_clahe, recipe.colour_profile, skip_damage=True)
    stride, side = recipe.stride_px, recipe.tile_px
    shape = (math.ceil(view.height / stride), math.ceil(view.width / stride))
    cell_px = view.scale * stride
    on_tissue = _cells_touching(tissue.mask, cell_px / tissue.scale, shape)
    usable = screen_for(recipe, scorer.tissue_model).of(slide)

    def score(box: tuple[slice, slice]) -> Floats:
        found = np.full(on_tissue[box].shape, -np.inf, np.float32)
        corner = np.array([box[0].start, box[1].start])
        cells = np.argwhere(on_tissue[box]) + corner
        cells = cells[usable((cells[:, ::-1] + 0.5) * cell_px)]
        if len(cells):
            found[*(cells - corner).T] = _score_cells(cells, view, scorer, tile_clahe)
        return found

    logits = np.full(shape, -np.inf, np.float32)
    boxes = list(_boxes(on_tissue, max(1, scorer.region_px // stride)))
    with progress(slide.path.name, int(on_tissue.sum())) as advance:
        for box, found in zip(boxes, in_lanes(score, boxes), strict=True):
            logits[box] = found
            advance(int(on_tissue[box].sum()))
    on_tissue |= _cells_touching(tissue.inked, cell_px / tissue.scale, shape)
    share = 1 - np.isfinite(logits).sum() / on_tissue.sum()

    doubt = view.gaps[min(view.gaps)] if view.gaps else None
    if doubt:
        reach = view.gap_area().buffer(view.scale * (side - stride) / 2, join_style="mitre")
        logits[rasterise(reach, cell_px, shape)] = -np.inf
    elif share > scorer.spec.thresholds.max_screened_share:
        why = "rejected by the tissue model" if scorer.tissue_model else "out of focus"
        doubt = ImageError(
            f"{share:.0%} of the tissue in {slide.path} is inked or {why}. Scan it again.",
            Code.POOR_TISSUE,
        )
    return Heatmap(logits, cell_px, slide.mpp, on_tissue & np.isinf(logits), doubt, tissue.stain)


def _score_cells(cells: Integers, view: SlideView, scorer: Scorer, clahe: Clahe | None) -> Floats:
    """`cells` has rows and columns that lie close together, so they are read as one region."""
    stride, side = scorer.spec.tiling.stride_px, scorer.spec.tiling.tile_px
    first = cells.min(axis=0)
    cells = cells - first
    top, left = (first * stride + stride // 2 - side // 2).tolist()
    height, width = (cells.max(axis=0) * stride + side).tolist()
    region = view.read(left, top, width, height)
    if scorer.runs_on_regions and not clahe:
        return np.asarray(scorer.region(region)[*cells.T])
    tiles = (equalised(region[y:, x:][:side, :side], clahe) for y, x in (cells * stride).tolist())
    logits = []
    while batch := list(islice(tiles, scorer.batch_size)):
        logits.append(scorer.tiles(np.stack(batch)))
    return np.concatenate(logits)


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

"""The DenseNet at stride 64 on a slide of 100,000 x 200,000 px with a disc of tissue."""

import math
from functools import partial

import imagecodecs
import numpy as np
import tifffile

from fedpath.imaging.pixels import resized
from fedpath.imaging.slide import Slide
from fedpath.imaging.view import SlideView
from measuring import measure
from speed.bench import heading, row
from speed.inputs import cases_at, trained

WIDTH, HEIGHT, MPP, TILE = 100_000, 200_000, 0.25, 512


def encoded_tiles(texture, span, radius):
    """`span` is a tile's side at level 0. Only tiles on the disc's rim are encoded one by one."""
    glass = np.full_like(texture, 243)
    inside, outside = (imagecodecs.jpeg8_encode(tile, level=80) for tile in (texture, glass))
    offsets = np.arange(TILE) * span / TILE
    for y in range(-HEIGHT // 2, HEIGHT // 2, span):
        for x in range(-WIDTH // 2, WIDTH // 2, span):
            beyond = math.hypot(x + span / 2, y + span / 2) - radius
            if abs(beyond) > span:
                yield outside if beyond > 0 else inside
            else:
                disc = np.hypot(x + offsets, y + offsets[:, None]) < radius
                yield imagecodecs.jpeg8_encode(np.where(disc[..., None], texture, glass), level=80)


def write_slide(path, source, tissue_mm2):
    radius = math.sqrt(tissue_mm2 / math.pi) * 1000 / MPP
    view = SlideView(Slide(source), 1.0)
    piece = view.read(view.width // 2, view.height // 2, TILE, TILE)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in (1, 4, 16, 64):
            side = TILE * 4 // step
            repeats = max(1, TILE // side)
            texture = np.tile(resized(piece, side, side), (repeats, repeats, 1))[:TILE, :TILE]
            tiff.write(
                encoded_tiles(texture.copy(), TILE * step, radius),
                shape=(HEIGHT // step, WIDTH // step, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                resolution=(1e4 / MPP / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
            )


def slide_with(bench, tissue_mm2):
    source = cases_at(bench, "d", "test")[0].path
    write = partial(write_slide, source=source, tissue_mm2=tissue_mm2)
    return bench.kept(f"large-{tissue_mm2}.tif", write)


def run(bench):
    bundle = trained(bench, "densenet-valid", 64)
    heading("Tissue, mm²", "`client predict`, s", "Peak memory, GB")
    for area in (10, 40, 160):
        slide, out = slide_with(bench, area), bench.emptied("large")
        row(area, *measure("client", "predict", bundle, slide, "--out", out))

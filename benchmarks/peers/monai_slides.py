"""Tiles and heatmaps with MONAI's PatchWSIDataset, on cuCIM with its tile cache."""

import math
from functools import cache

import cv2
import numpy as np
import openslide
import torch
from cucim import CuImage
from monai.data import DataLoader, PatchWSIDataset, WSIReader, set_track_meta

set_track_meta(False)
CuImage.cache("per_process", memory_capacity=2048)


@cache
def resolution(path):
    with openslide.OpenSlide(path) as slide:
        return float(slide.properties["openslide.mpp-x"])


def zoom_of(path, recipe):
    """Level-0 pixels for each of a tile's."""
    zoom = recipe.mpp / resolution(path)
    return 1 if abs(zoom - 1) < 0.02 else zoom


def tissue_of(path):
    """A mask, and its pixels' side at level 0."""
    reader = WSIReader("cucim", channel_dim=-1)
    slide = reader.read(str(path))
    level = reader.get_level_count(slide) - 1
    overview, _ = reader.get_data(slide, level=level)
    chroma = np.ptp(cv2.blur(np.ascontiguousarray(overview), (3, 3)), axis=2)
    mask = cv2.morphologyEx((chroma >= 12).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5)))
    return mask > 0, reader.get_downsample_ratio(slide, level)


def tile_loader(samples, recipe, batch_size, workers, augment=None):
    """`samples` has each tile's file, centre and label."""
    side, data = recipe.tile_px, []
    for path, x, y, label in samples:
        zoom = zoom_of(path, recipe)
        corner = [round((int(centre / zoom) - side // 2) * zoom) for centre in (y, x)]
        size = round(side * zoom)
        data.append({"image": str(path), "location": corner, "size": size, "label": label})

    def prepare(item):
        tile = np.ascontiguousarray(item["image"].numpy())
        if len(tile) != side:
            tile = cv2.resize(tile, (side, side), interpolation=cv2.INTER_AREA)
        return torch.from_numpy(
            np.ascontiguousarray(augment(image=tile)["image"] if augment else tile)
        ), item["label"].long()

    dataset = PatchWSIDataset(data, transform=prepare, center_location=False, channel_dim=-1)
    return DataLoader(
        dataset,
        batch_size=batch_size,
        num_workers=workers,
        collate_fn=torch.utils.data.default_collate,
        pin_memory=torch.cuda.is_available(),
    )


@torch.inference_mode()
def heatmap_of(path, network, recipe, workers):
    """Logits, and a cell's side at level 0."""
    mask, scale = tissue_of(path)
    cell_px = recipe.stride_px * zoom_of(path, recipe)
    logits = np.full([math.ceil(side * scale / cell_px) for side in mask.shape], -np.inf, "f4")
    wanted = np.zeros(logits.shape, bool)
    wanted[*((np.argwhere(mask) + 0.5) * scale // cell_px).astype(int).T] = True
    samples = [(path, x, y, 0) for y, x in ((np.argwhere(wanted) + 0.5) * cell_px).tolist()]
    batches = tile_loader(samples, recipe, network.batch_size, workers)
    scores = torch.cat([network(tiles) for tiles, _ in batches]).cpu().numpy()
    logits[wanted] = scores[:, 1] - scores[:, 0]
    return logits, cell_px

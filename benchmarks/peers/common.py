"""The network and the detections, which every peer shares."""

import os
from contextlib import nullcontext

import numpy as np
import tifffile
import torch

from fedpath.inference.hardware import Hardware
from fedpath.models.building import load_network, parse_weights

BATCH_PIXELS = {"cpu": 16 * 224 * 224, "cuda": 256 * 224 * 224}
WORKERS = min(8, len(os.sched_getaffinity(0)))


class Network(torch.nn.Module):
    """From batch x height x width x RGB bytes to logits, with autocast and channels_last."""

    def __init__(self, spec, tensors, mixed_precision=True):
        super().__init__()
        hardware = Hardware.choose(mixed_precision=mixed_precision)
        self.device, self.dtype = hardware.device, hardware.dtype
        self.batch_size = max(1, BATCH_PIXELS[self.device.type] // spec.recipe.tile_px**2)
        self.plain = load_network(spec, tensors).to(self.device, memory_format=torch.channels_last)
        levels = [spec.normalisation.mean, spec.normalisation.std]
        self.mean, self.std = torch.tensor(levels, device=self.device) * 255

    @classmethod
    def of(cls, model, mixed_precision=True):
        return cls(model.spec, parse_weights(model.weights)[0], mixed_precision).eval()

    def forward(self, tiles):
        pixels = tiles.to(self.device, non_blocking=True).float().sub_(self.mean).div_(self.std)
        full = self.dtype == torch.float32
        with nullcontext() if full else torch.autocast(self.device.type, self.dtype):
            return self.plain(pixels.permute(0, 3, 1, 2)).float()


def detections_of(logits, cell_px, mpp, thresholds):
    from fedpath.inference.cells import Heatmap
    from fedpath.inference.detections import find_detections

    return find_detections(Heatmap(logits, cell_px, mpp, np.zeros(logits.shape, bool)), thresholds)


def write_results(out, logits, detections):
    out.mkdir(exist_ok=True)
    chances = np.where(np.isinf(logits), np.nan, torch.from_numpy(logits).sigmoid().numpy())
    tifffile.imwrite(out / "slide.heatmap.tif", chances)
    np.savetxt(out / "slide.csv", [(d.logit, d.x, d.y) for d in detections], delimiter=",")

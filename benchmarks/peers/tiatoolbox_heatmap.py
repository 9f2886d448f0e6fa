"""BUNDLE SLIDE OUT: a heatmap and detections, with TIAToolbox's PatchPredictor."""

import sys
from pathlib import Path

import numpy as np
import torch
import zarr
from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig
from tiatoolbox.models.engine.patch_predictor import PatchPredictor
from tiatoolbox.models.models_abc import ModelABC

from fedpath.bundle import read_bundle
from peers.common import WORKERS, Network, detections_of, write_results


class Classifier(ModelABC):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, tiles):
        return self.network(tiles)

    @staticmethod
    @torch.inference_mode()
    def infer_batch(model, batch_data, *, device):
        return model(batch_data).cpu().numpy()

    @staticmethod
    def postproc(image):
        return image.argmax(axis=-1)


bundle, slide, out = map(Path, sys.argv[1:])
_, model = read_bundle(bundle)
network, recipe = Network.of(model), model.spec.recipe
predictor = PatchPredictor(
    Classifier(network),
    batch_size=network.batch_size,
    num_workers=WORKERS,
    device=network.device.type,
    verbose=False,
)
config = IOPatchPredictorConfig(
    input_resolutions=[{"units": "mpp", "resolution": recipe.mpp}],
    patch_input_shape=(recipe.tile_px,) * 2,
    stride_shape=(recipe.stride_px,) * 2,
)
options = {"patch_mode": False, "output_type": "zarr", "return_probabilities": True}
stored = zarr.open(predictor.run([slide], ioconfig=config, save_dir=out, **options)[slide])
columns, rows = (stored["coordinates"][:, :2] // recipe.stride_px).T
logits = np.full((rows.max() + 1, columns.max() + 1), -np.inf, np.float32)
logits[rows, columns] = np.diff(stored["probabilities"][:])[:, 0]
found = detections_of(logits, recipe.stride_px, recipe.mpp, model.spec.thresholds)
write_results(out, logits, found)

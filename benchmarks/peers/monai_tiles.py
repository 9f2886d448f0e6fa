"""SAMPLES WORKERS OUT [BUNDLE]: reads and augments each round's tiles. With a bundle it trains."""

import json
import sys
import time
from pathlib import Path

import torch

from fedpath.bundle import read_bundle
from fedpath.plan.loading import load_plan
from peers.common import Network
from peers.monai_slides import tile_loader
from peers.monai_training import augmenter, fit

plan, rounds = load_plan("lymph-node"), json.loads(Path(sys.argv[1]).read_text())
training = plan.training
network = Network.of(read_bundle(Path(sys.argv[4]))[1]) if sys.argv[4:] else None
started = time.perf_counter()
for samples in rounds:
    augment = augmenter(training.augmentation)
    batches = tile_loader(samples, plan.recipe, training.batch_size, int(sys.argv[2]), augment)
    if network:
        fit(network, batches, training, lambda *_: training.learning_rate)
        torch.equal(network.mean, network.std)  # waits for a GPU
    else:
        assert sum(len(tiles) for tiles, _ in batches) == len(samples)
Path(sys.argv[3]).write_text(str(time.perf_counter() - started))

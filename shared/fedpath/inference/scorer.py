"""A model, loaded and ready to score pixels."""

import math
import threading
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedpath.arrays import Floats, Pixels
from fedpath.bundle import Model
from fedpath.errors import BundleError
from fedpath.inference.features import FeatureCache, FrozenBackbone
from fedpath.inference.hardware import Hardware
from fedpath.inference.lanes import MAX_LANES
from fedpath.models.building import Tensors, load_network, parse_weights
from fedpath.models.folding import fold
from fedpath.models.mammography.baseline import explained
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.models.unpadded import UnpaddedNetwork
from fedpath.plan.recipe import UNPADDED_GEOMETRY, NetworkSpec

_BATCH_PIXELS = {"cpu": 128 * 96 * 96, "cuda": 256 * 224 * 224}
_REGION_PX = {"cpu": 1024, "cuda": 2048}
_AT_ONCE = {"cpu": MAX_LANES, "cuda": 2}
"""Threads that may compute. On a GPU, one prepares its work while another's runs."""
_VIEWS = ((0, 0), (0, 2), (1, 1), (1, 3), (0, 1), (0, 3), (1, 0), (1, 2))
"""Whether mirrored, and the quarter turns."""


class Scorer:
    """Several threads may use one."""

    def __init__(
        self,
        spec: NetworkSpec,
        tensors: Tensors,
        hardware: Hardware,
        tissue_model: Self | None = None,
        features: FeatureCache | None = None,
    ) -> None:
        self.spec, self.tissue_model = spec, tissue_model
        self.batch_size = max(
            1, _BATCH_PIXELS[hardware.device.type] // math.prod(spec.recipe.shape)
        )
        self.region_px = _REGION_PX[hardware.device.type]
        self.hardware = hardware
        self._turn = threading.Semaphore(_AT_ONCE[hardware.device.type])
        network = load_network(spec, tensors).eval()
        if not spec.trained:  # a frozen backbone's features must be those that training finds
            fold(network, hardware.dtype)
        self._network = hardware.place(network)
        self._backbone = (
            FrozenBackbone(self._network, spec, hardware, features) if spec.trained else None
        )

    @classmethod
    def load(cls, model: Model, hardware: Hardware, features: FeatureCache | None = None) -> Self:
        own, _ = parse_weights(model.weights)
        return cls(model.spec, own, hardware, cls.load_tissue_model(model, hardware), features)

    @classmethod
    def load_tissue_model(cls, model: Model, hardware: Hardware) -> Self | None:
        spec = model.spec.tissue_model
        return cls(spec, parse_weights(model.weights)[1], hardware) if spec else None

    @property
    def runs_on_regions(self) -> bool:
        return isinstance(self._network, UnpaddedNetwork) and self.spec.recipe.views == 1

    @torch.inference_mode()
    def tiles(self, tiles: Pixels) -> Floats:
        """One logit for each tile of a batch; or four, from a network that reads four views."""
        while True:
            try:
                starts = range(0, len(tiles), self.batch_size)
                return np.concatenate([self._batch(tiles[i : i + self.batch_size]) for i in starts])
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size = max(1, self.batch_size // 2)

    def _batch(self, tiles: Pixels) -> Floats:
        views = (
            np.rot90(tiles[:, ::-1] if mirrored else tiles, turns, (1, 2))
            for mirrored, turns in _VIEWS[: self.spec.recipe.views]
        )
        return np.asarray(np.mean([self._view(view) for view in views], axis=0))

    def _view(self, tiles: Pixels) -> Floats:
        with self._turn, self.hardware.autocast():
            if self._backbone:
                return _margins(self._backbone.head(self._backbone.features(_tensor(tiles))))
            return _margins(self._network(self._inputs(tiles)))

    @torch.inference_mode()
    def region(self, region: Pixels | Tensor) -> Floats:
        """In one pass, the logit of each tile that lies in the region at the recipe's stride."""
        if not isinstance(self._network, UnpaddedNetwork):
            raise TypeError(f"{self.spec.architecture} pads, so it must run tile by tile")
        step = self.spec.tiling.stride_px // UNPADDED_GEOMETRY[self.spec.architecture][1]
        with self._turn, self.hardware.autocast():
            logits: Floats = _margins(self._network.dense(self._inputs(region[None]), step))[0]
        return logits

    @torch.no_grad()
    def explained(self, images: Pixels) -> tuple[Floats, list[Floats]]:
        """The logits of mammograms, and for each view a batch of saliency maps."""
        network, inputs = self._network, self._inputs(images)
        with self._turn, self.hardware.autocast():
            if isinstance(network, StagedNetwork):
                logits, maps = network.explained(inputs)
            else:
                logits, maps = explained(network, inputs)
        return _margins(logits), [view.float().cpu().numpy() for view in maps]

    def _inputs(self, images: Pixels | Tensor) -> Tensor:
        return self.hardware.inputs(_tensor(images), self.spec)


def _tensor(images: Pixels | Tensor) -> Tensor:
    return images if isinstance(images, Tensor) else torch.from_numpy(np.ascontiguousarray(images))


def _margins(logits: Tensor) -> Floats:
    margins = (logits[:, 1].float() - logits[:, 0].float()).cpu().numpy()
    # NaN is below every threshold, so it would pass for a negative.
    if not np.isfinite(margins).all():
        raise BundleError(
            "The model's output is not a number. Its weights are broken, "
            "or it overflows in mixed precision and needs full precision."
        )
    return margins

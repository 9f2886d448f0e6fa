"""Weighted federated averaging over checked updates, with one update in memory at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedpath.bundle import sha256
from fedpath.errors import MessageError
from fedpath.messages.replies import Result, Update
from fedpath.plan.recipe import TISSUE_PREFIX


class Averager:
    """Updates are spooled to disk and summed in order of site name, so arrival order is moot."""

    def __init__(self, current: bytes, max_tiles: int, spool: Path) -> None:
        tensors = safetensors.numpy.load(current)
        self._layout = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        self._frozen = {name: t for name, t in tensors.items() if name.startswith(TISSUE_PREFIX)}
        self._max_tiles, self._spool = max_tiles, spool
        self.updates: dict[str, Update] = {}

    def accept(self, site: str, update: Result, blobs: Sequence[bytes]) -> None:
        if not isinstance(update, Update) or [*map(sha256, blobs)] != [update.weights_sha256]:
            raise MessageError("its update does not hold the weights that it signed")
        if not 0 < update.tiles <= self._max_tiles:
            raise MessageError(f"its update claims {update.tiles} tiles, outside the plan's range")
        try:
            tensors = safetensors.numpy.load(blobs[0])
        except (SafetensorError, KeyError, TypeError):
            raise MessageError("its update is not a safetensors file of plain numbers") from None
        if {name: (t.shape, t.dtype) for name, t in tensors.items()} != self._layout:
            raise MessageError(
                "its update's tensors differ from the model's in name, shape or type"
            )
        for name, tensor in tensors.items():
            if not np.isfinite(tensor).all():
                raise MessageError(
                    f"its update has NaN or infinity in {name}; try a lower learning_rate"
                )
            if name.endswith("running_var") and (tensor < 0).any():
                raise MessageError(f"its update has a negative variance in {name}")
        (self._spool / update.weights_sha256).write_bytes(blobs[0])
        self.updates[site] = update

    def average(self) -> bytes:
        tiles = sum(update.tiles for update in self.updates.values())
        sums = {name: np.zeros(shape) for name, (shape, _) in self._layout.items()}
        for _, update in sorted(self.updates.items()):
            share = np.float64(update.tiles / tiles)
            tensors = safetensors.numpy.load_file(self._spool / update.weights_sha256)
            for name, tensor in tensors.items():
                sums[name] += tensor * share
        # Counters, such as batch normalisation's, stay whole numbers of their own type.
        return safetensors.numpy.save(
            {
                name: np.asarray(sums[name] if dtype.kind == "f" else sums[name].round(), dtype)
                for name, (_, dtype) in self._layout.items()
            }
            | self._frozen
        )

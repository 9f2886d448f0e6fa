"""Combining the sites' checked updates into one model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from fedpath.bundle import Model, sha256
from fedpath.errors import MessageError
from fedpath.files import write_atomic
from fedpath.messages.replies import Result, Update
from fedpath.models.parts import join_weights, split_weights
from fedpath.plan.training import Aggregation

MIN_SITES_TO_TRIM = 3
_STATISTICS = ("running_mean", "running_var")


class Averager:
    """Updates are spooled to disk and summed in order of site name, so arrival order is moot."""

    def __init__(self, current: Model, max_tiles: int, spool: Path) -> None:
        self._spec = current.spec
        self._frozen, trained = split_weights(current)
        tensors = safetensors.numpy.load(trained)
        self._layout = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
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
        write_atomic(self._spool / update.weights_sha256, blobs[0], durable=False)
        self.updates[site] = update

    def average(self, aggregation: Aggregation) -> Model:
        """Holds one tensor of each site at a time."""
        updates = dict(sorted(self.updates.items()))
        files = [safe_open(self._spool / u.weights_sha256, "numpy") for u in updates.values()]
        shares = _shares(updates, aggregation)
        combined = {}
        for name, (_, dtype) in self._layout.items():
            if aggregation.method == "trimmed-mean" and len(files) >= MIN_SITES_TO_TRIM:
                mean = _trimmed([file.get_tensor(name) for file in files], aggregation.trim_share)
            else:
                mean = sum(f.get_tensor(name) * s for f, s in zip(files, shares, strict=True))
            # Counters, such as batch normalisation's, stay whole numbers of their own type.
            combined[name] = np.asarray(mean if dtype.kind == "f" else np.round(mean), dtype)
        weights = join_weights(self._frozen, safetensors.numpy.save(combined))
        return Model.with_weights(self._spec, weights)


def looked_ahead(previous: Model, current: Model, momentum: float) -> Model:
    """Nesterov's server momentum: sites start further along the last round's change.

    Only they see this point. Every round's own model is thus a plain average, which its batch
    statistics fit. Those are not carried on, since a variance could turn negative.
    """
    before, now = (safetensors.numpy.load(model.weights) for model in (previous, current))
    for name, tensor in now.items():
        if tensor.dtype.kind == "f" and not name.endswith(_STATISTICS):
            moved = tensor + tensor.dtype.type(momentum) * (tensor - before[name])
            now[name] = np.where(tensor == before[name], tensor, moved)
    return Model.with_weights(current.spec, safetensors.numpy.save(now))


def _shares(updates: Mapping[str, Update], aggregation: Aggregation) -> NDArray[np.float64]:
    match aggregation.site_weights:
        case "proportional":
            weights = np.array([update.tiles for update in updates.values()], float)
        case "equal":
            weights = np.ones(len(updates))
        case chosen:
            weights = np.array([chosen[site] for site in updates], float)
    return np.asarray(weights / weights.sum())


def _trimmed(tensors: Sequence[NDArray[Any]], share: float) -> Any:
    dropped = max(1, int(share * len(tensors)))
    return np.sort(tensors, axis=0)[dropped:-dropped].mean(axis=0, dtype=np.float64)

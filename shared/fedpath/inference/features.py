"""What a frozen backbone makes of a tile, computed once and kept on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fedpath.errors import StateError
from fedpath.inference.hardware import Hardware
from fedpath.models.blocks import halves
from fedpath.plan.recipe import ModelSpec, NetworkSpec

_TILES_AT_ONCE = {"cpu": 8, "cuda": 32}


@dataclass(frozen=True)
class FeatureCache:
    """One SQLite file for each backbone. A full one evicts nothing, as tiles recur in turn."""

    folder: Path
    max_bytes: int

    def file_for(self, backbone: str) -> tuple[Path, int]:
        """With the size that it may reach. Other backbones, newest first, keep up to half."""
        self.folder.mkdir(parents=True, exist_ok=True)
        own, taken = self.folder / f"{backbone}.sqlite", 0
        others = set(self.folder.glob("*.sqlite")) - {own}
        for other in sorted(others, key=lambda file: -file.stat().st_mtime_ns):
            if taken + other.stat().st_size > self.max_bytes / 2:
                other.unlink()
            else:
                taken += other.stat().st_size
        return own, self.max_bytes - taken


class FrozenBackbone:
    """Features are found by a tile's very pixels, so none can be stale."""

    def __init__(
        self, network: nn.Module, spec: NetworkSpec, hardware: Hardware, cache: FeatureCache | None
    ) -> None:
        self._spec, self._hardware = spec, hardware
        parts = halves(network, spec.trained)
        self._frozen, self.head = parts.frozen, parts.trained
        self._file: tuple[Path, int] | None = None
        if cache and cache.max_bytes and isinstance(spec, ModelSpec):
            self._file = cache.file_for(_identity(network, spec, hardware))

    def features(self, tiles: Tensor) -> Tensor:
        if self._file is None:
            return self._compute(tiles)
        path, max_bytes = self._file
        keys = [hashlib.sha256(tile).digest() for tile in tiles.contiguous().numpy()]
        with _opened(path) as store:
            found: dict[int, Tensor] = {}
            for index, key in enumerate(keys):
                if row := store.execute("SELECT value FROM tiles WHERE key = ?", [key]).fetchone():
                    found[index] = safetensors.torch.load(row[0])[""]
            if missing := [index for index in range(len(keys)) if index not in found]:
                found |= zip(missing, self._compute(tiles[missing]).cpu(), strict=True)
                rows = [
                    (keys[i], safetensors.torch.save({"": found[i].contiguous()})) for i in missing
                ]
                if path.stat().st_size + sum(len(value) for _, value in rows) <= max_bytes:
                    store.executemany("INSERT OR IGNORE INTO tiles VALUES (?, ?)", rows)
        return torch.stack([found[index] for index in range(len(keys))]).to(self._hardware.device)

    @torch.no_grad()
    def _compute(self, tiles: Tensor) -> Tensor:
        """Always the same number at once, so that rounding does not depend on what was cached."""
        size = _TILES_AT_ONCE[self._hardware.device.type]
        padded = tiles[torch.arange(len(tiles) + -len(tiles) % size) % len(tiles)]
        with self._hardware.autocast():
            parts = [self._frozen(self._hardware.inputs(x, self._spec)) for x in padded.split(size)]
        return torch.cat(parts)[: len(tiles)]


def _identity(network: nn.Module, spec: ModelSpec, hardware: Hardware) -> str:
    """Of all but the pixels that a feature depends on."""
    design = spec.model_dump_json(exclude={"weights_sha256", "thresholds", "recipe"})
    resizing = spec.recipe.model_dump(include={"input_px", "standardise"})
    digest = hashlib.sha256(f"{design}|{resizing}|{hardware}".encode())
    for name, tensor in network.state_dict().items():
        if spec.is_frozen(name):
            digest.update(tensor.cpu().contiguous().numpy())
    return digest.hexdigest()


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS tiles (key BLOB PRIMARY KEY, value BLOB)")
            yield store
    except sqlite3.DatabaseError as cause:
        raise StateError(
            f"The feature cache {path} failed: {cause}. Free some disk, or delete that file."
        ) from None

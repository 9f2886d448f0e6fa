"""Where a round's training had got to, so that it resumes and ends with the same weights."""

import time
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from fedpath.files import write_atomic
from fedpath.models.building import Tensors
from fedpath.records import Stored
from fedpath.terminal import log


class Position(Stored):
    key: str
    steps: int
    tiles: int
    set_aside: dict[Path, str]


class Checkpoint:
    def __init__(self, path: Path, key: str, every_seconds: float) -> None:
        """`key` stands for all that the round's weights depend on."""
        self.key, self._path, self._every_seconds = key, path, every_seconds
        self._due_at = time.monotonic() + every_seconds

    def is_due(self) -> bool:
        """Says so once for each interval."""
        if due := time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._every_seconds
        return due

    def save(self, position: Position, tensors: Tensors) -> None:
        plain = {name: t.detach().cpu().contiguous() for name, t in tensors.items()}
        metadata = {"position": position.model_dump_json()}
        write_atomic(self._path, safetensors.torch.save(plain, metadata))

    def load(self) -> tuple[Position, Tensors] | None:
        if not self._path.exists():
            return None
        try:
            with safe_open(self._path, "pt") as file:
                position = Position.model_validate_json(file.metadata()["position"])
            if position.key == self.key:
                return position, safetensors.torch.load(self._path.read_bytes())
        except (SafetensorError, ValueError):
            log.warning("%s is damaged, so the round starts over.", self._path)
        return None

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

"""Finished work, kept so that it is sent again, and not done again, when the hub asks twice."""

from pathlib import Path

from fedpath.bundle import sha256
from fedpath.files import write_atomic
from fedpath.messages.replies import Assessment, Update
from fedpath.records import Sha256, Stored
from fedpath.terminal import log


class _Kept(Stored):
    key: Sha256
    result: Update | Assessment


class Outbox:
    """Has the latest result of each kind of work."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._weights = folder, folder / "update.safetensors"

    def recall(self, kind: str, key: str) -> tuple[Update | Assessment, bytes] | None:
        record = self._folder / f"{kind}.json"
        if not record.exists() or (kept := _Kept.load(record)).key != key:
            return None
        weights = b""
        if isinstance(kept.result, Update):
            weights = self._weights.read_bytes() if self._weights.exists() else b""
            if sha256(weights) != kept.result.weights_sha256:
                return None
        log.info("This was done before, and is sent again.")
        return kept.result, weights

    def keep(self, kind: str, key: str, result: Update | Assessment, weights: bytes) -> None:
        if weights:
            write_atomic(self._weights, weights)
        _Kept(key=key, result=result).save(self._folder / f"{kind}.json")

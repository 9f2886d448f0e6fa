"""A bounded on-disk cache of decoded blocks of slides."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedpath.arrays import Pixels
from fedpath.files import write_atomic

BLOCK_PX = 256
_KEY_BYTES = 32
_SLOT_BYTES = BLOCK_PX * BLOCK_PX * 3 + 4096


class TileCache:
    """A fixed number of slot files; a block's key decides its slot and evicts what was there.

    The bound therefore needs no bookkeeping, and loader processes share the cache without locks.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self._slots = max_bytes // _SLOT_BYTES
        for file in folder.glob("[0-9]*/*"):
            if not file.name.isdigit() or int(file.name) >= self._slots:
                file.unlink()

    def fetch(self, key: str, side: int, decode: Callable[[], Pixels]) -> Pixels:
        if not self._slots:
            return decode()
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).digest()
        slot = int.from_bytes(digest) % self._slots
        path = self.folder / str(slot // 1000) / str(slot)
        with suppress(FileNotFoundError):
            stored = path.read_bytes()
            if stored.startswith(digest) and len(stored) == _KEY_BYTES + side * side * 3:
                return np.frombuffer(stored, np.uint8, offset=_KEY_BYTES).reshape(side, side, 3)
        block = decode()
        write_atomic(path, digest + block.tobytes(), durable=False)
        return block

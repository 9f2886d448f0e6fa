"""A bounded on-disk cache of breasts, as a recipe prepares them."""

import hashlib
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpath.files import drafting
from fedpath.mammography.breast import Breast

_SHELVES = 64


@dataclass(frozen=True)
class BreastCache:
    """Each shelf has its share of the room and drops its oldest, so processes need no lock."""

    folder: Path
    max_bytes: int

    def fetch(self, key: str, prepare: Callable[[], Breast]) -> Breast:
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).digest()
        path = self.folder / str(digest[0] % _SHELVES) / f"{digest.hex()}.npz"
        with suppress(OSError, zipfile.BadZipFile, ValueError, EOFError), np.load(path) as stored:
            return Breast(stored["pixels"], stored["placement"], tuple(stored["shape"].tolist()))
        breast = prepare()
        if (room := self.max_bytes // _SHELVES - breast.pixels.nbytes - 1024) >= 0:
            _trim(path.parent, room)
            with drafting(path, durable=False) as file:
                shape = breast.original_shape
                np.savez(file, pixels=breast.pixels, placement=breast.placement, shape=shape)
        return breast


def _trim(shelf: Path, room: int) -> None:
    with suppress(FileNotFoundError):  # another process is at it
        files = [(file.stat(), file) for file in shelf.glob("*.npz")]
        for status, file in sorted(files, key=lambda one: -one[0].st_mtime_ns):
            if (room := room - status.st_size) < 0:
                file.unlink()

"""Patches packed in an HDF5 file, as PatchCamelyon's are. `FILE.h5#7` names the eighth."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.files import fingerprint

SUFFIXES = (".h5", ".hdf5")
_MAX_ENTRY_BYTES = 64 << 20


def split_entry(path: Path) -> tuple[Path, int | None]:
    """The file, and the index within it if the path names one."""
    name, _, index = path.name.rpartition("#")
    if name.lower().endswith(SUFFIXES) and index.isascii() and index.isdigit():
        return path.with_name(name), int(index[:18])
    return path, None


def dataset(file: Path, name: str) -> Any:
    return _dataset(file, name, fingerprint(file))


@lru_cache(8)
def _dataset(file: Path, name: str, _fingerprint: str) -> Any:
    import h5py  # slow to import, and few sites need it

    try:
        # Without locking, because archives are often on read-only network drives.
        return h5py.File(file, "r", locking=False, rdcc_nbytes=64 << 20)[name]
    except FileNotFoundError:
        raise ImageError(f"{file} does not exist. Check the path.", Code.FILE_MISSING) from None
    except (OSError, KeyError) as cause:
        raise ImageError(
            f"{file} is not an HDF5 file with a dataset {name!r} ({cause}). Unpack it again."
        ) from None


def read_entry(file: Path, index: int) -> Pixels:
    patches = dataset(file, "x")
    shape: tuple[int, ...] = getattr(patches, "shape", None) or ()
    if len(shape) != 4 or shape[3] != 3 or patches.dtype != np.uint8:
        raise ImageError(
            f"{file} does not hold 8-bit RGB patches. Give PatchCamelyon's _x file.",
            Code.IMAGE_UNSUPPORTED,
        )
    if np.prod(shape[1:], dtype=float) > _MAX_ENTRY_BYTES:
        raise ImageError(f"{file} holds patches of over 64 MB. Cut them smaller.", Code.OVER_LIMIT)
    if index >= shape[0]:
        raise ImageError(f"{file} has {shape[0]} patches, and none #{index}.", Code.FILE_MISSING)
    try:
        return np.asarray(patches[index])
    except OSError as cause:
        raise ImageError(
            f"{file} is damaged at patch {index} ({cause}). Copy it again.", Code.IMAGE_DAMAGED
        ) from None

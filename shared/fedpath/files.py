"""Reading small text files, writing atomically, and keeping a folder to one process."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR
from typing import BinaryIO

from filelock import FileLock, Timeout

from fedpath.codes import Code
from fedpath.errors import CodedError, DiskFullError, FedpathError, StateError

_SAMPLE_BYTES = 64 << 10


def read_bytes(path: Path, error: type[FedpathError], limit_mb: int) -> bytes:
    try:
        if path.stat().st_size > limit_mb << 20:
            message = f"{path} is over the limit of {limit_mb} MB. Is it the right file?"
            raise (
                error(message, Code.OVER_LIMIT) if issubclass(error, CodedError) else error(message)
            )
        return path.read_bytes()
    except OSError as cause:
        raise error(f"{path} cannot be read: {cause.strerror}. Check the path.") from None


def read_text(path: Path, error: type[FedpathError], limit_mb: int) -> str:
    try:
        return read_bytes(path, error, limit_mb).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise error(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
        ) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file, and the cure, when there is no room for it."""
    try:
        yield
    except OSError as cause:
        if cause.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFullError(
            f"The disk is full, so {path} cannot be written. Nothing is damaged: free some space, "
            "and repeat the command."
        ) from None


@contextmanager
def drafting(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
    """A reader, or a restart after a crash, finds the old content or the new, never a part."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(descriptor)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if durable:  # or after a power cut, a later file could outlive one that it refers to
            folder = os.open(path.parent, os.O_RDONLY)
            with suppress(OSError):  # some network file systems cannot
                os.fsync(folder)
            os.close(folder)


def write_atomic(path: Path, data: bytes, *, private: bool = False, durable: bool = True) -> None:
    with drafting(path, private=private, durable=durable) as file:
        file.write(data)


def remove_drafts(*folders: Path) -> None:
    """Those that a killed process left. Only the holder of the folders' lock may call this."""
    for folder in folders:
        for draft in folder.rglob(".*.part"):
            draft.unlink(missing_ok=True)


def fingerprint(path: Path) -> str:
    """Changes when the file is replaced, even under its old name and date."""
    try:
        status = path.stat()
        # A DICOM slide is a folder, which does not change when a file in it is overwritten.
        parts = map(fingerprint, sorted(path.iterdir())) if S_ISDIR(status.st_mode) else ()
    except OSError:
        return f"{path}|unreadable"
    return "|".join([f"{path}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}", *parts])


def content_id(path: Path) -> str:
    """The same for a copy, wherever it lies. It samples the file, which may be many GB."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]:
        size = file.stat().st_size
        digest.update(f"{size}|".encode())
        with file.open("rb") as stream:
            for start in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                digest.update(os.pread(stream.fileno(), _SAMPLE_BYTES, start))
    return digest.hexdigest()[:32]


@contextmanager
def exclusive(lock_file: Path, busy: str, wait_seconds: float = 0) -> Iterator[None]:
    """Holds a lock that the system frees when the process dies; `busy` explains a clash."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise StateError(busy) from None
    try:
        yield
    finally:
        lock.release()


def is_held(lock_file: Path) -> bool:
    try:
        with exclusive(lock_file, ""):
            return False
    except StateError:
        return True

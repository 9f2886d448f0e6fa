"""The frozen parts of models that a site has been sent, kept so that each is sent only once."""

from collections.abc import Sequence
from pathlib import Path

from fedpath.bundle import Model, sha256
from fedpath.errors import MessageError
from fedpath.files import write_atomic
from fedpath.messages.tasks import Task
from fedpath.models.parts import join_weights

MAX_PARTS = 4


def models_of(task: Task, blobs: Sequence[bytes], folder: Path) -> list[Model] | None:
    """None if a frozen part is neither held nor among the blobs that follow the trained parts."""
    count = len(task.models)
    digests = task.frozen or (None,) * count
    if len(blobs) < count or len(digests) != count:
        raise MessageError("the task lacks its weights")
    parts: dict[str | None, bytes] = {sha256(blob): blob for blob in blobs[count:]}
    for digest in set(filter(None, digests)):
        file = folder / f"{digest}.safetensors"
        if digest in parts:
            write_atomic(file, parts[digest])
        elif file.exists() and sha256(held := file.read_bytes()) == digest:
            parts[digest] = held
            file.touch()
        else:
            return None
    files = sorted(folder.glob("*.safetensors"), key=lambda file: -file.stat().st_mtime_ns)
    for file in files[MAX_PARTS:]:
        file.unlink()
    return [
        Model(spec, join_weights(parts.get(digest), trained))
        for spec, digest, trained in zip(task.models, digests, blobs, strict=False)
    ]

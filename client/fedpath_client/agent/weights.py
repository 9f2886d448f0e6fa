"""The weights that a site has fetched, kept by their hashes so that none travels twice."""

from pathlib import Path

from fedpath.bundle import Model, sha256
from fedpath.errors import MessageError
from fedpath.messages.tasks import Job
from fedpath.models.parts import join_weights
from fedpath_client.agent.link import Link

SPARE_FILES = 2
"""Kept besides those of the latest job."""


def models_of(job: Job, link: Link, folder: Path) -> list[Model]:
    if len(job.parts) != len(job.models):
        raise MessageError("the task lacks its weights")
    folder.mkdir(exist_ok=True)
    needed = {digest for parts in job.parts for digest in (parts.frozen, parts.trained) if digest}
    others = (file for file in folder.iterdir() if file.stem not in needed)
    for file in sorted(others, key=lambda file: -file.stat().st_mtime_ns)[SPARE_FILES:]:
        file.unlink()

    def read(digest: str) -> bytes:
        file = folder / f"{digest}.safetensors"
        if file.exists() and sha256(held := file.read_bytes()) == digest:
            file.touch()
            return held
        link.fetch(digest, file)
        return file.read_bytes()

    return [
        Model(spec, join_weights(read(parts.frozen) if parts.frozen else None, read(parts.trained)))
        for spec, parts in zip(job.models, job.parts, strict=True)
    ]

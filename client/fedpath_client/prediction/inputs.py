"""From the paths on a command line to cases."""

import os
from collections.abc import Sequence
from pathlib import Path

from fedpath.errors import ManifestError
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.manifest import read_manifest

_IMAGE_SUFFIXES = {
    *(".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".dcm"),
    *(".isyntax", ".vsi", ".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp"),
}


def cases_of(inputs: Sequence[Path], out: Path, mpp: float | None) -> list[Case]:
    """Each input is an image, a manifest, or a folder that is searched for images."""
    cases: dict[Path, Case] = {}
    for source in inputs:
        if source.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"):
            cases.update({case.path: case for case in read_manifest(source, labelled=False)})
            continue
        for file in _images_under(source, out) if source.is_dir() else [source]:
            path = file.parent.resolve() / file.name
            cases.setdefault(path, Case(path, patient=str(path), mpp=mpp))
    return list(cases.values())


def _images_under(folder: Path, out: Path) -> list[Path]:
    if folder.resolve() == out.resolve():
        raise ManifestError(f"{out} is both an input and --out. Write to a folder of its own.")

    def fail(error: OSError) -> None:
        raise error

    images = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if Path(parent, name).resolve() != out.resolve()]
        images += [Path(parent, name) for name in files if not name.startswith(".")]
    images = sorted(image for image in images if image.suffix.lower() in _IMAGE_SUFFIXES)
    if not images:
        raise ManifestError(f"{folder} holds no slide or patch image. Check the path.")
    return images

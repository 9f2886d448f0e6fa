"""From the paths on a command line to cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedpath.errors import ManifestError
from fedpath.imaging import archive
from fedpath.imaging.readers.scanner import dicom_series
from fedpath.imaging.slide import where_unstated
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.manifest import parse_manifest
from fedpath_client.cohort.scanning import scan

_LISTS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", *archive.SUFFIXES)


def cases_of(inputs: Sequence[Path], mpp: float | None) -> list[Case]:
    """Each input is an image, a manifest, an HDF5 file, or a folder that is searched for images."""
    cases: dict[Path, Case] = {}
    for source in inputs:
        if source.suffix.lower() in _LISTS:
            cases.update({case.path: case for case in _listed(source)})
            continue
        files = scan(source).images if source.is_dir() else [source]
        if not files:
            raise ManifestError(f"{source} holds no image. Check the path.")
        # A DICOM slide's own folder names it better than any one of its files does.
        if (
            source.is_dir()
            and len(files) == 1
            and dicom_series(files)
            and files[0].parent == source
        ):
            files = [source.resolve()]
        for file in files:
            path = file.parent.resolve() / file.name
            cases.setdefault(path, Case(path, patient="", mpp=where_unstated(path, mpp)))
    return list(cases.values())


def _listed(source: Path) -> list[Case]:
    """Only a patient whom the manifest names is staged."""
    manifest = parse_manifest(source, labelled=False)
    patients = {number: row.get("patient", "") for number, row in manifest.table}
    return [replace(case, patient=patients[case.row or 0]) for case in manifest.sound_cases()]

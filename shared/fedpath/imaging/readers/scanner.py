"""Scanners' own formats and DICOM, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.pixels import over_glass
from fedpath.imaging.readers.interface import DamagedRegionError, Header

# One for all handles, which would otherwise keep 32 MB each.
_DECODED_TILES = openslide.OpenSlideCache(64 << 20)


class ScannerReader:
    def __init__(self, path: Path) -> None:
        self._file = _one_series(path) if path.is_dir() else path
        self._handle = handle = self._open()
        across = self._number("aperio.MPP", "openslide.mpp-x")
        down = self._number("aperio.MPP", "openslide.mpp-y") or across
        self.header = Header(
            handle.properties["openslide.vendor"],
            *handle.dimensions,
            downsamples=handle.level_downsamples,
            mpp=(across, down) if across and down else None,
            bounds_origin=(
                self._number("openslide.bounds-x") or 0,
                self._number("openslide.bounds-y") or 0,
            ),
            icc_profile=self._profile(),
        )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        scale = self.header.downsamples[level]
        window = (round(x * scale), round(y * scale)), level, (width, height)
        try:
            region = self._handle.read_region(*window)
        except openslide.OpenSlideError:
            # After one error a handle fails every read, so this one may be another thread's.
            fresh = self._open()
            try:
                region = fresh.read_region(*window)
            except openslide.OpenSlideError as cause:
                raise DamagedRegionError(str(cause)) from None
            self._handle = fresh
        return over_glass(np.asarray(region))

    def close(self) -> None:
        self._handle.close()

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self._file)
        except openslide.OpenSlideError as cause:
            raise ImageError(
                f"{self._file} cannot be read as a slide ({cause}). Check that the copy is "
                "complete, or export it as OME-TIFF."
            ) from None
        handle.set_cache(_DECODED_TILES)
        return handle

    def _profile(self) -> bytes | None:
        try:
            profile = self._handle.color_profile
        except OSError:  # this matters only to a recipe that applies it, which will say so
            return b"unreadable"
        return profile.tobytes() if profile else None

    def _number(self, *keys: str) -> float | None:
        for key in keys:
            try:
                return float(self._handle.properties[key].replace(",", "."))
            except (KeyError, ValueError):
                continue
        return None


def dicom_series(files: list[Path]) -> list[Path]:
    """One file of each DICOM slide among them. From it OpenSlide finds the slide's others."""
    from pydicom import dcmread  # slow to import, and few sites need it

    series: dict[str, Path] = {}
    for file in sorted(files):
        if openslide.OpenSlide.detect_format(file) == "dicom":
            tags = dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
            series.setdefault(str(tags.get("SeriesInstanceUID")), file)
    return list(series.values())


def _one_series(folder: Path) -> Path:
    series = dicom_series([file for file in folder.iterdir() if file.is_file()])
    if len(series) != 1:
        raise ImageError(
            f"{folder} is a folder with {len(series)} DICOM slides. Name a folder that has "
            "exactly one, or one file of a slide.",
            Code.IMAGE_UNSUPPORTED,
        )
    return series[0]

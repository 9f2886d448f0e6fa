"""Aperio's SVS. OpenSlide describes it, and its JPEG tiles are decoded directly, for speed."""

from contextlib import suppress
from pathlib import Path

from fedpath.arrays import Pixels
from fedpath.errors import ImageError
from fedpath.imaging.readers.scanner import ScannerReader
from fedpath.imaging.readers.tiff import TiffReader


class AperioReader(ScannerReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._direct: dict[int, tuple[TiffReader, int]] = {}
        with suppress(ImageError):  # a layout that only OpenSlide knows
            tiff = TiffReader(path)
            sizes = self._handle.level_dimensions
            for size, level in tiff.jpeg_levels().items():
                if size in sizes:
                    self._direct[sizes.index(size)] = tiff, level

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        if level not in self._direct:
            return super().read(level, x, y, width, height)
        tiff, own_level = self._direct[level]
        return tiff.read(own_level, x, y, width, height)

    def close(self) -> None:
        super().close()
        self._direct.clear()

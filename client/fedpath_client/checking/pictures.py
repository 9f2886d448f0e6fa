"""Thumbnails with the tissue and the outlines drawn, and contact sheets of them."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Mask, Pixels
from fedpath.imaging.geometry import polygons
from fedpath.imaging.pixels import resized
from fedpath.imaging.tissue import Tissue
from fedpath.mammography.agreement import Box

_TISSUE_RGB, _TUMOUR_RGB = (0, 150, 60), (255, 215, 0)
_COLUMNS, _ROWS, _GAP_PX, _CAPTION_PX, _LEGEND_PX = 8, 10, 12, 34, 30
_LEGEND = "Green: tissue found.   Yellow: outlined tumour.   Red caption: a problem."


def fitted(image: Pixels, side_px: int) -> Pixels:
    height, width = (
        max(1, round(side * side_px / max(image.shape[:2]))) for side in image.shape[:2]
    )
    return resized(image, width, height).copy()


def annotated(tissue: Tissue, tumour: BaseGeometry, side_px: int) -> Pixels:
    picture = fitted(tissue.overview, side_px)
    return _outlined(picture, tissue.mask, tumour, tissue.scale * max(tissue.mask.shape) / side_px)


def with_breast(pixels: Pixels, mask: Mask | None, boxes: Sequence[Box], side_px: int) -> Pixels:
    picture = np.dstack([(fitted(pixels, side_px) >> 8).astype(np.uint8)] * 3)
    drawn = shapely.MultiPolygon([shapely.box(*box) for box in boxes])
    return picture if mask is None else _outlined(picture, mask, drawn, max(pixels.shape) / side_px)


def _outlined(picture: Pixels, tissue: Mask, tumour: BaseGeometry, scale: float) -> Pixels:
    height, width = picture.shape[:2]
    mask = (resized(tissue.view(np.uint8) * 255, width, height) > 127).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, _TISSUE_RGB, 1 + max(height, width) // 1000)
    rings = [
        (np.asarray(ring.coords) / scale).round().astype(np.int32)
        for polygon in polygons(tumour)
        for ring in (polygon.exterior, *polygon.interiors)
    ]
    cv2.polylines(picture, rings, True, _TUMOUR_RGB, 2)
    return picture


class ContactSheets:
    """Each page is written when it is full, so memory does not grow with the cohort."""

    def __init__(self, folder: Path, side_px: int) -> None:
        self._folder, self._side_px = folder, side_px
        self._cells: list[tuple[Pixels | None, str, str, bool]] = []
        self.pages: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("sheet-*.check.png"):
            stale.unlink()

    def add(self, picture: Pixels | None, name: str, detail: str, faulty: bool) -> None:
        self._cells.append((picture, name, detail, faulty))
        if len(self._cells) == _COLUMNS * _ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._cells:
            return
        side = self._side_px
        step_x, step_y = side + _GAP_PX, side + _CAPTION_PX + _GAP_PX
        rows = -(-len(self._cells) // _COLUMNS)
        page = Image.new("RGB", (_COLUMNS * step_x + _GAP_PX, rows * step_y + _LEGEND_PX), "white")
        draw, font = ImageDraw.Draw(page), ImageFont.load_default(12)
        draw.text((_GAP_PX, 8), _LEGEND, "black", font)
        for index, (picture, name, detail, faulty) in enumerate(self._cells):
            row, column = divmod(index, _COLUMNS)
            x, y = _GAP_PX + column * step_x, _LEGEND_PX + row * step_y
            draw.rectangle((x, y, x + side - 1, y + side - 1), "#dddddd")
            if picture is not None:
                corner = x + (side - picture.shape[1]) // 2, y + (side - picture.shape[0]) // 2
                page.paste(Image.fromarray(picture), corner)
            # The built-in font has no accents.
            plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name[-60:]))
            for line, text in enumerate((plain, detail)):
                while font.getlength(text) > side:
                    text = f"...{text[4:]}"
                draw.text(
                    (x, y + side + 3 + 15 * line), text, "#c00000" if faulty else "black", font
                )
        self.pages.append(self._folder / f"sheet-{len(self.pages) + 1:03}.check.png")
        page.save(self.pages[-1], compress_level=1)
        self._cells.clear()

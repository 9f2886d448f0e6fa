"""Examining one case's files as a run would read them, but briefly."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import CaseError
from fedpath.imaging.geometry import rasterise
from fedpath.imaging.patch import is_patch, read_patch, read_pixels
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import OVERVIEW_MPP, Tissue, find_tissue
from fedpath.imaging.view import SlideView
from fedpath.mammography.breast import breast_mask
from fedpath.mammography.reading import read_mammogram
from fedpath.mammography.tags import is_mammogram
from fedpath.outlines.reading import read_outlines
from fedpath.plan.mammography import MammogramRecipe
from fedpath.plan.recipe import AnyRecipe, Recipe
from fedpath_client.checking.pictures import annotated, fitted, with_breast
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.problem import Problem
from fedpath_client.cohort.readers import every_box

_OVERVIEW_PX = 1024
_PROBES, _PROBE_PX, _DEEP_PX = 4, 64, 2048


@dataclass(frozen=True)
class Scrutiny:
    recipe: AnyRecipe | None = None
    """With one, sizes and resolutions are checked against it too."""
    deep: bool = False
    """Decode every tile of every slide."""
    picture_px: int = 192


@dataclass
class Examined:
    case: Case
    problems: list[Problem] = field(default_factory=list)
    is_slide: bool = False
    is_mammogram: bool = False
    pixels_digest: bytes | None = None
    """Equal for two files with the same image."""
    picture: Pixels | None = None

    def note(self, code: Code, message: str) -> None:
        self.problems.append(Problem(code=code, row=self.case.row, message=message))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except CaseError as error:
            self.note(error.code, str(error))


def examine(case: Case, scrutiny: Scrutiny, *, picture_patch: bool = False) -> Examined:
    """A fault in the image does not hide one in the outlines."""
    result, recipe = Examined(case), scrutiny.recipe
    if isinstance(recipe, MammogramRecipe) or (not recipe and is_mammogram(case.path)):
        result.is_mammogram = True
        with result.noting_errors():
            _examine_mammogram(result, scrutiny.picture_px)
        return result
    slide = tissue = None
    with result.noting_errors():
        if recipe:
            patch = recipe.modality == "patch"
        else:
            patch = case.annotation is None and is_patch(case.path, None, case.mpp)
        if patch:
            pixels = (
                read_patch(case.path, recipe, case.mpp) if recipe else read_pixels(case.path)[0]
            )
            result.pixels_digest = hashlib.sha1(pixels.tobytes(), usedforsecurity=False).digest()
            result.picture = fitted(pixels, scrutiny.picture_px) if picture_patch else None
            return result
        result.is_slide = True
        with Slide(case.path, case.mpp) as slide:
            longest_um = max(slide.width, slide.height) * slide.mpp
            side_px = max(_OVERVIEW_PX, scrutiny.picture_px)
            mpp = max(OVERVIEW_MPP, longest_um / side_px)
            tissue = find_tissue(slide, mpp=mpp, picture_px=scrutiny.picture_px)
            result.pixels_digest = hashlib.sha1(
                tissue.overview.tobytes(), usedforsecurity=False
            ).digest()
            _probe(slide, tissue, scrutiny)

    tumour: BaseGeometry = shapely.Polygon()
    if case.annotation:
        with result.noting_errors():
            outlines = read_outlines(case.annotation)
            for warning in outlines.warnings(case.groups):
                result.note(Code.SHAPE_SKIPPED, warning)
            tumour = case.tumour_in(outlines, slide.header if slide else None)
    if tissue:
        outlined = rasterise(tumour, tissue.scale, tissue.mask.shape)
        if (outlined & tissue.mask).sum() < outlined.sum() / 2:
            result.note(
                Code.OUTLINES_OFF_TISSUE,
                f"Most of the tumour in {case.annotation} lies on glass or ink. Look at the "
                "picture, and check that it was drawn on this scan.",
            )
        result.picture = annotated(tissue, tumour, scrutiny.picture_px)
    return result


def _examine_mammogram(result: Examined, picture_px: int) -> None:
    path = result.case.path
    image, boxes = read_mammogram(path), every_box(result.case)
    result.pixels_digest = hashlib.sha1(image.pixels.tobytes(), usedforsecurity=False).digest()
    mask, (height, width) = None, image.pixels.shape
    try:
        mask = breast_mask(path, image)
    finally:  # one that is refused is pictured too
        result.picture = with_breast(image.pixels, mask, boxes, picture_px)
    for box in boxes:
        left, top, right, bottom = (np.array(box) * len(mask) / height).astype(int)
        if not mask[top : bottom + 1, left : right + 1].any():
            result.note(
                Code.OUTLINES_OFF_SLIDE,
                f"A box on {path.name} lies off the breast. Give it in that file's own pixels, of "
                f"which there are {width} x {height}.",
            )


def _probe(slide: Slide, tissue: Tissue, scrutiny: Scrutiny) -> None:
    if tissue.gaps:
        raise tissue.gaps[0]
    if isinstance(recipe := scrutiny.recipe, Recipe):
        SlideView(slide, recipe.mpp, None, recipe.colour_profile).read(0, 0, 1, 1)
    if scrutiny.deep:
        for level, downsample in enumerate(slide.header.downsamples):
            for y in range(0, int(slide.height / downsample), _DEEP_PX):
                for x in range(0, int(slide.width / downsample), _DEEP_PX):
                    slide.read(level, x, y, _DEEP_PX, _DEEP_PX)
        return
    cells = np.argwhere(tissue.mask)
    for cell in cells[np.linspace(0, len(cells) - 1, _PROBES).astype(int)]:
        y, x = (cell * tissue.scale).astype(int).tolist()
        slide.read(0, x, y, _PROBE_PX, _PROBE_PX)

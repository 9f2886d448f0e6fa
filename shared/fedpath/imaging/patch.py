"""A patch image as a recipe sees it."""

from pathlib import Path

from fedpath.arrays import Pixels
from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.archive import read_entry, split_entry
from fedpath.imaging.pixels import equalised, in_srgb, resized
from fedpath.imaging.readers.choice import reader_for
from fedpath.imaging.readers.flat import FlatReader, open_flat, rgb_of
from fedpath.plan.recipe import Recipe

MAX_SIDE_PX = 8192
MAX_TILES_ACROSS = 2
"""Only a patch's centre is scored, which says too little about a larger image."""
_LARGEST_USUAL_PATCH_PX = 1024


def is_patch(path: Path, recipe: Recipe | None, mpp: float | None) -> bool:
    """Whether a file is a small image without tiles; any other is taken as a slide."""
    if split_entry(path)[1] is not None:
        return True
    if reader_for(path) is not FlatReader:
        return False
    with open_flat(path) as image:
        if recipe is None:
            return max(image.size) <= _LARGEST_USUAL_PATCH_PX
        return (
            max(image.size) * (mpp or recipe.mpp) / recipe.mpp <= MAX_TILES_ACROSS * recipe.tile_px
        )


def read_pixels(path: Path) -> tuple[Pixels, bytes | None]:
    """As stored, with the ICC profile if there is one."""
    file, index = split_entry(path)
    if index is not None:
        return read_entry(file, index), None
    with open_flat(path) as image:
        if max(image.size) > MAX_SIDE_PX:
            raise ImageError(
                f"{path} is over {MAX_SIDE_PX} px a side, too large for a patch. "
                "A whole slide needs a plan for slides.",
                Code.PATCH_SIZE,
            )
        return rgb_of(image), image.info.get("icc_profile")


def read_patch(path: Path, recipe: Recipe, mpp: float | None = None) -> Pixels:
    """One tile. Without `mpp` the image must be exactly that; with it, its centre is taken."""
    pixels, profile = read_pixels(path)
    width, height = _size_in_recipe(path, pixels, recipe, mpp)
    if recipe.colour_profile == "srgb":
        pixels = in_srgb(pixels, profile, path)
    side = recipe.tile_px
    top, left = (height - side) // 2, (width - side) // 2
    tile = resized(pixels, width, height)[top : top + side, left : left + side]
    return equalised(tile, recipe.clahe)


def _size_in_recipe(
    path: Path, pixels: Pixels, recipe: Recipe, mpp: float | None
) -> tuple[int, int]:
    side, stored = recipe.tile_px, pixels.shape[1::-1]
    width, height = (round(length * (mpp or recipe.mpp) / recipe.mpp) for length in stored)
    if mpp is None and (width, height) != (side, side):
        fix = "Give its resolution in the manifest's `mpp` column, and its centre is used"
    elif not side <= min(width, height) <= max(width, height) <= MAX_TILES_ACROSS * side:
        fix = f"At {mpp} µm/px it is not 1 to {MAX_TILES_ACROSS} tiles across; cut it again"
    else:
        return width, height
    raise ImageError(
        f"{path} is {stored[0]} x {stored[1]} px, and the model takes patches of "
        f"{side} x {side} at {recipe.mpp:g} µm/px. {fix}. A whole slide needs a slide model.",
        Code.PATCH_SIZE,
    )

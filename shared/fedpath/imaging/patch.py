"""A patch image as a recipe sees it."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedpath.arrays import Pixels
from fedpath.errors import ImageError
from fedpath.imaging.pixels import equalised, over_glass, resized
from fedpath.plan.recipe import Recipe

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_COLOUR_MODES = ("RGB", "RGBA", "P", "CMYK", "YCbCr")
MAX_SIDE_PX = 8192
MAX_TILES_ACROSS = 2
"""Only a patch's centre is scored, which says too little about a larger image."""


def read_patch(path: Path, recipe: Recipe, mpp: float | None = None) -> Pixels:
    """One tile. Without `mpp` the image must be exactly that; with it, its centre is taken."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            width, height = _size_in_recipe(path, image, recipe, mpp)
            if image.mode == "RGB":
                pixels: Pixels = np.asarray(image)
            else:
                pixels = over_glass(np.asarray(image.convert("RGBA")))
    except FileNotFoundError:
        raise ImageError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as cause:
        raise ImageError(
            f"{path} cannot be read as an image ({cause}). Copy or export it again."
        ) from None
    side = recipe.tile_px
    top, left = (height - side) // 2, (width - side) // 2
    tile = resized(pixels, width, height)[top : top + side, left : left + side]
    return equalised(tile, recipe.clahe)


def _size_in_recipe(
    path: Path, image: Image.Image, recipe: Recipe, mpp: float | None
) -> tuple[int, int]:
    if image.mode not in _COLOUR_MODES:
        raise ImageError(f"{path} is not a colour image (mode {image.mode}). Export it as RGB.")
    side = recipe.tile_px
    width, height = (round(length * (mpp or recipe.mpp) / recipe.mpp) for length in image.size)
    if mpp is None and (width, height) != (side, side):
        fix = "Give its resolution in the manifest's `mpp` column, and its centre is used"
    elif not side <= min(width, height) <= max(width, height) <= MAX_TILES_ACROSS * side:
        fix = f"At {mpp} µm/px it is not 1 to {MAX_TILES_ACROSS} tiles across; cut it again"
    elif max(image.size) > MAX_SIDE_PX:
        fix = f"The limit is {MAX_SIDE_PX} px a side; shrink it"
    else:
        return width, height
    raise ImageError(
        f"{path} is {image.width} x {image.height} px, and the model takes patches of "
        f"{side} x {side} at {recipe.mpp:g} µm/px. {fix}. A whole slide needs a slide model."
    )

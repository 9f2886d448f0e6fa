"""Operations on pixel arrays that slides and patches share."""

import io
import math
from functools import lru_cache
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageCms

from fedpath.arrays import Pixels
from fedpath.errors import ImageError
from fedpath.plan.recipe import Clahe

GLASS = 255
MAX_FLAT_PIXELS = 400_000_000
"""Of an image without tiles, which has to be decoded whole."""


def spans(start: int, length: int, side: int, limit: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: each tile that a window touches, and where they overlap in each."""
    stop = min(start + length, limit)
    found = []
    for index in range(max(start, 0) // side, math.ceil(stop / side)):
        origin = index * side
        low, high = max(start, origin), min(stop, origin + side)
        if low < high:
            found.append(
                (index, slice(low - start, high - start), slice(low - origin, high - origin))
            )
    return found


def in_srgb(image: Pixels, profile: bytes | None, source: Path) -> Pixels:
    """An image without a profile is taken to be in sRGB already."""
    if not profile:
        return image
    try:
        return np.asarray(_to_srgb(profile).apply(Image.fromarray(image)))
    except (OSError, ImageCms.PyCMSError) as cause:
        raise ImageError(
            f"{source} has a colour profile that cannot be applied ({cause}). Export it again."
        ) from None


@lru_cache(16)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), "RGB", "RGB")


def over_glass(rgba: Pixels) -> Pixels:
    """RGB in which transparent areas are background rather than black tissue."""
    rgb = cast(Pixels, cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB))
    alpha = rgba[..., 3:]
    if alpha.min() == 255:
        return rgb
    return np.asarray(GLASS - ((GLASS - rgb.astype(np.uint16)) * alpha + 127) // 255, np.uint8)


def resized(image: Pixels, width: int, height: int) -> Pixels:
    if image.shape[:2] == (height, width):
        return image
    method = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return cast(Pixels, cv2.resize(image, (width, height), interpolation=method))


def equalised(image: Pixels, clahe: Clahe | None) -> Pixels:
    """CLAHE on the lightness of a colour image, or on a grey one of 8 or 16 bits."""
    if clahe is None:
        return image
    rows, columns = (max(1, round(side / clahe.cell_px)) for side in image.shape[:2])
    equaliser = cv2.createCLAHE(clahe.clip_limit, (columns, rows))
    if image.ndim == 2:
        return cast(Pixels, equaliser.apply(image))
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    lab[..., 0] = equaliser.apply(lab[..., 0])
    return cast(Pixels, cv2.cvtColor(lab, cv2.COLOR_LAB2RGB))

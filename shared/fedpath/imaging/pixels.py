"""Operations on pixel arrays that slides and patches share."""

from typing import cast

import cv2
import numpy as np

from fedpath.arrays import Pixels
from fedpath.plan.recipe import Clahe

GLASS = 255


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

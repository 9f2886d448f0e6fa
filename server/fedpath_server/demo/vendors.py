"""Simulated makers of mammography units, each with its own response and its own DICOM."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from fedpath.arrays import Floats, Pixels
from fedpath_server.demo.phantoms import MM_PER_PX


@dataclass(frozen=True)
class Vendor:
    bits: int
    gamma: float
    noise: float
    syntax: uid.UID = uid.ExplicitVRLittleEndian
    inverted: bool = False

    def write(
        self, path: Path, view: Floats, tags: Mapping[str, str], rng: np.random.Generator
    ) -> None:
        """With the side and view burnt in, and a window that leaves a tenth of the levels over."""
        noise = self.noise * rng.standard_normal(view.shape, np.float32)
        shown = (view.clip(0) ** self.gamma + noise * (view > 0)).clip(0, 1)
        marker = np.zeros(view.shape, np.uint8)
        corner = 30 if tags["ImageLaterality"] == "R" else view.shape[1] - 130, 50
        text = f"{tags['ImageLaterality']} {tags['ViewPosition']}"
        cv2.putText(marker, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 1, 1, 2)
        shown[marker > 0] = 1
        width = round(0.9 * 2**self.bits)
        stored = ((1 - shown if self.inverted else shown) * width).astype(np.uint16)
        window = {"WindowCenter": width // 2, "WindowWidth": width}
        spacing = {"ImagerPixelSpacing": [MM_PER_PX] * 2}
        write_dicom(
            path, stored, self.bits, self.syntax, self.inverted, {**tags, **window, **spacing}
        )


def write_dicom(
    path: Path,
    stored: Pixels,
    bits: int,
    syntax: uid.UID,
    inverted: bool,
    tags: Mapping[str, object],
) -> None:
    image = Dataset()
    image.SOPClassUID, image.Modality = uid.DigitalMammographyXRayImageStorageForPresentation, "MG"
    image.set_pixel_data(stored, "MONOCHROME1" if inverted else "MONOCHROME2", bits)
    for keyword, value in tags.items():
        setattr(image, keyword, value)
    if syntax == uid.RLELossless:
        image.compress(syntax, encoding_plugin="pydicom")
    elif syntax.is_compressed:
        image.PixelData = encapsulate([bytes(_encoded(stored, bits, syntax))])
        image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path, enforce_file_format=True)


def _encoded(stored: Pixels, bits: int, syntax: uid.UID) -> bytes | bytearray:
    if syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_encode(stored, codecformat="J2K", reversible=True)
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_encode(stored)
    if syntax == uid.JPEGLosslessSV1:
        return imagecodecs.jpeg8_encode(stored, lossless=True, bitspersample=bits)
    return imagecodecs.jpeg8_encode(stored, level=95, bitspersample=bits)

"""The files written for each slide: heatmap, overlay, and detections in three formats."""

import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from fedpath.arrays import Floats, Mask, Pixels
from fedpath.files import write_atomic
from fedpath.imaging.geometry import polygons
from fedpath.imaging.pixels import resized
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import Tissue
from fedpath.inference.cells import Heatmap
from fedpath.inference.detections import Detection
from fedpath.logits import probability
from fedpath.outlines.asap import asap_xml
from fedpath.outlines.qupath import qupath_geojson
from fedpath_client.cohort.table import write_table
from fedpath_client.prediction.slide_record import RECORD_SUFFIX, Lesion, SlideRecord

OVERLAY_SIDE_PX = (1024, 2048)
HEAT_RGB = (255, 200, 0)
_OUTLINE_RGB = (0, 110, 40)


def write_slide_files(
    stem: Path,
    slide: Slide,
    tissue: Tissue,
    heatmap: Heatmap,
    regions: Sequence[Detection],
    record: SlideRecord,
) -> None:
    """Only the tables have the faint regions. The record comes first, and so claims the stem."""
    record.save(stem.with_name(stem.name + RECORD_SUFFIX))
    columns = [name for name in Lesion.model_fields if name != "outline"]
    write_table(
        stem.with_name(f"{stem.name}.lesions.csv"),
        ["rank", *columns],
        (
            [rank, *(getattr(lesion, name) for name in columns)]
            for rank, lesion in enumerate(record.lesions, start=1)
        ),
    )
    chances = [float(probability(region.logit)) for region in regions]
    rows = [f"{p!r},{d.x:.0f},{d.y:.0f}\n" for p, d in zip(chances, regions, strict=True)]
    detections = [region for region in regions if not region.faint]
    areas = [
        (f"Detection {rank}: {chance:.3f}, {found.diameter_um / 1000:.2f} mm", found.outline)
        for rank, (chance, found) in enumerate(zip(chances, detections, strict=False), start=1)
    ]
    cells = np.where(np.isinf(heatmap.logits), np.nan, probability(heatmap.logits))
    contents = {
        ".csv": "".join(["probability,x,y\n", *rows]).encode(),
        ".detections.xml": asap_xml(areas),
        ".detections.geojson": qupath_geojson(areas, slide.header.bounds_origin),
        ".heatmap.tif": heatmap_tiff(cells, heatmap.unanalysed, heatmap.cell_px, heatmap.mpp),
        ".overlay.png": _png(overlay(tissue, heatmap, detections)),
    }
    for suffix, content in contents.items():
        write_atomic(stem.with_name(stem.name + suffix), content)
    if heatmap.doubt and not detections:  # `client score` would read an empty list as negative
        stem.with_name(f"{stem.name}.csv").unlink()


def overlay(tissue: Tissue, heatmap: Heatmap, detections: Sequence[Detection]) -> Pixels:
    """The overview, yellow in proportion to the probability, with each detection outlined.

    Tissue that was not analysed is darkened.
    """
    shape = tissue.mask.shape
    zoom = float(np.clip(max(shape), *OVERLAY_SIDE_PX)) / max(shape)
    height, width = (max(1, round(side * zoom)) for side in shape)
    scale = tissue.scale / zoom
    rows, columns = (
        np.minimum(((np.arange(pixels) + 0.5) * scale / heatmap.cell_px).astype(int), cells - 1)
        for pixels, cells in zip((height, width), heatmap.logits.shape, strict=True)
    )
    opacity = 0.6 * probability(heatmap.logits[np.ix_(rows, columns)])[..., None]
    picture = resized(tissue.overview, width, height) * (1 - opacity) + opacity * HEAT_RGB
    picture[heatmap.unanalysed[np.ix_(rows, columns)]] *= 0.4
    pixels: Pixels = picture.astype(np.uint8)
    rings = [
        (np.asarray(polygon.exterior.coords) / scale).round().astype(np.int32)
        for detection in detections
        for polygon in polygons(detection.outline)
    ]
    cv2.polylines(pixels, rings, True, _OUTLINE_RGB, 3)
    return pixels


def heatmap_tiff(
    values: Floats, unanalysed: Mask, cell_px: float, mpp: float | None = None
) -> bytes:
    """Probabilities, and NaN where nothing was scored. A second image marks unanalysed tissue."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        for image in (values.astype(np.float32), unanalysed.view(np.uint8)):
            tiff.write(
                image,
                photometric="minisblack",
                compression="zlib",
                resolution=(1e4 / (cell_px * mpp),) * 2 if mpp else None,
                resolutionunit="CENTIMETER" if mpp else None,
                metadata={"cell_px": cell_px},
            )
    return file.getvalue()


def _png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()

"""From a slide's file to its detections, in seconds, start-up included."""

import numpy as np
import tifffile

from measuring import measure
from speed.bench import heading, row
from speed.inputs import SLIDES, scanned, trained

MODELS = (("densenet-valid", 128), ("densenet-valid", 64), ("resnet18.a1_in1k", 224))
MAX_TILES = {"monai": 15_000, "tiatoolbox": 4_000}
"""A peer sits out a larger heatmap, which would take it many minutes."""


def run(bench):
    slides = [(scanned(bench, across, mpp).path, mpp) for across, mpp in SLIDES]
    bundles = [trained(bench, *model) for model in MODELS]
    for peer in MAX_TILES:  # so that no one pays for reading its libraries from the disk
        measure(bench.python(peer), "-c", f"import {peer}, timm")
    heading("Network", "Stride", "mm²", "µm/px", "fedpath", "MONAI", "TIAToolbox", "Ratio", "Tiles")
    for (name, stride), bundle in zip(MODELS, bundles, strict=True):
        for slide, mpp in slides:
            out = bench.emptied("heatmap")
            own, _ = measure("client", "predict", bundle, slide, "--out", out)
            cells = np.isfinite(heatmap_in(out)).sum()
            others = {
                peer: bench.time_peer(peer, f"{peer}_heatmap", bundle, slide, out / peer)
                for peer, limit in MAX_TILES.items()
                if cells <= limit
            }
            counts = [cells, *(np.isfinite(heatmap_in(out / peer)).sum() for peer in others)]
            row(
                *(name, stride, cells * (stride / 2000) ** 2, mpp, own),
                *(others.get(peer, "") for peer in MAX_TILES),
                min(others.values()) / own if others else "",
                ", ".join(map(str, counts)),
            )

    print()
    heading("Network", "Largest difference from MONAI's probabilities, in float32")
    for (name, _), bundle in list(zip(MODELS, bundles, strict=True))[::2]:
        out, slide = bench.emptied("heatmap"), slides[0][0]
        measure("client", "predict", bundle, slide, "--out", out, "--full-precision")
        bench.time_peer("monai", "monai_heatmap", bundle, slide, out / "monai", "--full-precision")
        row(name, float(np.nanmax(np.abs(heatmap_in(out) - heatmap_in(out / "monai")))))


def heatmap_in(folder):
    return tifffile.imread(next(folder.glob("*.heatmap.tif")))

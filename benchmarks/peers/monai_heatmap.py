"""BUNDLE SLIDE OUT [--full-precision]: a heatmap and detections, with MONAI."""

import sys
import time
from pathlib import Path

from fedpath.bundle import read_bundle
from peers.common import WORKERS, Network, detections_of, write_results
from peers.monai_slides import heatmap_of, resolution

bundle, slide, out = map(Path, sys.argv[1:4])
_, model = read_bundle(bundle)
network = Network.of(model, "--full-precision" not in sys.argv)
started = time.perf_counter()
logits, cell_px = heatmap_of(slide, network, model.spec.recipe, WORKERS)
write_results(out, logits, detections_of(logits, cell_px, resolution(slide), model.spec.thresholds))
(out / "seconds").write_text(str(time.perf_counter() - started))

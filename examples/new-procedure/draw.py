"""Draws the example's hospitals into the current folder."""

from pathlib import Path

import numpy as np

from fedpath_server.demo.hospitals import HELD_OUT_STAINS, TRAINING_STAINS, write_hospital

TRAINING, HELD_OUT = ["train"] * 20 + ["val"] * 10, ["test"] * 20
HOSPITALS = {
    "east": (TRAINING, ["sentinel"]),
    "north": (TRAINING, ["sentinel", "axillary"]),
    "west": (HELD_OUT * 2, ["sentinel"]),
    "central": (HELD_OUT * 2, ["axillary"]),
}

for seed, (name, (splits, procedures)) in enumerate(HOSPITALS.items()):
    stain, rng = (TRAINING_STAINS | HELD_OUT_STAINS)[name], np.random.default_rng(seed)
    write_hospital(Path("hospitals", name), stain, splits, rng, procedures)

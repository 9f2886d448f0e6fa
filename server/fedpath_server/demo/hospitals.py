"""Writing the demo's hospitals: pyramidal slides, ASAP outlines and a manifest each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile

from fedpath.arrays import Pixels
from fedpath.files import write_atomic
from fedpath.imaging.pixels import resized
from fedpath.outlines.asap import asap_xml
from fedpath.terminal import progress
from fedpath_server.demo.tissue import MPP, Stain, draw_node

TRAINING_STAINS = {
    "north": Stain((0.95, 1.25, 0.45), (0.10, 0.85, 0.35)),
    "south": Stain((0.70, 1.15, 0.55), (0.08, 1.05, 0.55)),
    "east": Stain((1.20, 1.20, 0.40), (0.18, 0.70, 0.25)),
}
HELD_OUT_STAINS = {
    "west": Stain((0.70, 0.95, 0.35), (0.07, 0.70, 0.35)),
    "central": Stain((1.15, 1.45, 0.60), (0.16, 1.00, 0.38)),
}
# Half of each split is positive: the fewest patients that sites report on and the gate accepts.
_TRAINING_SPLITS = ["train"] * 10 + ["val"] * 10
_HELD_OUT_SPLITS = ["test"] * 20


def write_hospitals(folder: Path) -> tuple[list[Path], list[Path]]:
    """The training and the held-out sites' folders. Those already there are kept."""
    stains = TRAINING_STAINS | HELD_OUT_STAINS
    with progress("Drawing hospitals", len(stains)) as advance:
        for seed, (name, stain) in enumerate(stains.items()):
            splits = _TRAINING_SPLITS if name in TRAINING_STAINS else _HELD_OUT_SPLITS
            if not (folder / name / "manifest.csv").exists():
                write_hospital(folder / name, stain, splits, np.random.default_rng(seed))
            advance(1)
    return [folder / name for name in TRAINING_STAINS], [folder / name for name in HELD_OUT_STAINS]


def write_hospital(
    folder: Path,
    stain: Stain,
    splits: list[str],
    rng: np.random.Generator,
    procedures: Sequence[str] = ("sentinel",),
) -> None:
    """Pairs of a negative and a positive slide take turns among the `procedures`."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["path,patient,label,annotation,procedure,split"]
    for index, split in enumerate(splits):
        stem, procedure = f"{folder.name}-{index:02}", procedures[index // 2 % len(procedures)]
        pixels, lesions = draw_node(rng, stain, index % 2 == 1, procedure)
        write_pyramid(folder / f"{stem}.tif", pixels, MPP)
        annotation = f"{stem}.xml" if lesions else ""
        if lesions:
            write_atomic(folder / annotation, asap_xml([("Metastasis", area) for area in lesions]))
        label = int(bool(lesions))
        rows.append(f"{stem}.tif,patient-{stem},{label},{annotation},{procedure},{split}")
    write_atomic(folder / "manifest.csv", "\n".join([*rows, ""]).encode())


def write_pyramid(path: Path, pixels: Pixels, mpp: float, steps: tuple[int, ...] = (1, 4)) -> None:
    height, width = pixels.shape[:2]
    with tifffile.TiffWriter(path) as tiff:
        for step in steps:
            tiff.write(
                resized(pixels, width // step, height // step),
                photometric="rgb",
                tile=(128, 128),
                compression="zlib",
                compressionargs={"level": 1},
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
            )

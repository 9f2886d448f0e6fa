"""Writing the demo's screening clinics: four phantoms for each exam, and a manifest."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from pydicom import uid

from fedpath.files import write_atomic
from fedpath.terminal import progress
from fedpath_server.demo.phantoms import SHAPE, Anatomy, Mass, draw_view
from fedpath_server.demo.vendors import Vendor

TRAINING_VENDORS = {
    "north": Vendor(12, gamma=1, noise=0.006),
    "south": Vendor(14, gamma=0.75, noise=0.01, syntax=uid.JPEGLosslessSV1, inverted=True),
    "east": Vendor(12, gamma=1.3, noise=0.008, syntax=uid.JPEGExtended12Bit),
}
HELD_OUT_VENDORS = {
    "west": Vendor(10, gamma=1.15, noise=0.012, syntax=uid.JPEG2000Lossless, inverted=True),
    "central": Vendor(16, gamma=0.85, noise=0.005, syntax=uid.JPEGLSLossless),
}
_COLUMNS = "path,patient,label,benign,finding,box_a,box_b,size_mm,er,split"


def write_clinics(
    folder: Path, train: int = 20, val: int = 10, test: int = 20
) -> tuple[list[Path], list[Path]]:
    """With that many exams each. Returns the training and the held-out sites' folders."""
    vendors = TRAINING_VENDORS | HELD_OUT_VENDORS
    with progress("Drawing clinics", len(vendors)) as advance:
        for seed, (name, vendor) in enumerate(vendors.items()):
            splits = (
                ["test"] * test if name in HELD_OUT_VENDORS else ["train"] * train + ["val"] * val
            )
            if not (folder / name / "manifest.csv").exists():
                write_clinic(folder / name, vendor, splits, np.random.default_rng(seed))
            advance(1)
    return [folder / name for name in TRAINING_VENDORS], [
        folder / name for name in HELD_OUT_VENDORS
    ]


def write_clinic(
    folder: Path, vendor: Vendor, splits: Sequence[str], rng: np.random.Generator
) -> None:
    """Every second exam has a cancer. Exam, side and view are left to the files' tags."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [_COLUMNS]
    for index, split in enumerate(splits):
        patient, ill = f"{folder.name}-{index:02}", (None, "L", None, "R")[index % 4]
        size, density = rng.uniform(0.85, 1.05), rng.uniform(0.5, 1.4)
        # The second reader is careful with most patients.
        slip = rng.choice([0.05, 1.2], p=[0.7, 0.3])
        for side in "LR":
            mass: Mass | None = "benign" if rng.random() < 0.25 else None
            mass = "malignant" if side == ill else mass
            anatomy = Anatomy(size, density, mass, rng.uniform(32, 56), rng.uniform(0.25, 0.65))
            pathology = f"{anatomy.radius_px - 27:.0f},{rng.choice(['positive', 'negative'])}"
            for view in ("CC", "MLO"):
                pixels, box = draw_view(anatomy, view, rng)
                if side == "R":
                    pixels = pixels[:, ::-1]
                    box = box and (SHAPE[1] - box[2], box[1], SHAPE[1] - box[0], box[3])
                name = f"{patient}-{side}-{view}.dcm"
                tags = {"PatientID": patient, "ImageLaterality": side, "ViewPosition": view}
                tags["StudyInstanceUID"] = uid.generate_uid(entropy_srcs=[patient])
                vendor.write(folder / name, pixels, tags, rng)
                shift = np.tile(rng.normal(0, slip * anatomy.radius_px, 2), 2)
                cells = [name, patient, int(side == ill), int(mass == "benign")]
                cells += ["mass", _cell(box), _cell(np.add(box, shift))] if box else [""] * 3
                cells += [pathology if side == ill else ",", split]
                rows.append(",".join(map(str, cells)))
    write_atomic(folder / "manifest.csv", "\n".join([*rows, ""]).encode())


def _cell(box: Iterable[float]) -> str:
    left, top, right, bottom = (max(0, round(value)) for value in box)
    return f"{left} {top} {max(right, left + 1)} {max(bottom, top + 1)}"

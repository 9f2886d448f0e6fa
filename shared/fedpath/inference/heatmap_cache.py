"""Heatmaps kept on disk, so that the same weights never score the same slide twice."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fedpath.bundle import sha256
from fedpath.files import drafting
from fedpath.imaging.slide import Slide
from fedpath.inference.cells import Heatmap
from fedpath.inference.scorer import Scorer

KEPT_MODELS = 6
"""Twice as many as one gate compares."""
_KEPT = ("logits", "cell_px", "unanalysed", "stain")
_READ_LATER = {"thresholds": {"probability", "faint_probability", "operating_probability"}}


@dataclass(frozen=True)
class HeatmapCache:
    """A folder for each model. Those that were used longest ago are dropped."""

    folder: Path

    def fetch(self, slide: Slide, scorer: Scorer, make: Callable[[], Heatmap]) -> Heatmap:
        design = scorer.spec.model_dump_json(exclude=_READ_LATER)
        own = self.folder / _name(design, scorer.hardware, version("fedpath"))
        own.mkdir(parents=True, exist_ok=True)
        own.touch()
        others = sorted(set(self.folder.iterdir()) - {own}, key=lambda f: -f.stat().st_mtime_ns)
        for other in others[KEPT_MODELS - 1 :]:
            shutil.rmtree(other)
        path = own / _name(slide.fingerprint, slide.mpp)
        with suppress(FileNotFoundError, EOFError, BadZipFile), np.load(path) as kept:
            logits, cell_px, unanalysed, stain = (kept[name] for name in _KEPT)
            return Heatmap(logits, float(cell_px), slide.mpp, unanalysed, None, tuple(stain))
        made = make()
        if not made.doubt:  # a fault in reading may pass
            with drafting(path) as file:
                np.savez_compressed(file, **{name: getattr(made, name) for name in _KEPT})
        return made


def _name(*parts: object) -> str:
    return sha256(ascii(parts).encode())[:32]

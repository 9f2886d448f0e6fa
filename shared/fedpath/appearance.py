"""What slides look like in the large, and whether one is unlike those that a model has met."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from fedpath.arrays import Pixels
from fedpath.records import Record

Stain = tuple[float, float, float]
"""The logarithm of the tissue's mean optical density, and red's and blue's shares of that."""

FAR_DEVIATIONS = 4
_LEAST_SPREAD = (0.15, 0.01, 0.01)
"""A few similar slides understate how much one laboratory's stain varies."""
_RESOLUTION_STEP = 2**0.25
_SAME_RESOLUTION = 1.25
_ENOUGH_PIXELS = 100_000


class SlideAppearance(NamedTuple):
    mpp: float
    stain: Stain


def stain_of(tissue: Pixels) -> Stain:
    """From rows of RGB. Only the darker half counts, or fat would pass for a pale stain."""
    some = -np.log((tissue[:: len(tissue) // _ENOUGH_PIXELS + 1] + 1.0) / 257)
    darkness = some.sum(axis=1)
    density = some[darkness >= np.median(darkness)].mean(axis=0)
    red, _, blue = (density / density.sum()).tolist()
    return math.log(density.mean()), red, blue


class Appearance(Record):
    """Of one site's slides."""

    resolutions: tuple[float, ...] = Field(max_length=32)
    """In µm/px, rounded to steps of a fifth; only those that enough patients' slides have."""
    stain_mean: Stain
    stain_spread: Stain

    @classmethod
    def of(cls, slides: Sequence[tuple[str, SlideAppearance]], min_patients: int) -> Self | None:
        """Each slide comes with its patient."""
        if len({patient for patient, _ in slides}) < min_patients:
            return None
        patients: dict[float, set[str]] = {}
        for patient, slide in slides:
            step = round(math.log(slide.mpp, _RESOLUTION_STEP))
            patients.setdefault(round(_RESOLUTION_STEP**step, 2), set()).add(patient)
        stains = np.array([slide.stain for _, slide in slides])
        return cls(
            resolutions=sorted(mpp for mpp, who in patients.items() if len(who) >= min_patients),
            stain_mean=stains.mean(axis=0).round(3).tolist(),
            stain_spread=stains.std(axis=0).round(3).tolist(),
        )

    def deviations(self, stain: Stain) -> float:
        spread = np.maximum(self.stain_spread, _LEAST_SPREAD)
        return float(np.abs(np.subtract(stain, self.stain_mean) / spread).max())


def outside_scope(
    slide: SlideAppearance, seen: Sequence[Appearance], model_mpp: float
) -> list[str]:
    """In what ways. Where nothing is known of the model's slides, only enlarging is one."""
    reasons = []
    known = sorted({mpp for site in seen for mpp in site.resolutions})
    if not known:
        if slide.mpp > model_mpp * _SAME_RESOLUTION:
            reasons.append(f"resolution: {slide.mpp:.2g} µm/px, enlarged to {model_mpp:g}")
    elif all(abs(math.log(slide.mpp / mpp, _SAME_RESOLUTION)) > 1 for mpp in known):
        listed = ", ".join(f"{mpp:g}" for mpp in known)
        reasons.append(f"resolution: {slide.mpp:.2g} µm/px, and the model has met {listed}")
    if seen and min(site.deviations(slide.stain) for site in seen) > FAR_DEVIATIONS:
        reasons.append("stain: far from that of every site whose slides the model has met")
    return reasons

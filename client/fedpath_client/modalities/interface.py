"""All that training, mining and evaluation know about a kind of case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Pixels, Points
from fedpath.inference.scorer import Scorer
from fedpath.metrics.outcome import Outcome
from fedpath_client.cohort.case import Case, SetAside


@dataclass(frozen=True)
class Finding:
    """What a model made of a labelled case."""

    case: Case
    outcome: Outcome
    tiles: int
    """How many tiles it took."""
    false_regions: Sequence[BaseGeometry] = ()
    """Called tumour, but known to be normal; the most confident first."""


class Modality(Protocol):
    """Instances are pickled to loader processes. A case that cannot be used raises `CaseError`."""

    def offers(self, case: Case, tumour: bool) -> bool:
        """Whether samples of that class can be drawn from the case, by its row alone."""

    def locate(
        self, case: Case, normal: int, tumour: int, rng: np.random.Generator
    ) -> tuple[Points, Points]:
        """The centres of up to that many normal and tumour samples."""

    def read_tile(self, case: Case, x: float, y: float) -> Pixels:
        """The sample centred there, as the recipe prepares it."""

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        """One finding for each case that is not added to `set_aside`."""

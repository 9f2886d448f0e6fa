"""All that training, mining and evaluation know about a kind of case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Floats, Pixels, Points
from fedpath.inference.scorer import Scorer
from fedpath.metrics.outcome import Outcome
from fedpath.plan.training import Augmentation
from fedpath_client.cohort.case import Case, SetAside

if TYPE_CHECKING:
    from albumentations import Compose


@dataclass(frozen=True)
class Finding:
    """What a model made of a labelled case."""

    case: Case
    outcome: Outcome | None
    """None if it counts together with an earlier case, as a breast's second view does."""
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

    def targets(self, case: Case, x: float, y: float) -> Floats:
        """What else a network's own loss may know of that sample."""

    def augmenter(self, settings: Augmentation) -> "Compose": ...

    def clear_of_tumour(self, case: Case, area: BaseGeometry) -> BaseGeometry:
        """The part of an area, marked as benign, from which normal samples may be drawn."""

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        """One finding for each case that is not added to `set_aside`."""


class Stained:
    """What slides and patches have in common."""

    def targets(self, case: Case, x: float, y: float) -> Floats:
        return np.empty(0, np.float32)

    def augmenter(self, settings: Augmentation) -> "Compose":
        from fedpath_client.training.augmentation import augmenter  # slow to import

        return augmenter(settings)


class OneSample:
    """What patches and mammograms have in common: the whole image is the sample."""

    def offers(self, case: Case, tumour: bool) -> bool:
        return case.positive == tumour and (tumour or not case.doubted)

    def locate(
        self, case: Case, normal: int, tumour: int, rng: np.random.Generator
    ) -> tuple[Points, Points]:
        return np.zeros((normal, 2)), np.zeros((tumour, 2))

    def clear_of_tumour(self, case: Case, area: BaseGeometry) -> BaseGeometry:
        return area if self.offers(case, tumour=False) else shapely.Polygon()

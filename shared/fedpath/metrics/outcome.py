"""One case as one model saw it. Every figure is made of these, and none of them leaves a site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedpath.appearance import SlideAppearance
from fedpath.arrays import Integers, Mask
from fedpath.metrics.lesions import MISSED, Matches

Size = Literal["negative", "itc", "micro", "macro"]


@dataclass(frozen=True)
class Outcome:
    patient: str
    positive: bool
    score: float
    matches: Matches | None = None
    """None where FROC does not apply: a patch, or a slide whose tumour is not all outlined."""
    called_from: float = MISSED
    """The operating threshold. A detection that scores less is on the curves, but makes no call."""
    tile_counts: Integers | None = None
    """Of an outlined slide's normal and tumour tiles, by their scores."""
    sizes: tuple[Size, Size] | None = None
    """Of a slide's largest metastasis, in truth and as called."""
    name: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Those of the manifest that make subgroups."""
    appearance: SlideAppearance | None = None

    @property
    def called(self) -> bool:
        return self.score > MISSED and self.score >= self.called_from

    @property
    def has_lesions(self) -> bool:
        return self.matches is not None and len(self.matches.lesion_scores) > 0

    @property
    def false_calls(self) -> int:
        return int((self.matches.false_scores >= self.called_from).sum()) if self.matches else 0


def patients_of(outcomes: Sequence[Outcome]) -> tuple[Integers, Mask]:
    """Each case's patient as a number, and for each patient whether any case is positive."""
    names, patient_of = np.unique([outcome.patient for outcome in outcomes], return_inverse=True)
    positive = np.zeros(len(names), bool)
    positive[patient_of[[case for case, o in enumerate(outcomes) if o.positive]]] = True
    return patient_of, positive

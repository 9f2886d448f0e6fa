"""What triage and review need to know of one predicted slide or mammogram."""

from collections.abc import Sequence
from typing import Literal, Self

import shapely

from fedpath.inference.detections import Detection
from fedpath.logits import probability
from fedpath.metrics.staging import size_of
from fedpath.records import Record, Stored

RECORD_SUFFIX = ".record.json"


class Lesion(Record):
    kind: Literal["macro", "micro", "itc", "salient", "faint"]
    """A faint one is under the operating threshold, and makes no call."""
    probability: float
    size_mm: float | None
    """A mammogram's salient region says where the model looked, and not how large a lesion is."""
    x: int
    y: int
    outline: str
    """Well-known text, in level-0 pixels."""

    @classmethod
    def of(cls, region: Detection, is_speck: bool = False) -> Self:
        return cls(
            kind="faint" if region.faint else "itc" if is_speck else size_of(region.diameter_um),
            probability=float(probability(region.logit)),
            size_mm=round(region.diameter_um / 1000, 3),
            x=round(region.x),
            y=round(region.y),
            outline=shapely.to_wkt(region.outline, rounding_precision=1),
        )


def ranked_lesions(regions: Sequence[Detection], specks: Sequence[Detection]) -> list[Lesion]:
    """Metastases by score, then isolated tumour cells, then faint regions."""
    lesions = [*map(Lesion.of, regions), *(Lesion.of(speck, is_speck=True) for speck in specks)]
    return sorted(lesions, key=lambda lesion: {"itc": 1, "faint": 2}.get(lesion.kind, 0))


class SlideRecord(Stored):
    path: str
    cell_px: float
    lesions: tuple[Lesion, ...]
    features: tuple[float, ...]
    """Of the heatmap, for triage."""

"""Predicting mammograms, with each one's saliency drawn where it lies in the file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely

from fedpath.arrays import Floats, Pixels
from fedpath.errors import CaseError
from fedpath.files import write_atomic
from fedpath.inference.scorer import Scorer
from fedpath.logits import probability
from fedpath.mammography.breast import over_original
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.exams import EXAM_COLUMNS
from fedpath_client.modalities.mammograms import Mammograms, Scored
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_files import HEAT_RGB, heatmap_tiff
from fedpath_client.prediction.slide_record import RECORD_SUFFIX, Lesion, SlideRecord

_CELLS = 256
"""Along a saliency map's longer side."""
_REGIONS = 3
_OPACITY = 0.6


@dataclass(frozen=True)
class MammogramPredictor:
    modality: Mammograms
    scorer: Scorer
    results: ResultFolder

    def cells(self, case: Case) -> dict[str, str | None]:
        return {name: getattr(self.modality.views[case], name) or None for name in EXAM_COLUMNS}

    def seen_with(self, case: Case) -> Sequence[Case | None]:
        hanging = self.modality.hanging_of(self.modality.views[case])
        return [view.case if view else None for view in hanging]

    def __call__(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Prediction]]:
        set_aside = SetAside()
        for exam in self.modality.scored(cases, self.scorer, saliency=True):
            for view, found in exam.items():
                if isinstance(found, CaseError):
                    set_aside.add(view.case, found)
                    yield view.case, Prediction.failed(view.case.path, set_aside[view.case.path])
                else:
                    yield view.case, self._written(view.case.path, found)

    def _written(self, path: Path, found: Scored) -> Prediction:
        score, stem = float(probability(found.logit)), self.results.stem_for(path)
        is_called = score >= self.scorer.spec.thresholds.calling_probability
        _write_files(self.results.folder / stem, path, found, is_called)
        call = "positive" if is_called else "negative"
        return Prediction(path=str(path), score=score, call=call, files=stem)


def _write_files(stem: Path, source: Path, found: Scored, is_called: bool) -> None:
    """The record comes first, and so claims the stem."""
    original, cell_px = found.breast.original, -(-max(found.breast.original_shape) // _CELLS)
    assert found.saliency is not None and original is not None
    saliency = over_original(found.saliency, found.breast, cell_px)
    lesions = _salient_regions(saliency, cell_px, is_called)
    record = SlideRecord(path=str(source), cell_px=cell_px, lesions=lesions, features=())
    record.save(stem.with_name(stem.name + RECORD_SUFFIX))
    contents = {
        ".heatmap.tif": heatmap_tiff(saliency, np.zeros(saliency.shape, bool), cell_px),
        ".overlay.png": cv2.imencode(".png", _overlay(original, saliency, cell_px))[1].tobytes(),
    }
    for suffix, content in contents.items():
        write_atomic(stem.with_name(stem.name + suffix), content)


def _salient_regions(saliency: Floats, cell_px: int, is_called: bool) -> list[Lesion]:
    """Where the map is over half its peak."""
    strong = (saliency > saliency.max() / 2).view(np.uint8)
    count, parts = cv2.connectedComponents(strong)
    peaks = [int((saliency * (parts == part)).argmax()) for part in range(1, count)]
    lesions = []
    for peak in sorted(peaks, key=lambda at: -saliency.flat[at])[:_REGIONS]:
        cells = np.argwhere(parts == parts.flat[peak])[:, ::-1]
        outline = shapely.MultiPoint((cells + 0.5) * cell_px).convex_hull.buffer(cell_px / 2, 1)
        row, column = divmod(peak, saliency.shape[1])
        lesions.append(
            Lesion(
                kind="salient" if is_called else "faint",
                probability=float(saliency.flat[peak]),
                size_mm=None,
                x=round((column + 0.5) * cell_px),
                y=round((row + 0.5) * cell_px),
                outline=shapely.to_wkt(outline, rounding_precision=1),
            )
        )
    return lesions


def _overlay(pixels: Pixels, saliency: Floats, cell_px: int) -> Pixels:
    """Blue, green and red, with the file's own rows and columns."""
    grey, (height, width) = cv2.convertScaleAbs(pixels, alpha=1 / 257), pixels.shape
    cells = cv2.convertScaleAbs(saliency, alpha=255 * _OPACITY)
    opacity = cv2.resize(cells, None, fx=cell_px, fy=cell_px)[:height, :width]
    under = cv2.multiply(grey, cv2.bitwise_not(opacity), scale=1 / 255)
    colours = [cv2.addWeighted(under, 1, opacity, part / 255, 0) for part in HEAT_RGB[::-1]]
    return np.asarray(cv2.merge(colours))

"""Scoring any system's detections, given as one CSV file for each slide."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpath.arrays import Floats
from fedpath.errors import CaseError, DetectionsError, ManifestError
from fedpath.files import read_text
from fedpath.imaging.slide import Slide
from fedpath.metrics.outcome import Outcome
from fedpath.terminal import progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.table import DELIMITERS, parse_number, rows_of
from fedpath_client.evaluation.outcomes import slide_outcome
from fedpath_client.prediction.results import recorded_results

MAX_FILE_MB = 64
_COLUMNS = ["probability", "x", "y"]


def outcomes_of_detections(
    cases: Sequence[Case], folder: Path, set_aside: SetAside, threshold: float | None = None
) -> list[Outcome]:
    """By default `threshold` is the one that `predict` used; else every detection is a call."""
    if not folder.is_dir():
        raise ManifestError(f"{folder} is not a folder. Give the one with the detection files.")
    results = recorded_results(folder)
    recorded = results.predictions if results else {}
    if threshold is None:
        threshold = (results.threshold if results else None) or 0
    listed = Counter(case.path.stem for case in cases)
    predicted = Counter(Path(path).stem for path in recorded)
    outcomes = []
    with progress("Scoring slides", len(cases)) as advance:
        for case in cases:
            stem, own = case.path.stem, recorded.get(str(case.path))
            try:
                if own and own.problem:
                    raise DetectionsError(own.problem)
                if own and own.files:
                    stem = own.files
                elif max(listed[stem], predicted[stem]) > 1:
                    raise DetectionsError(
                        f"{case.path} shares {stem}.csv with another slide. Rename one."
                    )
                detections = read_detections(folder / f"{stem}.csv")
                outcomes.append(_outcome(case, detections, threshold))
            except CaseError as error:
                set_aside.add(case, error)
            advance(1)
    return outcomes


def _outcome(case: Case, detections: Floats, threshold: float) -> Outcome:
    if case.mpp is not None and not case.path.exists():
        return slide_outcome(case, case.read_tumour(), case.mpp, detections, threshold)
    with Slide(case.path, case.mpp) as slide:
        tumour = case.read_tumour(slide.header)
        return slide_outcome(case, tumour, slide.mpp, detections, threshold)


def read_detections(path: Path) -> Floats:
    """Rows of probability, x, y. A header is optional; an empty file means no detection."""
    text = read_text(path, DetectionsError, MAX_FILE_MB)
    # A comma may also be the decimal mark, so it separates only when nothing else does.
    delimiter = next((mark for mark in DELIMITERS[::-1] if mark in text), ",")
    try:
        rows = list(rows_of(text, delimiter))
    except csv.Error as cause:
        raise DetectionsError(f"{path} is not valid CSV ({cause}). Check its quotes.") from None
    if rows and [cell.lower() for cell in rows[0][1] if cell] == _COLUMNS:
        del rows[0]
    marks = {mark for _, cells in rows for cell in cells for mark in ".," if mark in cell}
    if len(marks) > 1:
        raise DetectionsError(
            f"{path} has numbers with both points and commas, so 1,234 could mean two things. "
            "Save it without thousands separators."
        )
    table = np.empty((len(rows), 3))
    for index, (number, cells) in enumerate(rows):
        values = [parse_number(cell) for cell in cells if cell]
        if len(values) != 3 or not np.isfinite(values).all() or not 0 <= values[0] <= 1:
            raise DetectionsError(
                f"{path}, row {number} is {delimiter.join(cells)!r:.80}. Write probability,x,y "
                "with a probability from 0 to 1 and a position in level-0 pixels."
            )
        table[index] = values
    return table[table[:, 0] > 0]

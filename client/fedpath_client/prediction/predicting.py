"""Predicting each case that is not yet done, and keeping a folder's rows true to the files."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from fedpath.bundle import sha256
from fedpath.files import fingerprint
from fedpath.inference.scorer import Scorer
from fedpath.mammography.tags import tags_of
from fedpath.plan.mammography import MammogramRecipe
from fedpath.terminal import log, progress
from fedpath_client.cohort.case import Case
from fedpath_client.modalities.choice import mammograms_for
from fedpath_client.prediction.mammograms import MammogramPredictor
from fedpath_client.prediction.results import ResultFolder, Source
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.tissue import TissuePredictor
from fedpath_client.triage.sorting import Triage, sorted_by

_WORK_PER_SAVE = 20
"""The tables are saved when this many times as long has passed as the last saving took."""
_NOT_REACHED = "The run ended before this case. Repeat the command."

_Cells = Mapping[str, str | None]


class _Predictor(Protocol):
    def cells(self, case: Case) -> _Cells:
        """Those of its row that say where in the patient it is from."""

    def seen_with(self, case: Case) -> Sequence[Case | None]:
        """The images on which its score depends."""

    def __call__(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Prediction]]: ...


def predict(
    cases: Sequence[Case], scorer: Scorer, results: ResultFolder, triage: Triage | None = None
) -> list[Prediction]:
    cases = [_as_before(case, results) for case in cases]
    if isinstance(scorer.spec.recipe, MammogramRecipe):
        cases = [
            replace(case, patient=case.patient or tags_of(case.path).patient) for case in cases
        ]
    predictor = _predictor(cases, scorer, results)
    revisions = {case: _revision(predictor.seen_with(case), scorer) for case in cases}
    whose = {case: {"patient": case.patient or None, **predictor.cells(case)} for case in cases}
    for row in _others(whose, results):
        if row.status in ("failed", "pending") and not Path(row.path).exists():
            results.drop(row)  # a wrong path, which the manifest no longer has

    def add(case: Case, prediction: Prediction, content: str | None = None) -> None:
        for row in results.moved(content) if content else ():
            results.drop(row)
            if not case.patient and row.patient:
                whose[case] = {"patient": row.patient, **row.cells}
        sorted_row = sorted_by(triage, prediction.replace(**whose[case]), results.record_of)
        is_new = prediction is not results.predictions.get(prediction.path)
        results.add(
            sorted_row, Source(revision=revisions[case], content=content) if is_new else None
        )

    waiting = []
    for case in cases:
        earlier = results.finished(case.path, revisions[case])
        waiting += [] if earlier else [case]
        add(
            case, earlier or Prediction(path=str(case.path), status="pending", problem=_NOT_REACHED)
        )
    if len(waiting) < len(cases):
        log.info("%d of %d cases were predicted before.", len(cases) - len(waiting), len(cases))
    try:
        with progress("Predicting", len(waiting)) as advance:
            save_at = 0.0
            for case, prediction in predictor(waiting):
                add(case, prediction, case.content() if prediction.files else None)
                if (now := time.monotonic()) >= save_at:
                    results.save()
                    save_at = now + _WORK_PER_SAVE * (time.monotonic() - now)
                advance(1)
    finally:  # an interrupted run keeps what it finished
        results.save()
    for row in _others(whose, results):
        log.warning("Patient %s's result also counts %s, from before.", row.patient, row.path)
    return [results.predictions[str(case.path)] for case in cases]


def _predictor(cases: Sequence[Case], scorer: Scorer, results: ResultFolder) -> _Predictor:
    spec = scorer.spec
    if not isinstance(spec.recipe, MammogramRecipe):
        return TissuePredictor(scorer, results)
    paths = filter(Path.exists, map(Path, results.predictions))
    known = {
        case.path: case for case in (*(_as_before(Case(p, ""), results) for p in paths), *cases)
    }
    cohort = [known[path] for path in sorted(known)]
    return MammogramPredictor(
        mammograms_for(spec.recipe, spec.architecture, cohort), scorer, results
    )


def _as_before(case: Case, results: ResultFolder) -> Case:
    """A file that is named without its manifest keeps what that said of it."""
    if case.patient or not (earlier := results.predictions.get(str(case.path))):
        return case
    with suppress(OSError):
        # A new scan of a slide is still its patient's, but a mammogram's tags may say otherwise.
        if results.of_mammograms and results.content_of(case.path) != case.content():
            return case
    cells = earlier.cells | {name: cell for name, cell in case.subgroups.items() if cell}
    return replace(case, patient=earlier.patient or "", subgroups=cells)


def _others(whose: Mapping[Case, _Cells], results: ResultFolder) -> list[Prediction]:
    """The rows of these patients, or exams, that this run does not list."""
    named = {(cells["patient"], cells.get("exam")) for cells in whose.values() if cells["patient"]}
    paths, rows = {str(case.path) for case in whose}, results.predictions.values()
    return [row for row in rows if (row.patient, row.exam) in named and row.path not in paths]


def _revision(cases: Sequence[Case | None], scorer: Scorer) -> str:
    files = [case and (fingerprint(case.files[0]), case.mpp) for case in cases]
    return sha256(ascii((files, scorer.hardware.arithmetic)).encode())[:32]

"""Predicting each case that is not yet done. The file decides whether it is a slide or a patch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedpath.appearance import SlideAppearance, outside_scope
from fedpath.bundle import sha256
from fedpath.errors import CaseError
from fedpath.files import fingerprint
from fedpath.imaging.patch import is_patch
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.inference.detections import find_detections, find_specks
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.scorer import Scorer
from fedpath.logits import probability
from fedpath.metrics.staging import NODE_COLUMN, call_of
from fedpath.plan.mammography import MammogramRecipe
from fedpath.terminal import log, progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.exams import EXAM_COLUMNS
from fedpath_client.modalities.choice import mammograms_for
from fedpath_client.modalities.patches import Patches
from fedpath_client.prediction.mammograms import predict_mammograms
from fedpath_client.prediction.results import ResultFolder, Source
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_files import OVERLAY_SIDE_PX, write_slide_files
from fedpath_client.prediction.slide_record import SlideRecord, ranked_lesions
from fedpath_client.triage.features import heatmap_features
from fedpath_client.triage.sorting import Triage, sorted_by

_WORK_PER_SAVE = 20
"""The tables are saved when this many times as long has passed as the last saving took."""
_NOT_REACHED = "The run ended before this case. Repeat the command."


def predict(
    cases: Sequence[Case], scorer: Scorer, results: ResultFolder, triage: Triage | None = None
) -> list[Prediction]:
    cases = [_as_before(case, results.predictions.get(str(case.path))) for case in cases]
    for row in _others(cases, results):
        if row.status in ("failed", "pending") and not Path(row.path).exists():
            results.drop(row)  # a wrong path, which the manifest no longer has
    revisions = {case: _revision(case, scorer) for case in cases}
    spec, whose = scorer.spec, {case: _whose(case) for case in cases}
    predictions = partial(_predictions, scorer=scorer, results=results)
    if isinstance(spec.recipe, MammogramRecipe):
        earlier_rows = (row for row in results.predictions.values() if row.status == "ok")
        known = [_as_before(Case(Path(row.path), ""), row) for row in earlier_rows]
        cohort = {case.path: case for case in (*filter(lambda c: c.path.exists(), known), *cases)}
        modality = mammograms_for(
            spec.recipe, spec.architecture, [cohort[p] for p in sorted(cohort)]
        )
        predictions = partial(predict_mammograms, modality=modality, scorer=scorer, results=results)
        for case in cases:
            view = modality.views[case]
            whose[case] |= {name: getattr(view, name) or None for name in EXAM_COLUMNS}
            hanging = [
                other and _revision(other.case, scorer) for other in modality.hanging_of(view)
            ]
            revisions[case] = sha256(ascii(hanging).encode())[:32]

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
            for case, prediction in predictions(waiting):
                add(case, prediction, case.content() if prediction.files else None)
                if (now := time.monotonic()) >= save_at:
                    results.save()
                    save_at = now + _WORK_PER_SAVE * (time.monotonic() - now)
                advance(1)
    finally:  # an interrupted run keeps what it finished
        results.save()
    for row in _others(cases, results):
        log.warning("Patient %s's result also counts %s, from before.", row.patient, row.path)
    return [results.predictions[str(case.path)] for case in cases]


def _as_before(case: Case, earlier: Prediction | None) -> Case:
    """A file that is named without its manifest keeps what that said of it."""
    if not earlier or case.patient:
        return case
    cells = earlier.cells | {name: cell for name, cell in case.subgroups.items() if cell}
    return replace(case, patient=earlier.patient or "", subgroups=cells)


def _whose(case: Case) -> dict[str, str | None]:
    return {"patient": case.patient or None, "node": case.subgroups.get(NODE_COLUMN) or None}


def _others(cases: Sequence[Case], results: ResultFolder) -> list[Prediction]:
    """These patients' rows that this run does not list."""
    patients, paths = {case.patient for case in cases}, {str(case.path) for case in cases}
    return [
        r for r in results.predictions.values() if r.patient in patients and r.path not in paths
    ]


def _revision(case: Case, scorer: Scorer) -> str:
    parts = fingerprint(case.files[0]), case.mpp, scorer.hardware.arithmetic
    return sha256(ascii(parts).encode())[:32]


def _predictions(
    cases: Sequence[Case], scorer: Scorer, results: ResultFolder
) -> Iterator[tuple[Case, Prediction]]:
    set_aside, recipe, patches = SetAside(), scorer.spec.tiling, []

    def failed(case: Case) -> tuple[Case, Prediction]:
        return case, Prediction.failed(case.path, set_aside[case.path])

    for case in cases:
        try:
            if is_patch(case.path, recipe, case.mpp):
                patches.append(case)
            else:
                yield case, _predict_slide(case, scorer, results)
        except CaseError as error:
            set_aside.add(case, error)
            yield failed(case)
    for finding in Patches(recipe).examine(patches, scorer, set_aside):
        case, outcome = finding.case, finding.outcome
        assert outcome
        score, call = (
            float(probability(outcome.score)),
            "positive" if outcome.called else "negative",
        )
        yield case, Prediction(path=str(case.path), score=score, call=call)
    yield from (failed(case) for case in patches if case.path in set_aside)


def _predict_slide(case: Case, scorer: Scorer, results: ResultFolder) -> Prediction:
    with Slide(case.path, case.mpp) as slide:
        tissue = find_tissue(slide, picture_px=OVERLAY_SIDE_PX[0])
        heatmap = make_heatmap(slide, tissue, scorer)
    spec = scorer.spec
    regions, specks = (find(heatmap, spec.thresholds) for find in (find_detections, find_specks))
    record = SlideRecord(
        path=str(case.path),
        cell_px=heatmap.cell_px,
        lesions=ranked_lesions(regions, specks),
        features=heatmap_features(heatmap),
    )
    stem = results.stem_for(case.path)
    write_slide_files(results.folder / stem, slide, tissue, heatmap, regions, record)
    spans_um = [region.diameter_um for region in regions if not region.faint]
    largest_um = max(spans_um or [speck.diameter_um for speck in specks], default=0)
    unanalysed = int(heatmap.unanalysed.sum())
    appearance = SlideAppearance(slide.mpp, tissue.stain)
    if unlike := "; ".join(outside_scope(appearance, results.card.seen, spec.tiling.mpp)):
        log.warning("%s is outside the model's scope, in %s.", case.path, unlike)
    prediction = Prediction(
        path=str(case.path),
        score=float(probability(max((region.logit for region in regions), default=float("-inf")))),
        call=call_of(spans_um, bool(specks)),
        detections=len(spans_um),
        largest_mm=round(largest_um / 1000, 3),
        unanalysed_share=round(unanalysed / (unanalysed + heatmap.tiles), 4),
        unanalysed_mm2=round(unanalysed * heatmap.cell_mm**2, 2),
        mpp=slide.mpp,
        files=stem,
        outside_scope=unlike or None,
    )
    if heatmap.doubt is None:
        return prediction
    log.warning("Only partly analysed: %s", heatmap.doubt)
    uncalled = {} if prediction.is_positive else {"score": None, "call": None}
    return prediction.replace(status="partial", problem=str(heatmap.doubt), **uncalled)

"""Predicting each case. The file decides whether it is a slide or a patch."""

from collections.abc import Sequence

from fedpath.errors import CaseError
from fedpath.imaging.patch import is_patch
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.inference.detections import find_detections
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.scorer import Scorer
from fedpath.logits import probability
from fedpath.terminal import log, progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.patches import Patches
from fedpath_client.prediction.results import Prediction, ResultFolder
from fedpath_client.prediction.slide_files import OVERLAY_SIDE_PX, write_slide_files


def predict(cases: Sequence[Case], scorer: Scorer, results: ResultFolder) -> list[Prediction]:
    set_aside = SetAside()
    done: dict[Case, Prediction] = {}
    patches = []
    for case in cases:
        try:
            patches += [case] if is_patch(case.path, scorer.spec.recipe, case.mpp) else []
        except CaseError as error:
            set_aside.add(case, error)
    try:
        with progress("Predicting", len(cases)) as advance:
            for finding in Patches(scorer.spec.recipe).examine(patches, scorer, set_aside):
                outcome = finding.outcome
                done[finding.case] = _called(finding.case, outcome.score, outcome.called)
                advance(1)
            for case in cases:
                if case not in done and case.path not in set_aside:
                    try:
                        done[case] = _predict_slide(case, scorer, results)
                    except CaseError as error:
                        set_aside.add(case, error)
                    advance(1)
    finally:  # an interrupted run keeps what it finished
        for case in cases:
            if problem := set_aside.get(case.path):
                done[case] = Prediction(path=str(case.path), status="failed", problem=problem)
            if case in done:
                results.add(done[case])
        results.save()
    return [done[case] for case in cases]


def _called(case: Case, logit: float, positive: bool) -> Prediction:
    call = "positive" if positive else "negative"
    return Prediction(path=str(case.path), score=float(probability(logit)), call=call)


def _predict_slide(case: Case, scorer: Scorer, results: ResultFolder) -> Prediction:
    with Slide(case.path, case.mpp) as slide:
        tissue = find_tissue(slide, picture_px=OVERLAY_SIDE_PX[0])
        heatmap = make_heatmap(slide, tissue, scorer)
    regions = find_detections(heatmap, scorer.spec.thresholds)
    detections = [region for region in regions if not region.faint]
    stem = results.stem_for(case.path)
    write_slide_files(results.folder / stem, slide, tissue, heatmap, regions)
    peak = max((region.logit for region in regions), default=float("-inf"))
    largest_um = max((detection.diameter_um for detection in detections), default=0)
    unanalysed = int(heatmap.unanalysed.sum())
    prediction = _called(case, peak, bool(detections)).replace(
        detections=len(detections),
        largest_mm=round(largest_um / 1000, 2),
        unanalysed_share=round(unanalysed / (unanalysed + heatmap.tiles), 4),
        mpp=slide.mpp,
        files=stem,
    )
    if heatmap.doubt is None:
        return prediction
    log.warning("Only partly analysed: %s", heatmap.doubt)
    uncalled = {} if detections else {"score": None, "call": None}
    return prediction.replace(status="partial", problem=str(heatmap.doubt), **uncalled)

"""Predicting slides and patches. The file decides which it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedpath.appearance import SlideAppearance, outside_scope
from fedpath.errors import CaseError
from fedpath.imaging.patch import is_patch
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.inference.detections import find_detections, find_specks
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.scorer import Scorer
from fedpath.logits import probability
from fedpath.metrics.staging import NODE_COLUMN, call_of
from fedpath.terminal import log
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.patches import Patches
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_files import OVERLAY_SIDE_PX, write_slide_files
from fedpath_client.prediction.slide_record import SlideRecord, ranked_lesions
from fedpath_client.triage.features import heatmap_features


@dataclass(frozen=True)
class TissuePredictor:
    scorer: Scorer
    results: ResultFolder

    def cells(self, case: Case) -> dict[str, str | None]:
        return {NODE_COLUMN: case.subgroups.get(NODE_COLUMN) or None}

    def seen_with(self, case: Case) -> Sequence[Case | None]:
        return [case]

    def __call__(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Prediction]]:
        scorer, results = self.scorer, self.results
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

"""Each patient's pN stage, from the calls on their slides."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fedpath.metrics.staging import by_node, stage_of
from fedpath.records import Record
from fedpath_client.prediction.row import Prediction

_PN3_NODES = 10
"""CAMELYON17's rules end at pN2, since its patients have five nodes."""


class PatientStage(Record):
    patient: str
    stage: str | None
    """None while any of the patient's slides is not wholly analysed."""
    at_least: str | None
    """In that case, what the others already show."""
    slides: int
    not_analysed: int
    outside_scope: int
    macro_nodes: int
    micro_nodes: int
    itc_nodes: int

    def __str__(self) -> str:
        return self.stage or (f"{self.at_least} or higher" if self.at_least else "not known")


def patient_stages(
    predictions: Iterable[Prediction], contents: Mapping[str, str | None] | None = None
) -> list[PatientStage]:
    """Of a patient's slides with the same `contents`, the last counts."""
    slides: dict[str, dict[object, Prediction]] = defaultdict(dict)
    for index, prediction in enumerate(predictions):
        is_patch = prediction.status == "ok" and not prediction.files
        if prediction.patient and not is_patch:
            slides[prediction.patient][(contents or {}).get(prediction.path) or index] = prediction
    return [_stage(patient, [*own.values()]) for patient, own in sorted(slides.items())]


def _stage(patient: str, slides: Sequence[Prediction]) -> PatientStage:
    nodes = by_node((s.node, s.call) for s in slides if s.call and s.call != "positive")
    macro, micro = nodes.count("macro"), nodes.count("micro")
    stage = "pN3" if macro and macro + micro >= _PN3_NODES else stage_of(nodes)
    unfinished = sum(slide.status != "ok" for slide in slides)
    return PatientStage(
        patient=patient,
        stage=None if unfinished else stage,
        at_least=stage if unfinished and stage != "pN0" else None,
        slides=len(slides),
        not_analysed=unfinished,
        outside_scope=sum(bool(slide.outside_scope) for slide in slides),
        macro_nodes=macro,
        micro_nodes=micro,
        itc_nodes=nodes.count("itc"),
    )

"""What is said of one case."""

from pathlib import Path
from typing import Literal, Self

from fedpath.metrics.outcome import Size
from fedpath.records import Record

Pile = Literal["ready to report", "needs review"]


class Prediction(Record):
    """A case that failed has neither a score nor a call. A partial one is never negative."""

    path: str
    score: float | None = None
    call: Size | Literal["positive"] | None = None
    """A patch or a mammogram is only positive or negative."""
    status: Literal["ok", "partial", "failed", "pending"] = "ok"
    detections: int | None = None
    largest_mm: float | None = None
    unanalysed_share: float | None = None
    """Of the tissue: screened out or unreadable."""
    mpp: float | None = None
    """That the slide was taken to have."""
    files: str | None = None
    """The stem of the slide's output files."""
    problem: str | None = None
    patient: str | None = None
    node: str | None = None
    unanalysed_mm2: float | None = None
    outside_scope: str | None = None
    triage: Pile | None = None
    triage_reason: str | None = None
    exam: str | None = None
    laterality: str | None = None
    view: str | None = None

    @classmethod
    def failed(cls, path: Path, problem: str) -> Self:
        return cls(path=str(path), status="failed", problem=problem)

    @property
    def cells(self) -> dict[str, str]:
        """What a manifest would say of it."""
        return self.model_dump(include={"node", "exam", "laterality", "view"}, exclude_none=True)

    @property
    def is_positive(self) -> bool:
        return self.call in ("micro", "macro", "positive")

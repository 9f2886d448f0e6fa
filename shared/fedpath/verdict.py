"""The gate's answer, as it is stored in a bundle."""

from typing import Literal

from pydantic import AwareDatetime

from fedpath.metrics.figures import Figures
from fedpath.records import Record, Sha256

Answer = Literal["pass", "fail", "insufficient"]


class Ruling(Record):
    rule: str
    answer: Answer
    detail: str


class SiteEvidence(Record):
    candidate: Figures
    incumbent: Figures


class Verdict(Record):
    """Holds only for these weights, measured against that incumbent."""

    verdict: Answer
    weights_sha256: Sha256
    incumbent_version: int | None
    """None when there was no champion, and the run's base model stood in."""
    incumbent_sha256: Sha256
    rulings: tuple[Ruling, ...]
    sites: dict[str, SiteEvidence]
    decided_at: AwareDatetime

"""The record of what a run has mined."""

from pathlib import Path

import shapely
from pydantic import Field
from shapely.geometry.base import BaseGeometry

from fedpath.records import Record, Stored
from fedpath_client.cohort.case import Case


class MinedCase(Record):
    round: int
    """When it was last mined."""
    revision: str
    """Of the case at that time. The regions lapse when it changes."""
    regions: tuple[str, ...]
    """Well-known text in level-0 pixels, the newest first."""


class HardNegatives(Stored):
    """What one run has mined so far, by the cases' paths."""

    round: int = 0
    """The last one whose mining was finished."""
    cases: dict[str, MinedCase] = Field(default_factory=dict)
    spent: int = 0
    """Tiles scored so far by mining that is under way."""
    failed: tuple[Path, ...] = ()
    """The cases that the last finished mining set aside."""

    def of(self, case: Case) -> MinedCase | None:
        mined = self.cases.get(str(case.path))
        return mined if mined and mined.revision == case.revision() else None

    def regions(self, case: Case) -> list[BaseGeometry]:
        mined = self.of(case)
        return [shapely.from_wkt(text) for text in mined.regions] if mined else []

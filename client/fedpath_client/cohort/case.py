"""One row of a manifest, and what is known of its tumour."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.codes import Code
from fedpath.errors import CaseError, OutlineError
from fedpath.files import content_id, fingerprint
from fedpath.imaging.archive import split_entry
from fedpath.imaging.readers.interface import Header
from fedpath.outlines.groups import Groups
from fedpath.outlines.reading import Outlines, read_outlines
from fedpath.terminal import log

Split = Literal["train", "val", "test"]
Label = Literal["negative", "itc", "positive"]

_USUAL_GROUPS = Groups()


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    patient: str
    label: Label | None = None
    annotation: Path | None = None
    split: Split | None = None
    mpp: float | None = None
    complete: bool = True
    groups: Groups = field(default=_USUAL_GROUPS, hash=False)
    row: int | None = field(default=None, compare=False)
    subgroups: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The row's other columns."""
    size: Literal["micro", "macro"] | None = field(default=None, compare=False)
    """Where the label says which."""
    doubted: BaseGeometry | None = field(default=None, compare=False)
    """What a pathologist has marked as tumour or vetoed. It is never sampled as normal."""

    @property
    def positive(self) -> bool:
        return self.label == "positive"

    @property
    def fully_outlined(self) -> bool:
        """Whether a slide's unmarked tissue is known to be normal."""
        return self.complete and (self.label == "negative" or self.annotation is not None)

    @property
    def files(self) -> list[Path]:
        return [path for path in (split_entry(self.path)[0], self.annotation) if path]

    def revision(self) -> str:
        """Changes when the row's truth or one of its files does."""
        groups = self.groups.digest() if self.annotation else ""
        row = f"{self.path.name}|{self.label}|{self.complete}|{self.mpp}|{groups}"
        return "|".join([row, *map(fingerprint, self.files)])

    def content(self) -> str:
        """By which marks find their image, even after it has moved."""
        file, index = split_entry(self.path)
        return content_id(file) + ("" if index is None else f"#{index}")

    def read_tumour(self, slide: Header | None = None) -> BaseGeometry:
        if self.annotation is None:
            return shapely.Polygon()
        outlines = read_outlines(self.annotation)
        for warning in outlines.warnings(self.groups):
            log.warning("%s", warning)
        return self.tumour_in(outlines, slide)

    def tumour_in(self, outlines: Outlines, slide: Header | None) -> BaseGeometry:
        """Checked against the label and, if given, the slide's size."""
        tumour = outlines.tumour(self.groups, slide.bounds_origin if slide else (0, 0))
        if self.label == "negative" and not tumour.is_empty:
            raise OutlineError(
                f"{outlines.path} outlines tumour on a slide labelled negative. "
                "Correct the label, or remove the outlines.",
                Code.LABEL_CONFLICT,
            )
        if self.label in ("positive", "itc") and tumour.is_empty:
            raise OutlineError(
                f"{outlines.path} outlines no tumour on a slide labelled {self.label}. "
                "Draw it, or empty that row's `annotation` cell.",
                Code.LABEL_CONFLICT,
            )
        if slide and not tumour.is_empty:
            frame = shapely.box(0, 0, slide.width, slide.height)
            parts = shapely.get_parts(tumour)
            # A hand may stray over the edge, but not with most of an outline.
            if (shapely.area(frame.intersection(parts)) < shapely.area(parts) / 2).any():
                raise OutlineError(
                    f"{outlines.path} has outlines off the slide, which is {slide.width} x "
                    f"{slide.height} px. Check that it belongs to {self.path.name}.",
                    Code.OUTLINES_OFF_SLIDE,
                )
            return tumour if frame.covers(tumour) else tumour.intersection(frame)
        return tumour


class SetAside(dict[Path, str]):
    """The cases that could not be used, and why. Only their number may leave the site."""

    def add(self, case: Case, cause: CaseError | str) -> None:
        if case.path not in self:
            reason = f"row {case.row}: {cause}" if case.row else str(cause)
            log.warning("Set aside: %s", reason)
            self[case.path] = reason

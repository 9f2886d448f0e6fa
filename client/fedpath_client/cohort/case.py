"""One row of a manifest, and what is known of its tumour."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.errors import CaseError, OutlineError
from fedpath.files import fingerprint
from fedpath.imaging.outlines import read_asap
from fedpath.terminal import log

Split = Literal["train", "val", "test"]
Label = Literal["negative", "itc", "positive"]


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    patient: str
    label: Label | None = None
    annotation: Path | None = None
    split: Split | None = None
    mpp: float | None = None
    complete: bool = True

    @property
    def positive(self) -> bool:
        return self.label == "positive"

    @property
    def fully_outlined(self) -> bool:
        """Whether a slide's unmarked tissue is known to be normal."""
        return self.complete and (self.label == "negative" or self.annotation is not None)

    def revision(self) -> str:
        """Changes when the row's truth or one of its files does."""
        files = [fingerprint(path) for path in (self.path, self.annotation) if path]
        return "|".join([f"{self.label}|{self.complete}|{self.mpp}", *files])

    def read_tumour(self, slide_size: tuple[int, int] | None = None) -> BaseGeometry:
        """The outlined tumour, checked against the label and, if given, the slide's size."""
        if self.annotation is None:
            return shapely.Polygon()
        tumour = read_asap(self.annotation)
        if self.label == "negative" and not tumour.is_empty:
            raise OutlineError(
                f"{self.annotation} outlines tumour on a slide labelled negative. "
                "Correct the label, or remove the outlines."
            )
        if self.label != "negative" and tumour.is_empty:
            raise OutlineError(
                f"{self.annotation} outlines no tumour on a slide labelled {self.label}. "
                "Draw it, or empty that row's `annotation` cell."
            )
        if (
            slide_size
            and not shapely.box(0, 0, *slide_size).intersects(shapely.get_parts(tumour)).all()
        ):
            raise OutlineError(
                f"{self.annotation} has outlines off the slide, which is {slide_size[0]} x "
                f"{slide_size[1]} px. Check that it belongs to {self.path.name}."
            )
        return tumour


class SetAside(dict[Path, str]):
    """The cases that could not be used, and why. Only their number may leave the site."""

    def add(self, case: Case, cause: CaseError | str) -> None:
        if case.path not in self:
            log.warning("Set aside: %s", cause)
            self[case.path] = str(cause)

"""How a mammogram reaches a model, and what a plan must know of the four networks for them."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from fedpath.records import Record

FOUR_VIEW = "four-view"
PATCH_STAGE = "patches"
STAGES: dict[str, dict[str, float]] = {
    "gmic": {},
    "glam": {"global": 2, "local": 1, "joint": 1},
    FOUR_VIEW: {},
    "end2end": {PATCH_STAGE: 2, "top": 1, "whole": 1},
}
"""For each network, its stages of training in order, and their usual shares of a run's rounds."""

Band = Literal["poor", "moderate", "substantial", "almost perfect"]
"""McBride's, of two readers' concordance."""

_Side = Annotated[int, Field(ge=128, le=4096, strict=True)]


class WholeImageClahe(Record):
    clip_limit: float = Field(12, gt=0, le=256)
    grid: int = Field(8, ge=1, le=32)
    """Cells along each side."""


class MammogramRecipe(Record):
    modality: Literal["mammography"]
    size_px: tuple[_Side, _Side] = (2944, 1920)
    """The height and width into which the breast is fitted."""
    mlo_size_px: tuple[_Side, _Side] | None = None
    """For the four-view network, which then takes `size_px` for its CC views."""
    clahe: WholeImageClahe | Literal[False] = WholeImageClahe()
    """Off is false and not None, which a plan that is written as TOML would lose."""
    standardise: bool = True
    """By each image's own mean and deviation, and not by the model's normalisation."""

    metrics: ClassVar[tuple[Literal["auc"]]] = ("auc",)
    views: ClassVar[int] = 1
    tissue_model: ClassVar[None] = None

    @property
    def shape(self) -> tuple[int, int]:
        """Of what a network receives, which has room for either view."""
        other = self.mlo_size_px or self.size_px
        return max(self.size_px[0], other[0]), max(self.size_px[1], other[1])

    def naming_tissue_model(self, _: str | None) -> Self:
        return self

    def __str__(self) -> str:
        return (
            f"mammograms (a case is a breast), fitted into {self.size_px[0]} x {self.size_px[1]} px"
        )

    @field_validator("clahe", mode="before")
    @classmethod
    def _switched(cls, value: object) -> object:
        return {} if value is True else value

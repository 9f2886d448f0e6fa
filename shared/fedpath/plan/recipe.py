"""How pixels reach a model and how its output is read. These travel with the weights."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from fedpath.errors import BundleError
from fedpath.plan.mammography import FOUR_VIEW, STAGES, MammogramRecipe
from fedpath.records import Record, Sha256

ColourProfile = Literal["ignore", "srgb"]
MetricName = Literal["auc", "froc"]
METRIC_NAMES: tuple[MetricName, ...] = ("auc", "froc")

UNPADDED_GEOMETRY = {"densenet-valid": (279, 16), "patch-cnn": (96, 8), "tissue-cnn": (360, 8)}
"""Tile side and own stride, in pixels, of the networks that can run over a whole region."""

TISSUE_PREFIX = "tissue_model/"

# The pattern shuts out timm's `hf-hub:` and `local-dir:` sources, which a site must not open.
Architecture = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")]

# A closed list, because other arguments of timm's open files or the network.
ArgumentName = Literal[
    "act_layer",
    "class_token",
    "crops",
    "depth",
    "dynamic_img_size",
    "embed_dim",
    "fc_norm",
    "global_pool",
    "init_values",
    "mlp_ratio",
    "no_embed_class",
    "num_heads",
    "patch_size",
    "qkv_bias",
    "reg_tokens",
    "sparsity",
    "top_share",
    "width",
]
Arguments = dict[ArgumentName, bool | int | float | Annotated[str, Field(pattern=r"^\w{0,32}$")]]


class Clahe(Record):
    clip_limit: float = Field(2.0, gt=0, le=256)
    cell_px: Literal[16, 32, 64, 128, 256] = 64
    """A power of two keeps OpenCV's interpolation exact, wherever a window starts."""


class Recipe(Record):
    modality: Literal["slide", "patch"]
    mpp: float = Field(ge=0.1, le=20)
    """Micrometres per pixel at which the model sees tissue."""
    tile_px: int = Field(ge=16, le=2048)
    stride_px: int = Field(ge=1)
    """Distance between heatmap cells."""
    input_px: int | None = Field(None, ge=16, le=2048)
    """The side to which a tile is resized for the network; by default it is not."""
    views: Literal[1, 2, 4, 8] = 1
    """A tile's score is the mean over this many of its flips and quarter turns."""
    clahe: Clahe | None = None
    colour_profile: ColourProfile = "ignore"
    """What to do with an embedded ICC profile: nothing, or convert the pixels to sRGB."""
    tissue_model: str | None = None
    """In a plan, the bundle of a model that screens tissue first; afterwards, that model's name."""

    @property
    def metrics(self) -> tuple[MetricName, ...]:
        """Those by which such a model is judged."""
        return METRIC_NAMES if self.modality == "slide" else ("auc",)

    @property
    def shape(self) -> tuple[int, int]:
        """Of what a network receives."""
        return (self.input_px or self.tile_px,) * 2

    def naming_tissue_model(self, name: str | None) -> Self:
        return self.replace(tissue_model=name)

    def __str__(self) -> str:
        return f"{self.modality}, in tiles of {self.tile_px} px at {self.mpp:g} µm/px"

    @field_validator("clahe", mode="before")
    @classmethod
    def _switched(cls, value: object) -> object:
        """TOML has no null, with which a variant could switch it off."""
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _covers_the_slide(self) -> Self:
        if self.stride_px > self.tile_px:
            raise ValueError(
                f"stride_px {self.stride_px} would skip tissue between tiles; "
                f"use at most tile_px, {self.tile_px}"
            )
        return self


def _by_modality(value: object) -> object:
    """So that errors speak only of the kind of recipe that was meant."""
    if isinstance(value, Recipe | MammogramRecipe):
        return value
    modality = value.get("modality") if isinstance(value, dict) else None
    if modality not in ("slide", "patch", "mammography"):
        raise ValueError('set recipe.modality to "slide", "patch" or "mammography"')
    return (MammogramRecipe if modality == "mammography" else Recipe).model_validate(value)


AnyRecipe = Annotated[Recipe | MammogramRecipe, BeforeValidator(_by_modality)]


class Normalisation(Record):
    """Applied to RGB values from 0 to 1."""

    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.25, 0.25, 0.25)


class Thresholds(Record):
    probability: float = Field(0.5, gt=0, lt=1)
    """Heatmap cells at or above this form regions."""
    faint_probability: float | None = Field(None, ge=0.001, lt=1)
    """Fainter regions are sought down to this, to rank the slides and lesions that would tie."""
    operating_probability: float | None = Field(None, gt=0, lt=1)
    """A region or patch that scores this is called tumour. A run fixes it on validation."""
    min_diameter_um: float = Field(200, ge=0)
    """Smaller regions are taken for isolated tumour cells and dropped."""
    max_screened_share: float = Field(0.25, ge=0, le=1)
    """With more of its tissue screened out than this, a slide is not called negative."""

    @property
    def calling_probability(self) -> float:
        return self.operating_probability or self.probability

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.faint_probability and self.faint_probability >= self.probability:
            raise ValueError("faint_probability must be below probability; lower or remove it")
        return self


class NetworkSpec(Record):
    architecture: Architecture
    arguments: Arguments = Field(default_factory=dict)
    blocks: int | None = Field(None, ge=1)
    """The network is cut after this many."""
    trained: tuple[str, ...] = ()
    """The modules that train, where the others are frozen."""
    recipe: AnyRecipe
    normalisation: Normalisation
    thresholds: Thresholds

    @property
    def tiling(self) -> Recipe:
        """The recipe, where only one for tiles will do."""
        if not isinstance(self.recipe, Recipe):
            raise BundleError("This model reads mammograms. Choose one for slides.")
        return self.recipe

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_geometry(self.architecture, self.recipe)
        return self


class ModelSpec(NetworkSpec):
    """With the weights that it names, all that is needed to predict."""

    weights_sha256: Sha256
    tissue_model: NetworkSpec | None = None
    """Its tensors lie in the same file, under `TISSUE_PREFIX`, and are never trained."""

    def is_frozen(self, tensor: str) -> bool:
        trains = not self.trained or tensor.startswith(tuple(f"{name}." for name in self.trained))
        return tensor.startswith(TISSUE_PREFIX) or not trains


def check_geometry(architecture: str, recipe: AnyRecipe) -> None:
    if isinstance(recipe, MammogramRecipe):
        if architecture in UNPADDED_GEOMETRY:
            raise ValueError(f"{architecture} reads tiles; use {', '.join(STAGES)} or a timm name")
        if recipe.mlo_size_px and architecture != FOUR_VIEW:
            raise ValueError(f"only {FOUR_VIEW} takes two sizes; remove recipe.mlo_size_px")
    elif architecture in STAGES:
        raise ValueError(f'{architecture} reads mammograms; set recipe.modality = "mammography"')
    elif architecture in UNPADDED_GEOMETRY:
        tile_px, stride_px = UNPADDED_GEOMETRY[architecture]
        if recipe.input_px:
            raise ValueError(f"{architecture} takes tiles as they are; remove recipe.input_px")
        if recipe.tile_px != tile_px or recipe.stride_px % stride_px:
            raise ValueError(
                f"{architecture} needs recipe.tile_px = {tile_px} and a recipe.stride_px that is "
                f"a multiple of {stride_px}, not {recipe.tile_px} and {recipe.stride_px}"
            )

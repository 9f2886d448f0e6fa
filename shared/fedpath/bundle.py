"""A bundle: a folder with a model's weights and all that is needed to use and trust them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime, model_validator

from fedpath.appearance import Appearance
from fedpath.errors import BundleError
from fedpath.files import read_bytes, write_atomic
from fedpath.plan.recipe import ModelSpec
from fedpath.plan.schema import Evaluation, ModelName
from fedpath.records import Record, Sha256, Stored
from fedpath.terminal import print_json
from fedpath.verdict import Scope, Verdict

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
MAX_WEIGHTS_MB = 8192


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Model:
    """A specification together with the very weights that it names."""

    spec: ModelSpec
    weights: bytes

    def __post_init__(self) -> None:
        if sha256(self.weights) != self.spec.weights_sha256:
            raise BundleError("The weights do not match their checksum. Fetch the model again.")

    @classmethod
    def with_weights(cls, spec: ModelSpec, weights: bytes) -> Self:
        return cls(spec.replace(weights_sha256=sha256(weights)), weights)

    @classmethod
    def read(cls, spec: ModelSpec, path: Path) -> Self:
        weights = read_bytes(path, BundleError, MAX_WEIGHTS_MB)
        try:
            return cls(spec, weights)
        except BundleError:
            raise BundleError(
                f"{path} does not match its checksum, so it was changed or cut short. "
                "Pull the model again, or restore the file."
            ) from None


class Lineage(Record):
    run: int
    """0 for a model that was imported."""
    round: int
    plan_sha256: Sha256
    base: str
    base_sha256: Sha256
    training_sites: tuple[str, ...]
    """Those that trained this model or any of its ancestors."""


class OperatingPoint(Record):
    """How the bundle's operating threshold did on the validation on which it was chosen."""

    sensitivity: float
    specificity: float
    sites: tuple[str, ...]


class ModelCard(Stored):
    name: ModelName
    version: int
    spec: ModelSpec
    evaluation: Evaluation
    lineage: Lineage
    operating_point: OperatingPoint | None = None
    validated_on: tuple[Appearance, ...] = ()
    """The training sites' slides."""
    gate: Verdict | None = None
    scope: Scope | None = None
    registered_at: AwareDatetime | None = None

    @model_validator(mode="after")
    def _judged_as_it_is(self) -> Self:
        if self.gate and self.gate.weights_sha256 != self.spec.weights_sha256:
            raise ValueError("its verdict was given on other weights; restore the bundle")
        return self

    @property
    def title(self) -> str:
        return f"{self.name} version {self.version}"

    @property
    def seen(self) -> list[Appearance]:
        """With the held-out sites at which it was shown to work."""
        shown = (
            [self.gate.sites[site] for site in self.scope.sites] if self.gate and self.scope else []
        )
        return [*self.validated_on, *(site.appearance for site in shown if site.appearance)]

    @property
    def has_passed(self) -> bool:
        return self.gate is not None and self.gate.verdict == "pass"

    @property
    def is_imported(self) -> bool:
        return self.lineage.run == 0


def read_card(folder: Path) -> ModelCard:
    if not (folder / CARD_FILE).is_file():
        raise BundleError(
            f"{folder} is not a bundle: it has no {CARD_FILE}. Give the folder that `pull` wrote."
        )
    return ModelCard.load(folder / CARD_FILE, BundleError)


def read_bundle(folder: Path) -> tuple[ModelCard, Model]:
    card = read_card(folder)
    return card, Model.read(card.spec, folder / WEIGHTS_FILE)


def write_bundle(folder: Path, card: ModelCard, model: Model) -> None:
    write_atomic(folder / WEIGHTS_FILE, model.weights)
    card.save(folder / CARD_FILE)


def export_bundle(folder: Path | None, card: ModelCard, model: Model, as_json: bool) -> None:
    """Writes to a folder of the user's, by default NAME-vVERSION, but never over another model."""
    folder = folder or Path(f"{card.name}-v{card.version}")
    if (folder / CARD_FILE).exists() and read_card(folder).spec != card.spec:
        raise BundleError(f"{folder} holds another model. Move it away, or choose another --out.")
    write_bundle(folder, card, model)
    if as_json:
        print_json({"name": card.name, "version": card.version, "path": str(folder)})
    else:
        print(f"Pulled {card.title} to {folder}")
        print(card.scope or "It has not passed the gate, so it is not shown to work anywhere.")

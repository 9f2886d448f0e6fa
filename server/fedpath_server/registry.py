"""The hub's own record of model versions and promotions.

MLflow mirrors it. Sites are served from here, so an alias moved by hand releases nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from fedpath.bundle import CARD_FILE, Model, ModelCard, read_bundle, read_card, write_bundle
from fedpath.errors import StateError
from fedpath.files import exclusive
from fedpath.records import Record, Stored
from fedpath.terminal import login_name
from fedpath_server.hub.state import Hub

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Promotion(Record):
    version: int
    by: str
    at: AwareDatetime
    action: Literal["promoted", "rolled back"] = "promoted"
    reason: str | None = None

    def __str__(self) -> str:
        said = f"{self.action} by {self.by} on {self.at:%Y-%m-%d at %H:%M} UTC"
        return f"{said}: {self.reason}" if self.reason else said


class _Promotions(Stored):
    promotions: tuple[Promotion, ...]


class Registry:
    def __init__(self, hub: Hub) -> None:
        self._root = hub.folder / "models"

    def folder(self, name: str, version: int) -> Path:
        return self._root / name / str(version)

    def cards(self) -> list[ModelCard]:
        """Oldest first."""
        cards = [read_card(file.parent) for file in self._root.glob(f"*/*/{CARD_FILE}")]
        return sorted(cards, key=lambda card: (card.registered_at or _LONG_AGO, card.lineage.run))

    def add(self, card: ModelCard, model: Model) -> Path:
        folder = self.folder(card.name, card.version)
        write_bundle(folder, card.replace(registered_at=datetime.now(UTC)), model)
        return folder

    def find(self, name: str | None, version: int | None) -> ModelCard:
        """The newest version that fits what is given."""
        cards = self.cards()
        fitting = [c for c in cards if name in (None, c.name) and version in (None, c.version)]
        if not cards:
            raise StateError("No model has been trained yet. Train one with `server run PLAN`.")
        if not fitting or (version and len(fitting) > 1):
            known = ", ".join(card.title for card in cards)
            raise StateError(f"Name one of the registered models: {known}.")
        return fitting[-1]

    def model(self, card: ModelCard) -> Model:
        return read_bundle(self.folder(card.name, card.version))[1]

    def update(self, card: ModelCard) -> None:
        card.save(self.folder(card.name, card.version) / CARD_FILE)

    def champions(self, name: str) -> list[ModelCard]:
        """Every version that was promoted and not rolled back, the current champion last."""
        versions: list[int] = []
        for entry in self.history(name):
            versions = [*versions, entry.version] if entry.action == "promoted" else versions[:-1]
        return [read_card(self.folder(name, version)) for version in versions]

    def champion(self, name: str) -> ModelCard | None:
        return next(reversed(self.champions(name)), None)

    def imported(self, name: str) -> ModelCard | None:
        """The newest model that was imported under this name."""
        return next((c for c in reversed(self.cards()) if c.name == name and c.is_imported), None)

    def incumbent(self, name: str) -> ModelCard | None:
        return self.champion(name) or self.imported(name)

    def require_incumbent(self, name: str) -> ModelCard:
        if card := self.incumbent(name):
            return card
        raise StateError(
            f"{name} has no champion or imported model to start from. "
            "Change model.base, or register one with `server import`."
        )

    def require_champion(self, name: str | None) -> ModelCard:
        ever = sorted(file.parent.name for file in self._root.glob("*/promotions.json"))
        promoted = [each for each in ever if self.champion(each)]
        if (name in ever and name not in promoted) or (ever and not promoted):
            raise StateError(
                f"{name or ever[0]} was rolled back, and has no champion until `server promote` "
                "makes one. Stop using the copies that were pulled."
            )
        if not promoted:
            raise StateError("No model has been promoted yet. That takes `server promote`.")
        if name not in promoted and (name or len(promoted) > 1):
            raise StateError(f"Name one of the promoted models: {', '.join(promoted)}.")
        return self.champions(name or promoted[0])[-1]

    def promote(self, card: ModelCard, by: str | None = None) -> None:
        """Only on a pass against the model that is the incumbent at this moment."""
        with self._amending(card.name) as history:
            incumbent = self.incumbent(card.name)
            version = incumbent.version if incumbent else None
            if version == card.version:
                return
            if not card.gate or (card.gate.verdict, card.gate.incumbent_version) != (
                "pass",
                version,
            ):
                raise StateError(
                    f"{card.title} has not passed against the present incumbent. "
                    "Run `server promote` again."
                )
            history.append(
                Promotion(version=card.version, by=by or login_name(), at=datetime.now(UTC))
            )

    def roll_back(
        self, name: str | None, version: int | None, by: str | None, reason: str | None
    ) -> ModelCard:
        """Undoes the latest promotion, if it is that of `version`. Returns the model withdrawn."""
        name = self.require_champion(name).name
        with self._amending(name) as history:
            card = self.require_champion(name)
            if version not in (None, card.version):
                raise StateError(
                    f"The champion is {card.title}, not version {version}. Nothing was changed."
                )
            entry = Promotion(version=card.version, by=by or login_name(), at=datetime.now(UTC))
            history.append(entry.replace(action="rolled back", reason=reason))
        return card

    def history(self, name: str) -> tuple[Promotion, ...]:
        path = self._root / name / "promotions.json"
        return _Promotions.load(path).promotions if path.exists() else ()

    @contextmanager
    def _amending(self, name: str) -> Iterator[list[Promotion]]:
        """A rollback does not wait for a run or a gate to end, so this has a lock of its own."""
        path = self._root / name / "promotions.json"
        with exclusive(path.with_suffix(".lock"), f"{path} is busy. Try again.", 10):
            history = list(self.history(name))
            yield history
            _Promotions(promotions=tuple(history)).save(path)

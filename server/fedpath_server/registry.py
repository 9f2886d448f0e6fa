"""The hub's own record of model versions and promotions.

MLflow mirrors it. Sites are served from here, so an alias moved by hand releases nothing.
"""

import getpass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime

from fedpath.bundle import CARD_FILE, Model, ModelCard, read_bundle, read_card, write_bundle
from fedpath.errors import StateError
from fedpath.records import Record, Stored
from fedpath_server.hub.state import Hub

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Promotion(Record):
    version: int
    by: str
    at: AwareDatetime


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
            known = ", ".join(f"{card.name} --version {card.version}" for card in cards)
            raise StateError(f"Name one of the registered models: {known}.")
        return fitting[-1]

    def model(self, card: ModelCard) -> Model:
        return read_bundle(self.folder(card.name, card.version))[1]

    def update(self, card: ModelCard) -> None:
        card.save(self.folder(card.name, card.version) / CARD_FILE)

    def champions(self, name: str) -> list[ModelCard]:
        """Every version that was promoted, the current champion last."""
        return [read_card(self.folder(name, entry.version)) for entry in self._promotions(name)]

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
        promoted = sorted(file.parent.name for file in self._root.glob("*/promotions.json"))
        if not promoted:
            raise StateError("No model has been promoted yet. That takes `server promote`.")
        if name not in promoted and (name or len(promoted) > 1):
            raise StateError(f"Name one of the promoted models: {', '.join(promoted)}.")
        return self.champions(name or promoted[0])[-1]

    def promote(self, card: ModelCard) -> None:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            user = "unknown"
        entry = Promotion(version=card.version, by=user, at=datetime.now(UTC))
        record = _Promotions(promotions=(*self._promotions(card.name), entry))
        record.save(self._root / card.name / "promotions.json")

    def _promotions(self, name: str) -> tuple[Promotion, ...]:
        path = self._root / name / "promotions.json"
        return _Promotions.load(path).promotions if path.exists() else ()

"""The plans that a site has been asked to run, and which of them its admin has approved."""

from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime

from fedpath.errors import StateError
from fedpath.plan.schema import Plan
from fedpath.records import Stored

MAX_WAITING = 100
MIN_HASH_LENGTH = 12


class Proposal(Stored):
    plan: Plan
    received_at: AwareDatetime
    approved_by: str | None = None


class Approvals:
    def __init__(self, site_folder: Path) -> None:
        self._folder = site_folder / "plans"

    def path(self, plan_hash: str) -> Path:
        return self._folder / f"{plan_hash}.json"

    def proposals(self) -> dict[str, Proposal]:
        """By hash, oldest first."""
        found = {file.stem: Proposal.load(file) for file in self._folder.glob("*.json")}
        return dict(sorted(found.items(), key=lambda item: item[1].received_at))

    def is_approved(self, plan: Plan) -> bool:
        """A plan that is new is kept for the admin to read."""
        if self.path(plan.hash).exists():
            return Proposal.load(self.path(plan.hash)).approved_by is not None
        Proposal(plan=plan, received_at=datetime.now(UTC)).save(self.path(plan.hash))
        waiting = [name for name, one in self.proposals().items() if not one.approved_by]
        for name in waiting[:-MAX_WAITING]:
            self.path(name).unlink()
        return False

    def find(self, typed: str) -> str:
        start = typed.strip().lower()
        fitting = [name for name in self.proposals() if name.startswith(start)]
        if len(fitting) != 1 or len(start) < MIN_HASH_LENGTH:
            raise StateError(
                f"{typed!r} is not the hash of a plan that this site was sent, or its first "
                f"{MIN_HASH_LENGTH} characters. `client approve` lists those; the coordinator "
                "sends one with `server check PLAN`."
            )
        return fitting[0]

    def decide(self, plan_hash: str, approved_by: str | None) -> None:
        path = self.path(plan_hash)
        Proposal.load(path).replace(approved_by=approved_by).save(path)

"""A site's folder: its settings, its key, and what it remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fedpath.codes import Code
from fedpath.errors import ShutOutError, StateError
from fedpath.files import exclusive, write_atomic
from fedpath.messages.enrolment import Coordinator, Invitation, SiteName
from fedpath.messages.signing import PrivateKey, read_key
from fedpath.plan.training import CohortChoice
from fedpath.records import Stored, read_toml
from fedpath_client.audit import Audit
from fedpath_client.cohort.case import Case, Split
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.selection import training_cases
from fedpath_client.cohort.splits import SplitRecord, assign_splits, with_splits
from fedpath_client.settings import Network, Settings, settings_text

SETTINGS_FILE = "site.toml"
KEY_FILE = "site.key"
_SPLITS_FILE = "splits.json"
_TRAINED_FILE = "trained.json"
_MEMBERSHIP_FILE = "membership.json"


class Membership(Stored):
    name: SiteName
    coordinator: Coordinator


class _Trained(Stored):
    patients: tuple[str, ...]


@dataclass(frozen=True)
class Site:
    folder: Path
    name: str
    coordinator: Coordinator
    settings: Settings
    key: PrivateKey

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / SETTINGS_FILE).is_file()

    @classmethod
    def open(cls, folder: Path) -> Self:
        folder = folder.resolve()
        if not cls.exists(folder):
            raise StateError(
                f"{folder} is not a site's folder. Change to the folder that `client init` made, "
                "or name it with --dir."
            )
        membership = Membership.load(folder / _MEMBERSHIP_FILE)
        settings = read_toml(Settings, folder / SETTINGS_FILE, StateError)
        key = read_key(folder / KEY_FILE)
        return cls(folder, membership.name, membership.coordinator, settings, key)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """For commands that work without a site: the current folder need not be one."""
        return cls.open(folder) if folder != Path() or cls.exists(folder) else None

    @classmethod
    def create(
        cls, folder: Path, invitation: Invitation, manifest: Path, network: Network | None = None
    ) -> Self:
        membership = Membership(name=invitation.site, coordinator=invitation.coordinator)
        membership.save(folder / _MEMBERSHIP_FILE)
        text = settings_text(invitation.role, manifest, network or Network())
        write_atomic(folder / SETTINGS_FILE, text.encode(), private=True)
        return cls.open(folder)

    @property
    def manifest(self) -> Path:
        return self.folder / self.settings.manifest

    def owns(self, manifest: Path) -> bool:
        return self.manifest.resolve() == manifest.resolve()

    @property
    def audit(self) -> Audit:
        return Audit(self.folder)

    @property
    def withdrawal_file(self) -> Path:
        """While it exists the site does no task, whatever the hub believes."""
        return self.folder / "withdrawn"

    def require_member(self) -> None:
        if self.withdrawal_file.exists():
            raise ShutOutError(
                f"{self.name} has withdrawn. To come back, ask for a new invitation, and run "
                "`client init` with a new folder.",
                Code.NOT_ENROLLED,
            )

    @property
    def agent_lock(self) -> Path:
        return self.folder / "agent.lock"

    @property
    def mined_folder(self) -> Path:
        return self.folder / "mined"

    @property
    def disclosures_file(self) -> Path:
        return self.folder / "disclosures.json"

    def cases(self) -> list[Case]:
        """With their splits. Read afresh, so that a corrected manifest needs no restart."""
        return self.split(read_manifest(self.manifest))

    def training_cases(self, choice: CohortChoice, seed: int) -> list[Case]:
        """A pool has just those that its sites would train on, so none that they validate on."""
        if not self.settings.pool:
            return training_cases(self.cases(), choice, seed)
        return [
            replace(case, patient=f"{site.name}/{case.patient}")
            for site in (Site.open(self.folder / folder) for folder in self.settings.pool)
            for case in site.training_cases(choice, seed)
        ]

    def trained_patients(self) -> set[str]:
        """All that any round could draw on. With folds, those are not only the train split's."""
        path = self.folder / _TRAINED_FILE
        return set(_Trained.load(path).patients) if path.exists() else set()

    def note_training(self, cases: Sequence[Case]) -> None:
        known = self.trained_patients()
        if new := {case.patient for case in cases} - known:
            _Trained(patients=sorted(known | new)).save(self.folder / _TRAINED_FILE)

    def remembered_splits(self) -> dict[str, Split]:
        path = self.folder / _SPLITS_FILE
        return SplitRecord.load(path).patients if path.exists() else {}

    def splits_of(self, cases: list[Case]) -> dict[str, Split]:
        """At a held-out site all patients are test patients."""
        if self.settings.role == "holdout":
            return {case.patient: "test" for case in cases}
        return assign_splits(cases, self.remembered_splits())

    def split(self, cases: list[Case]) -> list[Case]:
        """Gives each case its split, and remembers it."""
        with exclusive(self.folder / "splits.lock", f"{_SPLITS_FILE} is busy. Try again.", 60):
            splits = self.splits_of(cases)
            if self.settings.role == "train" and splits != self.remembered_splits():
                SplitRecord(patients=splits).save(self.folder / _SPLITS_FILE)
        return with_splits(cases, splits)

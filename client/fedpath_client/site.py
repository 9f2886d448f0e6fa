"""A site's folder: its settings, its key, and what it remembers."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints

from fedpath.errors import StateError
from fedpath.files import exclusive, write_atomic
from fedpath.messages.enrolment import Coordinator, Invitation, Role, SiteName
from fedpath.messages.signing import PrivateKey, read_key
from fedpath.plan.training import CohortChoice
from fedpath.records import Stored, read_toml, toml_string
from fedpath_client.cohort.case import Case, Split
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.selection import training_cases
from fedpath_client.cohort.splits import SplitRecord, assign_splits, with_splits

SETTINGS_FILE = "site.toml"
KEY_FILE = "site.key"
MIN_PATIENTS = 5
_USUAL_SUBGROUPS = ("subtype", "procedure", "organ", "preparation", "scanner")
_SPLITS_FILE = "splits.json"
_MEMBERSHIP_FILE = "membership.json"

_SETTINGS_TEMPLATE = """\
# This site's own settings. The coordinator can neither read nor change them.
# Restart `client start` after an edit.
format = 1
role = "{role}"  # a held-out site never trains
manifest = {manifest}

min_patients = 5  # figures that rest on fewer patients stay here
look_budget = 20  # how many times a held-out site will score models
subgroups = {subgroups}  # columns to report on
cache_gb = 20  # disk for decoded tiles
features_gb = 20  # disk for a frozen backbone's features
device = "auto"  # or "cpu", "cuda:1", ...
precision = "mixed"  # or "full"
# loader_workers = 4  # by default none on a CPU, and up to 8 beside a GPU
"""

Column = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class Settings(Stored):
    role: Role
    manifest: Path
    min_patients: int = Field(MIN_PATIENTS, ge=1)
    look_budget: int = Field(20, ge=0)
    subgroups: tuple[Column, ...] = _USUAL_SUBGROUPS
    cache_gb: float = Field(20, ge=0)
    features_gb: float = Field(20, ge=0)
    device: str = "auto"
    precision: Literal["mixed", "full"] = "mixed"
    loader_workers: int | None = Field(None, ge=0, le=64)
    pool: tuple[Path, ...] = ()
    """A simulation's pooled baseline: other sites' folders, on whose cases it trains."""

    def workers(self, on_gpu: bool) -> int:
        if self.loader_workers is not None:
            return self.loader_workers
        return min(8, (os.cpu_count() or 1) - 1) if on_gpu else 0


class Membership(Stored):
    name: SiteName
    coordinator: Coordinator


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
    def create(cls, folder: Path, invitation: Invitation, manifest: Path) -> Self:
        membership = Membership(name=invitation.site, coordinator=invitation.coordinator)
        membership.save(folder / _MEMBERSHIP_FILE)
        location = toml_string(str(manifest.absolute()))
        text = _SETTINGS_TEMPLATE.format(
            role=invitation.role, manifest=location, subgroups=json.dumps(_USUAL_SUBGROUPS)
        )
        write_atomic(folder / SETTINGS_FILE, text.encode())
        return cls.open(folder)

    @property
    def manifest(self) -> Path:
        return self.folder / self.settings.manifest

    def owns(self, manifest: Path) -> bool:
        return self.manifest.resolve() == manifest.resolve()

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

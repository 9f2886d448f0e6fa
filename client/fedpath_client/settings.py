"""`site.toml`: the site's own settings and policy."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, field_validator

from fedpath.messages.enrolment import Role
from fedpath.records import Record, Stored, toml_line, toml_string
from fedpath_client.hours import parse_window

MIN_PATIENTS = 5
_USUAL_SUBGROUPS = ("subtype", "procedure", "organ", "preparation", "scanner", "concordance")

_TEMPLATE = """\
# This site's own settings. The coordinator can neither read nor change them.
# Edits count from the next task; the way to the hub and more cores need a restart.
format = 1
role = "{role}"  # a held-out site never trains
manifest = {manifest}

# What may be done here
min_patients = 5  # figures that rest on fewer patients stay here
look_budget = 20  # how many times a held-out site will score models
subgroups = {subgroups}  # columns to report or mine by
architectures = ["*"]  # or such as ["resnet*", "densenet-valid"]
require_approval = false  # if true, each plan waits for `client approve`

# What it may use
device = "auto"  # or "cpu", "cuda:1", ...
precision = "mixed"  # or "full"
cache_gb = 20  # disk for decoded tiles
features_gb = 20  # disk for a frozen backbone's features
min_free_gb = 1  # work stops when the disk has less
# gpu_memory_gb = 16
# cpu_cores = 8
# loader_workers = 4  # by default none on a CPU, and up to 8 beside a GPU
# working_hours = ["Mon-Fri 18:00-07:00", "Sat-Sun"]

# The way to the hub
{proxy}
{certificate_authority}  # trusted besides the hub's own
"""

Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class Network(Record):
    proxy: str | None = None
    certificate_authority: Path | None = None

    @field_validator("proxy")
    @classmethod
    def _is_a_url(cls, proxy: str | None) -> str | None:
        if proxy and not proxy.startswith(("http://", "https://")):
            raise ValueError("write it as http://HOST:PORT")
        return proxy


class Settings(Network, Stored):
    role: Role
    manifest: Path
    min_patients: int = Field(MIN_PATIENTS, ge=1)
    look_budget: int = Field(20, ge=0)
    subgroups: tuple[Name, ...] = _USUAL_SUBGROUPS
    architectures: tuple[Name, ...] = ("*",)
    require_approval: bool = False
    device: str = "auto"
    precision: Literal["mixed", "full"] = "mixed"
    cache_gb: float = Field(20, ge=0)
    features_gb: float = Field(20, ge=0)
    min_free_gb: float = Field(1, ge=0)
    gpu_memory_gb: float | None = Field(None, gt=0)
    cpu_cores: int | None = Field(None, ge=1)
    loader_workers: int | None = Field(None, ge=0, le=64)
    working_hours: tuple[str, ...] | None = Field(None, min_length=1)
    checkpoint_minutes: float = Field(10, ge=0)
    pool: tuple[Path, ...] = ()
    """A simulation's pooled baseline: other sites' folders, on whose cases it trains."""

    @field_validator("subgroups", "architectures", "working_hours", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("working_hours")
    @classmethod
    def _are_windows(cls, windows: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for window in windows or ():
            parse_window(window)
        return windows

    def workers(self, on_gpu: bool) -> int:
        if self.loader_workers is not None:
            return self.loader_workers
        return min(8, (self.cpu_cores or os.cpu_count() or 1) - 1) if on_gpu else 0


def settings_text(role: Role, manifest: Path, network: Network) -> str:
    return _TEMPLATE.format(
        role=role,
        manifest=toml_string(str(manifest.absolute())),
        subgroups=json.dumps(_USUAL_SUBGROUPS),
        proxy=toml_line("proxy", network.proxy, "http://proxy.example.org:3128"),
        certificate_authority=toml_line(
            "certificate_authority", network.certificate_authority, "ca.pem"
        ),
    )

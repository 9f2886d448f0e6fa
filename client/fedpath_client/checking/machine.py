"""Checking a site's machine: disk, GPU, clock, and the way to the hub."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from fedpath.codes import Code
from fedpath.errors import FederationError, StateError
from fedpath_client.agent.gateway import greet
from fedpath_client.cohort.problem import Problem
from fedpath_client.site import Site

SPARE_GB = 1
# Flower refuses a site that is 5 s ahead or 300 s behind.
_CLOCK_LEAD_SECONDS = (-240, 4)
_CERTIFICATE_DAYS = 14


def check_disk(folder: Path, cache_gb: float) -> Iterator[Problem]:
    cached = sum(file.stat().st_size for file in folder.glob("cache/*/*"))
    free_gb, needed_gb = (
        shutil.disk_usage(folder).free / 1e9,
        max(0, cache_gb - cached / 1e9) + SPARE_GB,
    )
    if free_gb < needed_gb:
        yield Problem(
            code=Code.LOW_DISK,
            message=f"{folder} has {free_gb:.1f} GB free, and may need {needed_gb:.1f}. "
            "Free some, or lower cache_gb in site.toml.",
        )


def check_device(device: str) -> Iterator[Problem]:
    from fedpath.inference.hardware import Hardware  # torch takes seconds to import

    try:
        hardware = Hardware.choose(device)
        hardware.try_out()
    except StateError as error:
        yield Problem(code=Code.BAD_DEVICE, message=str(error))
        return
    if device == "auto" and hardware.device.type == "cpu":
        yield Problem(
            code=Code.NO_GPU,
            message="PyTorch finds no CUDA GPU, so work runs on the CPU, slowly. "
            "If there is one, check its driver with nvidia-smi.",
        )


def check_hub(site: Site) -> Iterator[Problem]:
    try:
        lead_seconds, certificate_days = greet(site)
    except FederationError as error:
        yield Problem.of(error)
        return
    if not _CLOCK_LEAD_SECONDS[0] < lead_seconds < _CLOCK_LEAD_SECONDS[1]:
        yield Problem(
            code=Code.CLOCK_WRONG,
            message=f"This clock is {lead_seconds:+.0f} s from the hub's. Synchronise both by NTP.",
        )
    if certificate_days < _CERTIFICATE_DAYS:
        yield Problem(
            code=Code.BAD_CERTIFICATE,
            message=f"The hub's certificate ends in {certificate_days:.0f} days. "
            "Ask the coordinator to renew it.",
        )

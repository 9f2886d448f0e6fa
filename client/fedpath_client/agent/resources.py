"""Holding this process to the site's limits on processors, GPU memory and disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import torch

from fedpath.errors import DiskFullError
from fedpath.inference.hardware import Hardware
from fedpath_client.settings import Settings


def claim_hardware(settings: Settings) -> Hardware:
    if cores := settings.cpu_cores:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        # Libraries have already started threads. Later ones, and loader processes, inherit it.
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), allowed)
        torch.set_num_threads(len(allowed))
        cv2.setNumThreads(len(allowed))
    hardware = Hardware.choose(settings.device, settings.precision == "mixed")
    if settings.gpu_memory_gb and hardware.device.type == "cuda":
        index = hardware.device.index
        total = torch.cuda.get_device_properties(index).total_memory
        share = min(1.0, settings.gpu_memory_gb * 1e9 / total)
        torch.cuda.set_per_process_memory_fraction(share, index)
    return hardware


def require_space(folder: Path, settings: Settings) -> None:
    if (free_gb := shutil.disk_usage(folder).free / 1e9) < settings.min_free_gb:
        raise DiskFullError(
            f"{folder} has {free_gb:.1f} GB free, and min_free_gb is {settings.min_free_gb:g}. "
            "Free some, or lower cache_gb in site.toml."
        )

"""Running a command as a user would, and measuring it."""

import os
import subprocess
import sys
import time
from pathlib import Path


def measure(program, *arguments):
    """Seconds, and the peak memory of its largest process in GB."""
    started = time.perf_counter()
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{program} {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6

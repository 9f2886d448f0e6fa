"""Running a command as a user would, and measuring it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(program, *arguments, env=None, cwd=None, may_fail=False):
    """Seconds, and the peak memory of its largest process in GB."""
    command = [Path(sys.executable).parent / program, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as said:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=said, stderr=said, env=os.environ | (env or {}), cwd=cwd
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status and not may_fail:
            said.seek(0)
            sys.exit(f"{said.read()[-4000:]}\n{program} {arguments[0]} failed")
    return seconds, usage.ru_maxrss / 1e6

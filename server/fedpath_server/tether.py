"""Runs a command, and ends it and all its descendants when standard input closes.

The parent holds the other end of that pipe, so nothing outlives it, even if it is killed outright.
This file is run by its path, and imports nothing of fedpath's.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 8


def main() -> int:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, process_group=0)

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def stop_when_cut_off() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        signal_group(signal.SIGTERM)
        threading.Event().wait(GRACE_SECONDS)
        signal_group(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda number, _: signal_group(number))
    threading.Thread(target=stop_when_cut_off, daemon=True).start()
    status = child.wait()
    signal_group(signal.SIGKILL)
    return status


if __name__ == "__main__":
    sys.exit(main())

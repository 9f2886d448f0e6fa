"""Child Python processes that log to files and never outlive their parent."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from fedpath.errors import StateError

_TETHER = Path(__file__).with_name("tether.py")
_START_SECONDS = 300
_LOG_TAIL_LINES = 25


class Children:
    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self._running: dict[str, tuple[subprocess.Popen[bytes], int]] = {}

    def start(
        self,
        name: str,
        arguments: Sequence[object],
        environment: Mapping[str, str] | None = None,
        folder: Path | None = None,
    ) -> None:
        # -P keeps a user's files in the working folder from shadowing installed modules.
        python = [sys.executable, "-P"]
        with self._log(name).open("ab") as log_file:
            process = subprocess.Popen(
                [*python, _TETHER, *python, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env={**os.environ, **(environment or {})},
                cwd=folder,
                start_new_session=True,
            )
            self._running[name] = process, log_file.tell()

    def finish(self, name: str) -> None:
        """Waits for a child that is meant to end."""
        process, _ = self._running[name]
        if process.wait():
            raise self._failure(name)
        _cut_off(process)
        del self._running[name]

    def check(self) -> None:
        for name, (process, _) in self._running.items():
            if process.poll() is not None:
                raise self._failure(name)

    def wait_until(self, ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > give_up:
                raise StateError(f"Not started after {_START_SECONDS} s. See {self._logs}.")
            time.sleep(0.2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, _start in self._running.values():
            _cut_off(process)
        for process, _start in self._running.values():
            process.wait()

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def _failure(self, name: str) -> StateError:
        with self._log(name).open("rb") as file:
            file.seek(max(self._running[name][1], self._log(name).stat().st_size - 10_000))
            lines = file.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        killed = self._running[name][0].returncode == -signal.SIGKILL % 256
        how = "was killed, perhaps for lack of memory" if killed else "stopped"
        return StateError("\n  ".join([f"{name} {how}. From {self._log(name)}:", *lines]))


def _cut_off(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        process.stdin.close()

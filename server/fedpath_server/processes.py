"""Child Python processes that log to files and never outlive their parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from fedpath.errors import FedpathError, StateError
from fedpath.terminal import log

_TETHER = Path(__file__).with_name("tether.py")
_START_SECONDS = 300
_MAX_DEATHS = 5, 120
"""Within that many seconds."""
_LOG_TAIL_LINES = 25

T = TypeVar("T")


class Children:
    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self._running: dict[str, tuple[subprocess.Popen[bytes], int]] = {}
        self._starts: dict[str, Callable[[], None]] = {}
        self._deaths: dict[str, list[float]] = {}

    def start(
        self,
        name: str,
        arguments: Sequence[object],
        environment: Mapping[str, str] | None = None,
        folder: Path | None = None,
    ) -> None:
        self._starts[name] = partial(self.start, name, arguments, environment, folder)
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

    def revive(self) -> list[str]:
        """Starts again, and names, each child that has died; but not one that keeps dying."""
        dead = [name for name, (process, _) in self._running.items() if process.poll() is not None]
        for name in dead:
            now = time.monotonic()
            lately = [at for at in self._deaths.get(name, []) if now - at < _MAX_DEATHS[1]]
            self._deaths[name] = [*lately, now]
            if len(lately) >= _MAX_DEATHS[0]:
                raise self._failure(name)
            log.warning("%s stopped, and is started again. See %s.", name, self._log(name))
            _cut_off(self._running[name][0])
            self._starts[name]()
        return dead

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


def apart(work: Callable[[], T]) -> T:
    """Does it in a fork, which takes what it imports with it. Call it before any thread starts."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def answer() -> None:
        ours.close()
        with suppress(KeyboardInterrupt, BrokenPipeError):
            try:
                theirs.send((work(), None))
            except (FedpathError, OSError) as error:
                theirs.send((None, error))

    child = context.Process(target=answer, daemon=True)
    child.start()
    theirs.close()
    try:
        result: T
        result, error = ours.recv()
    except EOFError:
        raise StateError(
            "A helper process died, for the reason above or for lack of memory."
        ) from None
    child.join()
    if error:
        raise error
    return result

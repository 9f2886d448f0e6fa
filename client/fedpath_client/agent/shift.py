"""Work on one job: telling the hub how far it is, and holding it up or calling it off."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Self, TypeVar

import torch

from fedpath.codes import Stage
from fedpath.errors import DiskFullError, FederationError, ShutOutError
from fedpath.messages.calls import Progress
from fedpath.messages.replies import Reason
from fedpath.messages.tasks import Job, Train
from fedpath.terminal import log, observed
from fedpath_client.activity import note_activity
from fedpath_client.agent.link import Link
from fedpath_client.agent.policy import DeclinedError
from fedpath_client.agent.resources import require_space
from fedpath_client.hours import is_open
from fedpath_client.site import Site

_REPORT_SECONDS = (1, 5)
"""Between reports when something has changed, and when nothing has."""
_CHECK_SECONDS = 1
_PERCENT_STEP = 5

T = TypeVar("T")


class _ClosingTimeError(Exception):
    """Leaves training at a checkpoint, which frees the GPU until the site opens again."""


class Shift:
    def __init__(self, site: Site, link: Link, job: Job) -> None:
        self._site, self._link = site, link
        work = job.work
        what = f"round {work.round}" if isinstance(work, Train) else work.kind
        self._title = f"{job.plan.name}, {what}"
        self._progress = Progress(job_sha256=job.digest(), stage=Stage.RECEIVING)
        self._over, self._unwanted = threading.Event(), threading.Event()
        self._checked_at = -float("inf")

    def __enter__(self) -> Self:
        threading.Thread(target=self._report, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def enter(self, stage: Stage) -> None:
        self._progress = self._progress.replace(stage=stage, percent=None)

    def work(self, do: Callable[[], T]) -> T:
        while True:
            self._wait_for_opening()
            self.enter(Stage.STARTING)
            with suppress(_ClosingTimeError), observed(self._observe):
                return do()
            torch.cuda.empty_cache()

    def _observe(self, stage: Stage | None, done: int, total: int) -> None:
        if stage:
            # The steps of a few cases would give away their number.
            steps = 100 // _PERCENT_STEP
            percent = done * steps // total * _PERCENT_STEP if total >= steps else None
            if (stage, percent) != (self._progress.stage, self._progress.percent):
                self._progress = self._progress.replace(stage=stage, percent=percent)
        if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._site.require_member()
            require_space(self._site.folder, self._site.settings)
            if stage == Stage.TRAINING and self._is_closed():
                raise _ClosingTimeError
            self._wait_for_opening()

    def _is_closed(self) -> bool:
        hours = self._site.settings.working_hours
        return hours is not None and not is_open(hours, datetime.now())

    def _wait_for_opening(self) -> None:
        before = self._progress
        if self._is_closed():
            log.info("Pausing until the site's working hours.")
            self.enter(Stage.PAUSED)
            while self._is_closed() and not self._unwanted.wait(_CHECK_SECONDS):
                pass
            self._progress = before
        if self._unwanted.is_set():
            raise DeclinedError(
                Reason.CALLED_OFF, "The hub no longer wants it. Checkpoints are kept."
            )

    def _report(self) -> None:
        told, told_at = None, 0.0
        while not self._over.wait(_REPORT_SECONDS[0]):
            progress = self._progress
            if progress == told and time.monotonic() - told_at < _REPORT_SECONDS[1]:
                continue
            try:
                if progress != told:
                    note_activity(self._site.folder, f"{self._title}: {progress}")
                    self._site.audit.note("progress", progress)
                told, told_at = progress, time.monotonic()
                if not self._link.is_wanted(progress):
                    self._unwanted.set()
            except ShutOutError:
                self._unwanted.set()
            except (FederationError, DiskFullError):
                pass  # work goes on through a break, and meets a full disk by itself

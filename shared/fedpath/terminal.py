"""How both commands speak: results on standard output; progress and errors on standard error."""

import atexit
import gc
import getpass
import io
import json
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated

import typer

from fedpath.codes import Stage
from fedpath.errors import FedpathError

EXIT_ERROR = 1
EXIT_SET_ASIDE = 3
_LOG_PROGRESS_EVERY_SECONDS = 15

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
SubgroupOption = Annotated[
    list[str] | None,
    typer.Option(
        "--subgroup", metavar="COLUMN=WORD,WORD", help="Report on these, not on the plan's."
    ),
]

Observer = Callable[[Stage | None, int, int], None]
"""Takes the stage, the steps done and the steps in all."""

log = logging.getLogger("fedpath")
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=f"{summary} Research software, not a medical device.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


class _StderrHandler(logging.Handler):
    """Looks the stream up each time, because a progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def run_command(app: typer.Typer) -> None:
    # Collecting takes a third of the time in which PyTorch is imported, and most of the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # A service manager's stop gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app()
    except (FedpathError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_ERROR)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def print_json(data: object) -> None:
    print(json.dumps(data, indent=1, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """The observer hears of every step of long work, and may hold it up or raise to end it."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


@contextmanager
def progress(label: str, total: int, stage: Stage | None = None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(steps)`. A label may name a file, so an observer is told only the stage."""
    observer, done = _observer.get(), 0
    with _shown(label, total) as show:

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            show(steps)
            if observer:
                observer(stage, done, total)

        advance(0)
        yield advance


@contextmanager
def _shown(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, an occasional line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(label), total=total)
            yield lambda steps: bar.advance(task, steps)
        return

    done, logged_at = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, logged_at
        done += steps
        if time.monotonic() - logged_at >= _LOG_PROGRESS_EVERY_SECONDS:
            log.info("%s: %d of %d", label, done, total)
            logged_at = time.monotonic()

    yield advance

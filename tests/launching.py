"""Running a short command in a process of its own, without importing the libraries each time.

The process is forked from one that has imported the libraries, but none of fedpath's commands.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "fedpath",  # which switches off the others' telemetry
        *("flwr.superlink.grid.http_grid", "mlflow", "mlflow.models", "matplotlib.figure"),
        *("albumentations", "timm", "launching"),
    ]
)


def launch(arguments, cwd, timeout):
    """Like `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "out"), Path(folder, "err")
        process = _FORKS.Process(
            target=_become, args=(arguments, cwd or Path.cwd(), dict(os.environ), files)
        )
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        said = (file.read_text() for file in files)
        return subprocess.CompletedProcess(arguments, process.exitcode, *said)


def _become(arguments, cwd, environment, files):
    os.chdir(cwd)
    os.environ.update(environment)
    for descriptor, file in enumerate(files, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    multiprocessing.set_start_method(None, force=True)
    sys.argv = arguments
    (script,) = entry_points(group="console_scripts", name=Path(arguments[0]).name)
    script.load()()

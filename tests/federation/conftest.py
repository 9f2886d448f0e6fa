import os
import signal
import subprocess

import psutil
import pytest

from helpers import PLAN, command


class Terminals:
    """Long-running commands, each as if in a terminal of its own."""

    def __init__(self, folder):
        self.folder, self.open = folder, {}

    def start(self, name, *arguments):
        with (self.folder / f"{name}.log").open("w") as log:
            self.open[name] = subprocess.Popen(
                command(*arguments),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                env={**os.environ, "OMP_NUM_THREADS": "1"},
            )

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def stop(self, name, how=signal.SIGINT):
        """Checks that nothing is left behind."""
        process = self.open.pop(name)
        if process.poll() is None:
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(how)
            process.wait(60)
            assert psutil.wait_procs(descendants, timeout=30)[1] == []
        assert "Traceback" not in self.output(name)


@pytest.fixture(scope="module")
def terminals(tmp_path_factory):
    terminals = Terminals(tmp_path_factory.mktemp("federation"))
    (terminals.folder / "plan.toml").write_text(PLAN)
    yield terminals
    for process in terminals.open.values():
        process.terminate()
    for process in terminals.open.values():
        process.wait(60)

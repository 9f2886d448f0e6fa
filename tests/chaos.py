"""Killing a federation's processes, and cutting its network, while a run goes on."""

import random
import signal
import time
from contextlib import suppress

import psutil

from fedpath_server.hub.federation import online_keys
from fedpath_server.rounds.ledger import Ledger
from helpers import wait_for

_CHECKPOINT_BYTES = 1_000_000


class Chaos:
    """Whatever is killed is started again with the same command, and nothing else is done."""

    def __init__(self, federation, plan, seed):
        self._federation, self._terminals, self._plan = federation, federation.terminals, plan
        self._random, self._ledger = random.Random(seed), Ledger(federation.hub)
        self._number = self._ledger.latest().number + 1
        self._trainers = [name for name, (role, _) in federation.sites.items() if role == "train"]

    def run(self, faults, rounds):
        """A fault is a method's name and arguments. They fall in all but the last round."""
        self._start_run("--again")
        wait_for((self._ledger.folder(self._number) / "run.json").exists)
        for index, (name, *arguments) in enumerate(faults):
            due = index * (rounds - 1) // len(faults)
            wait_for(lambda due=due: self._is_running() and len(self._record().rounds) >= due, 400)
            if "checkpoint" not in name:
                time.sleep(self._random.uniform(0, 1))
            assert len(self._record().finished_rounds) < rounds, "the run ended before the faults"
            getattr(self, name)(*arguments)
            yield name, *arguments
        assert self._terminals.open["run"].wait(600) == 0, self._terminals.output("run")

    def _record(self):
        return self._ledger.run(self._number)

    def _is_running(self):
        """The command must outlast every fault but its own death."""
        assert self._terminals.open["run"].poll() in (None, 0), self._terminals.output("run")
        return True

    def _start_run(self, *options):
        wait_for(lambda: online_keys(self._federation.hub) is not None)
        self._terminals.start("run", "server", "run", self._plan, "--dir", "hub", *options)

    def cut(self, seconds, silently):
        self._federation.proxy.cut(seconds, silently)
        time.sleep(seconds)

    def kill_site(self):
        self._restart_site(self._random.choice(self._trainers))

    def kill_site_in_checkpoint(self):
        site = self._random.choice(self._trainers)
        work = self._federation.folder / site / "work"
        self._freeze_while_writing(site, work, beside=work / "checkpoint.safetensors")
        self._restart_site(site)

    def _restart_site(self, site):
        self._terminals.stop(site, signal.SIGKILL)
        self._federation.start_site(site)

    def kill_coordinator(self):
        self._terminals.stop("run", signal.SIGKILL)
        self._start_run()

    def kill_coordinator_in_checkpoint(self):
        self._freeze_while_writing("run", self._ledger.folder(self._number))
        self.kill_coordinator()

    def kill_hub(self):
        self._await_coordinator()
        self._terminals.stop("hub", signal.SIGKILL)
        self._federation.start_hub()

    def kill_child(self, word):
        """`mlflow` or `flower_superlink`, which the hub itself must start again."""
        self._await_coordinator()
        hub = psutil.Process(self._terminals.open["hub"].pid)

        def running():
            with suppress(psutil.Error):
                tethers = [c for c in hub.children() if word in " ".join(c.cmdline())]
                return [child for tether in tethers for child in tether.children()]

        wait_for(running)
        running()[0].kill()

    def _await_coordinator(self):
        """One that finds no hub as it starts says so and ends."""
        process = psutil.Process(self._terminals.open["run"].pid)
        lock = str(self._federation.hub.steering_lock)
        wait_for(lambda: lock in [file.path for file in process.open_files()])

    def _freeze_while_writing(self, name, folder, beside=None):
        """Halfway through a large file, and if asked, only once there is an earlier one."""

        def is_writing():
            with suppress(FileNotFoundError):
                (beside or folder).stat()
                drafts = [file.stat() for file in folder.glob(".*.part")]
                return any(d.st_size > _CHECKPOINT_BYTES and d.st_mtime > started for d in drafts)

        process, started = psutil.Process(self._terminals.open[name].pid), time.time()
        while time.time() < started + 180:
            if is_writing():
                process.suspend()
                time.sleep(0.05)
                if is_writing():
                    return
                process.resume()
            time.sleep(0.0002)
        raise AssertionError(f"{name} wrote no checkpoint")

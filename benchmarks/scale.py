"""The memory and disk of the coordinator's machine, round by round, with many real sites.

    PYTHONPATH=tests python benchmarks/scale.py OUT [--sites 20] resnet18:10 test_resnet:200

Memory is the sum of the resident sets of `server run`, `server start` and all their children, which
counts shared libraries once for each. Every site trains on a few tiles, so that rounds are short.
"""

import argparse
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from helpers import PLAN
from rig import Federation, Terminals


def resident_mb(processes):
    total = 0
    for top in map(psutil.Process, (process.pid for process in processes)):
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total / 1e6


def disk_mb(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total / 1e6


def measure(federation, architecture, rounds):
    plan = PLAN.replace('"spots"', f'"{architecture}"').replace("patch-cnn", architecture)
    plan = plan.replace("rounds = 3", f"rounds = {rounds}").replace("case = 12", "case = 1")
    (federation.folder / "plan.toml").write_text(f"{plan}\n[mining]\nenabled = false\n")
    terminals, peaks, started = federation.terminals, {}, time.monotonic()
    terminals.start(architecture, "server", "run", "plan.toml", "--dir", "hub")
    coordinator = terminals.open[architecture]
    while coordinator.poll() is None:
        number = terminals.output(architecture).count(": training at")
        with suppress(psutil.Error):
            now = resident_mb([coordinator, terminals.open["hub"]]), disk_mb(federation.hub.folder)
            peaks[number] = tuple(map(max, now, peaks.get(number, now)))
        time.sleep(0.5)
    assert coordinator.returncode == 0, terminals.output(architecture)
    print(f"\n{architecture}, {rounds} rounds in {time.monotonic() - started:.0f} s")
    print("| Rounds | Peak memory, MB | Peak disk, MB |\n|---|---|---|")
    step = max(1, rounds // 10)
    for first in range(1, rounds + 1, step):
        seen = [peaks[number] for number in range(first, first + step) if number in peaks]
        memory, disk = map(max, zip(*seen, strict=True))
        print(f"| {first} to {first + step - 1} | {memory:.0f} | {disk:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="+", metavar="ARCHITECTURE:ROUNDS")
    parser.add_argument("--sites", type=int, default=20)
    args = parser.parse_args()
    args.out.mkdir()
    sites = {f"site-{n}": ("train", ["train"] * 6 + ["val"] * 10) for n in range(args.sites)}
    with Terminals(args.out.resolve()) as terminals:
        federation = Federation(terminals, sites)
        for architecture, rounds in (run.split(":") for run in args.runs):
            measure(federation, architecture, int(rounds))


if __name__ == "__main__":
    main()

"""Times fedpath and its peers in turn, on the same inputs and weights."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import distributions, version
from pathlib import Path

from fedpath_client.memory import keep_freed_memory
from speed.bench import Bench

PARTS = (
    *("heatmaps", "tiles", "rounds", "retraining", "precision", "frozen", "resampling"),
    *("large_slide", "commands", "viewer", "gpu"),
)
PEERS = ("monai", "cucim-cu12", "tiatoolbox", "nvflare", "torch")


def describe(bench):
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    print(f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}")
    print(*(f"{name} {version(name)}" for name in ("fedpath", "torch", "timm", "flwr")), sep=", ")
    for folder in sorted(bench.peers.glob("*/lib/*/site-packages")):
        found = (d for d in distributions(path=[str(folder)]) if d.name.lower() in PEERS)
        print(", ".join(f"{d.name} {d.version}" for d in found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="keeps the inputs")
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--cohort", type=Path, help="sites a to e; by default they are drawn")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(PARTS)}")
    bench = Bench(args.out.resolve(), args.peers.resolve(), args.cohort and args.cohort.resolve())
    keep_freed_memory()  # as `client` does
    describe(bench)
    for name in args.parts or PARTS:
        part = import_module(f"speed.{name}")
        print(f"\n{part.__doc__.splitlines()[0]}\n", flush=True)
        part.run(bench)


if __name__ == "__main__":
    main()

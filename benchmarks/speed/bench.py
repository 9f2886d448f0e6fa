"""Where a benchmark finds its peers and keeps its files, and how it reports."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from measuring import measure

ROOT = Path(__file__).resolve().parents[2]
PEER_PATH = {"PYTHONPATH": ":".join(str(ROOT / p) for p in ("benchmarks", "shared", "client"))}


@dataclass(frozen=True)
class Bench:
    out: Path
    peers: Path
    cohort: Path | None

    def python(self, peer):
        return self.peers / peer / "bin/python"

    def time_peer(self, peer, module, *arguments, env=None):
        command = self.python(peer), "-m", f"peers.{module}", *arguments
        # cuCIM leaves a log in the working directory.
        return measure(*command, env=PEER_PATH | (env or {}), cwd=self.out)[0]

    def emptied(self, name):
        shutil.rmtree(self.out / name, ignore_errors=True)
        (self.out / name).mkdir(parents=True)
        return self.out / name

    def kept(self, name, make):
        """An input, which `make` writes the first time."""
        path = self.out / "inputs" / name
        if not path.exists():
            draft = self.emptied("draft") / name
            make(draft)
            path.parent.mkdir(exist_ok=True)
            draft.rename(path)
        return path


def heading(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)

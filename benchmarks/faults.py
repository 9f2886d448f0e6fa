"""Runs a plan undisturbed, then again under kills and cuts, and compares every round's weights.

PYTHONPATH=tests python benchmarks/faults.py OUT [--seed 0]
"""

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path

from chaos import Chaos
from fedpath_server.rounds.ledger import Ledger
from helpers import PLAN
from rig import Federation, Terminals

FAULTS = [
    *[("kill_site",)] * 5,
    *[("kill_site_in_checkpoint",)] * 3,
    *[("kill_coordinator",)] * 4,
    *[("kill_coordinator_in_checkpoint",)] * 2,
    *[("kill_hub",)] * 4,
    *[("kill_child", "mlflow")] * 3,
    *[("kill_child", "flower_superlink")] * 3,
    *[("cut", 3, False)] * 4,
    *[("cut", 5, True)] * 3,
    ("cut", 90, True),
]
ROUNDS = len(FAULTS) + 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir()
    (args.out / "plan.toml").write_text(PLAN.replace("rounds = 3", f"rounds = {ROUNDS}"))
    sites = dict.fromkeys("ab", ("train", ["train"] * 24 + ["val"] * 10))
    faults, started = random.Random(args.seed).sample(FAULTS, len(FAULTS)), time.monotonic()
    with Terminals(args.out.resolve()) as terminals:
        federation = Federation(terminals, sites, "checkpoint_minutes = 0.002")
        federation.server("run", "plan.toml")
        for fault in Chaos(federation, "plan.toml", args.seed).run(faults, ROUNDS):
            print(f"{time.monotonic() - started:4.0f} s", *fault, flush=True)
        calm, shaken = Ledger(federation.hub).runs()
        points = federation.mlflow.get_metric_history(shaken.mlflow_run_id, "auc/a")
        said = "".join(map(terminals.output, sites))
    same = Counter(
        one.weights_sha256 == other.weights_sha256
        for one, other in zip(calm.rounds, shaken.rounds, strict=True)
    )
    print(f"{len(faults)} faults. Rounds with the undisturbed weights: {same[True]} of {ROUNDS}.")
    print(f"Absences: {len(shaken.absences)}. Halts: {len(shaken.halts)}.")
    print(f"Points on a curve in MLflow: {len(points)}.")
    print(f"Sites resumed within a round {said.count('Resuming round')} times, and sent", end=" ")
    print(f"finished work again {said.count('sent again')} times.")
    sys.exit(bool(same[False]) or calm.best_round.number != shaken.best_round.number)


if __name__ == "__main__":
    main()

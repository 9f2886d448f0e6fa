"""A round without training: two sites and a ResNet-18 of 45 MB."""

import json
import os

import numpy as np
from PIL import Image

from fedpath.plan.loading import load_plan
from speed.bench import heading, row
from speed.federations import run_fedpath, run_flower, typical_interval
from speed.inputs import untrained


def idle_plan(rounds):
    """No plan trains on nothing, so fedpath's sites take one step, on six small patches."""
    plan = load_plan("pcam")
    training = plan.training.replace(rounds=rounds, tiles_per_case=1, validate_every_rounds=100)
    return plan.replace(model=plan.model.replace(blocks=None, base="random"), training=training)


def write_patches(folder):
    folder.mkdir()
    rows = ["path,label,split"]
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 96, 96, 3), "u1")):
        Image.fromarray(pixels).save(folder / f"{index}.png")
        rows.append(f"{index}.png,{index % 2},train")
    (folder / "manifest.csv").write_text("\n".join(rows))


def run(bench):
    sites = [bench.kept(name, write_patches) for name in ("first", "second")]
    [(_, record)] = run_fedpath(bench.emptied("own"), [idle_plan(9)], sites)
    own = typical_interval([entry.finished_at.timestamp() for entry in record.rounds[:-1]])
    heading("", "Seconds a round", "Ratio")
    row("fedpath, with TLS", own, "")

    out = bench.emptied("flower")
    run_flower(bench, out, idle_plan(5), untrained("resnet18.a1_in1k"), sites, idle=True)
    seconds = typical_interval(json.loads((out / "ends.json").read_text()))
    row("stock Flower, without TLS", seconds, seconds / own)

    out, programs = bench.emptied("nvflare"), bench.python("nvflare").parent
    env = {"HOME": str(out), "NVFLARE_POC_WORKSPACE": str(out / "poc")}
    env["PATH"] = f"{programs}:{os.environ['PATH']}"
    bench.time_peer("nvflare", "nvflare_rounds", out, 8, env=env)
    seconds = typical_interval(map(float, (out / "site-1.times").read_text().split()))
    row("NVFlare, with TLS", seconds, seconds / own)

"""Every other command, in seconds, with two sites of 20 drawn slides each and of 200."""

import numpy as np

from fedpath.plan.loading import load_plan
from fedpath_server.demo.hospitals import TRAINING_STAINS, write_hospital
from fedpath_server.hub.federation import disconnected, online_keys
from fedpath_server.hub.state import Hub, free_ports
from fedpath_server.processes import Children
from measuring import measure
from speed.bench import heading, row
from speed.federations import save_plan

ENROLMENT = [
    "server invite north --role train --dir hub",
    "server invite west --role holdout --dir hub",
    "client init north --invite north.invite --manifest data/north/manifest.csv",
    "client init west --invite west.invite --manifest data/west/manifest.csv",
]
WORK = [
    "client manifest data/west --out drafted.csv",
    "client split data/west/manifest.csv --out split.csv",
    "client check data/west/manifest.csv",
    "client inspect data/west/west-01.tif",
    "server plan demo",
    "server check plan.toml --dir hub",
    "server run plan.toml --dir hub",
    "server status --dir hub",
    "server gate --dir hub",
    "server promote --dir hub",
    "server matrix --dir hub",
    "server report --dir hub",
    "server pull --dir hub --out pulled",
    "server import pulled --name other --trained-at north --dir hub",
    "server backup hub.tar --dir hub",
    "server restore hub.tar restored",
    "client pull --dir west --out model",
    "client predict model data/west/manifest.csv --out results",
    "client evaluate model data/west/manifest.csv",
    "client score data/west/manifest.csv --detections results",
    "client triage model data/west/manifest.csv --out triage",
    "client status --dir west",
    "client audit --dir west",
    "client approve --dir west",
    "server stop --dir hub",
    "server revoke north --dir hub",
    "client withdraw --yes --dir west",
]


def draw(folder, slides):
    splits = {"north": ["train", "train", "val", "val"] * (slides // 4), "west": ["test"] * slides}
    for seed, (name, own) in enumerate(splits.items()):
        write_hospital(folder / name, TRAINING_STAINS["north"], own, np.random.default_rng(seed))


def times(bench, slides):
    out, seconds, (port, mlflow_port) = bench.emptied("commands"), {}, free_ports(2)
    (out / "data").symlink_to(bench.kept(f"drawn-{slides}", lambda folder: draw(folder, slides)))
    plan = load_plan("demo")
    # The same few tiles at either size, and a gate that so short a training passes.
    gate = plan.gate.replace(auc_margin=0.9, froc_margin=0.9)
    save_plan(
        plan.replace(training=plan.training.replace(rounds=2, max_tiles=2000), gate=gate), out
    )

    def time(*lines):
        for line in lines:
            seconds[" ".join(line.split()[:2])], _ = measure(*line.split(), cwd=out)

    time(f"server init hub --address 127.0.0.1:{port} --mlflow-port {mlflow_port}")
    with Children(out / "logs") as children:
        hub = Hub.open(out / "hub")
        children.start("hub", ["-m", "fedpath_server", "start", "--dir", hub.folder])
        children.wait_until(lambda: online_keys(hub) is not None)
        time(*ENROLMENT)
        for site in ("north", "west"):
            children.start(site, ["-m", "fedpath_client", "start", "--dir", out / site])
        children.wait_until(lambda: not disconnected(hub))
        time(*WORK)
    return seconds


def run(bench):
    small, large = times(bench, 20), times(bench, 200)
    heading("Command", "20 slides", "200 slides")
    for command in small:
        row(f"`{command}`", f"{small[command]:.1f}", f"{large[command]:.1f}")

"""A plan run by fedpath and by stock Flower, each on services that are already up."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from statistics import median

import psutil
import tomli_w

from fedpath_server.hub.federation import disconnected
from fedpath_server.hub.state import free_ports
from fedpath_server.rounds.ledger import Ledger
from fedpath_server.simulation import layout_of, local_federation
from measuring import measure
from speed.bench import PEER_PATH, ROOT


def typical_interval(times):
    """The first round is left out, since it pays for starting."""
    return median(later - earlier for earlier, later in pairwise(times))


def save_plan(plan, folder):
    path = folder / "plan.toml"
    path.write_text(tomli_w.dumps(plan.model_dump(mode="json", exclude_none=True)))
    return path


def run_fedpath(out, plans, sites):
    """For each plan in turn, the seconds of `server run` and the run's record."""
    results = []
    with local_federation(out, layout_of(sites, [])) as local:
        local.children.wait_until(lambda: not disconnected(local.hub))
        for plan in plans:
            seconds, _ = measure("server", "run", save_plan(plan, out), "--dir", local.hub.folder)
            results.append((seconds, Ledger(local.hub).latest()))
    return results


@contextmanager
def service(command, log, env):
    with log.open("w") as file:
        process = psutil.Popen(
            list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, env=os.environ | env
        )
    try:
        yield
    finally:
        for one in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                one.kill()


def run_flower(bench, out, plan, base, sites, idle=False):
    """The seconds of `flwr run`. The app writes its weights and its rounds' times to `out`."""
    python, (port, *own_ports) = bench.python("monai"), free_ports(len(sites) + 1)
    threads = str(max(1, len(os.sched_getaffinity(0)) // len(sites)))
    env = PEER_PATH | {"FLWR_HOME": str(out), "PATH": f"{python.parent}:{os.environ['PATH']}"}
    (out / "config.toml").write_text(
        f'[superlink]\ndefault = "bench"\n'
        f'[superlink.bench]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    save_plan(plan, out)
    (out / "spec.json").write_text(base.spec.model_dump_json())
    (out / "base.safetensors").write_bytes(base.weights)
    app = shutil.copytree(ROOT / "benchmarks/peers/flower_app", out / "app")
    with ExitStack() as stack:
        link = [python.with_name("flower-superlink"), "--insecure", "--host", "127.0.0.1"]
        link += ["--port", port, "--disable-runtime-dependency-installation"]
        stack.enter_context(service(link, out / "link.log", env))
        for site, own_port in zip(sites, own_ports, strict=True):
            node = [python.with_name("flower-supernode"), "--insecure", "--port", own_port]
            node += ["--superlink", f"127.0.0.1:{port}", "--node-config", f'site="{site}"']
            limits = {"OMP_NUM_THREADS": threads, "OPENCV_FOR_THREADS_NUM": threads}
            stack.enter_context(service(node, out / f"{site.name}.log", env | limits))
        while not all("SuperNode ID" in (out / f"{s.name}.log").read_text() for s in sites):
            time.sleep(0.5)
        config = f'out="{out}" sites={len(sites)} idle={str(idle).lower()}'
        arguments = "run", app, "bench", "--stream", "--run-config", config
        return measure(python.with_name("flwr"), *arguments, env=env)[0]

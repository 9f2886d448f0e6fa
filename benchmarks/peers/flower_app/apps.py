"""A stock Flower app: FedAvg, with one array for each tensor."""

import json
import time
import tomllib
from pathlib import Path

import safetensors.numpy
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid, context):
    out, sites = Path(context.run_config["out"]), context.run_config["sites"]
    training, ends = tomllib.loads((out / "plan.toml").read_text())["training"], []

    class Strategy(FedAvg):
        def configure_evaluate(self, server_round, *arguments):
            due = server_round % training["validate_every_rounds"] == 0
            return super().configure_evaluate(server_round, *arguments) if due else []

    base = safetensors.numpy.load_file(out / "base.safetensors")
    result = Strategy(min_train_nodes=sites, min_available_nodes=sites).start(
        grid,
        ArrayRecord({name: Array(tensor) for name, tensor in base.items()}),
        training["rounds"],
        evaluate_fn=lambda *_: ends.append(time.time()),
    )
    last = {name: array.numpy().astype(base[name].dtype) for name, array in result.arrays.items()}
    safetensors.numpy.save_file(last, out / "last.safetensors")
    assert len(result.train_metrics_clientapp) == training["rounds"]
    (out / "ends.json").write_text(json.dumps(ends[1:]))


@client.train()
def train(message, context):
    arrays, tiles = message.content["arrays"], 1
    if not context.run_config["idle"]:
        from peers.flower_site import Site

        site = Site(message, context)
        tiles = site.train(message.content["config"]["server-round"])
        arrays = ArrayRecord(site.network.plain.state_dict())
    content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": tiles})}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    from peers.flower_site import Site

    figures = Site(message, context).validate()
    return Message(RecordDict({"metrics": MetricRecord(figures)}), reply_to=message)

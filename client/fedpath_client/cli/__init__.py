"""The `client` command. Each command imports what it needs, so that `--help` is instant."""

from fedpath.terminal import command_group, run_command
from fedpath_client.cli.archive import check, inspect, manifest, split
from fedpath_client.cli.federation import init, pull, start
from fedpath_client.cli.measuring import evaluate, score
from fedpath_client.cli.models import predict

app = command_group("A hospital's side of fedpath.")
for command in (manifest, split, check, inspect, init, start, pull, predict, evaluate, score):
    app.command()(command)


def main() -> None:
    run_command(app)

"""The `server` command. Each command imports what it needs, so that `--help` is instant."""

import sys
from importlib.util import find_spec

from fedpath.terminal import command_group, run_command
from fedpath_server.cli import evidence, hub, models, training
from fedpath_server.cli.options import ListOptions

app = command_group("The coordinator's side of fedpath.")
for command in (
    training.demo,
    *(hub.init, hub.start, hub.invite, hub.revoke, hub.status, hub.backup, hub.restore),
    *(
        training.plan,
        training.check,
        training.run,
        training.stop,
        training.compare,
        training.simulate,
    ),
    *(models.import_, models.gate, models.promote, models.rollback, models.pull),
    *(evidence.matrix, evidence.report),
):
    app.command(command.__name__.rstrip("_"), cls=ListOptions)(command)


def main() -> None:
    if find_spec("mlflow") is None:
        sys.exit(
            "Error: the coordinator needs fedpath's `server` extra. "
            'In the fedpath folder, run: pip install ".[server]"'
        )
    run_command(app)

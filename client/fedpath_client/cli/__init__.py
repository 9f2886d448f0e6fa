"""The `client` command. Each command imports what it needs, so that `--help` is instant."""

from fedpath.terminal import command_group, run_command
from fedpath_client.cli import archive, federation, measuring, models, oversight, reviewing
from fedpath_client.memory import keep_freed_memory

app = command_group("A hospital's side of fedpath.")
for command in (
    *(archive.manifest, archive.split, archive.check, archive.inspect),
    *(federation.init, federation.start, federation.pull, federation.withdraw),
    *(oversight.status, oversight.approve, oversight.audit),
    *(models.predict, measuring.evaluate, measuring.score, measuring.agreement),
    *(reviewing.triage, reviewing.review),
):
    app.command()(command)


def main() -> None:
    keep_freed_memory()
    run_command(app)

"""The `server` command. Each command imports what it needs, so that `--help` is instant."""

import shlex
import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import click
import typer
from typer.core import TyperCommand

from fedpath.terminal import EXIT_ERROR, JsonFlag, command_group, print_json, run_command

app = command_group("The coordinator's side of fedpath.")

_HERE = Path()


class RoleChoice(StrEnum):
    TRAIN = "train"
    HOLDOUT = "holdout"


HubDir = Annotated[Path, typer.Option("--dir", envvar="FEDPATH_HUB", help="The hub's folder.")]
PlanSource = Annotated[str, typer.Argument(metavar="PLAN", help="A TOML file or a preset's name.")]
Name = Annotated[str | None, typer.Argument(help="Which model, if there are several.")]
Version = Annotated[int | None, typer.Option(help="By default the newest.")]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for everything.")] = Path("fedpath-demo"),
) -> None:
    """Generate five small hospitals, then train, gate, promote, pull and predict."""
    from fedpath_server.demo.tour import run_demo

    if run_demo(out).verdict != "pass":
        raise typer.Exit(EXIT_ERROR)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the hub keeps its state.")],
    address: Annotated[str, typer.Option(help="HOST:PORT, as the sites will reach this machine.")],
    mlflow_port: Annotated[int, typer.Option(help="For the MLflow UI, on loopback.")] = 5000,
    tracking_uri: Annotated[str | None, typer.Option(help="Use this existing MLflow.")] = None,
) -> None:
    """Make a hub's keys, certificate authority and settings."""
    from fedpath_server.hub.state import Hub

    Hub.create(folder, address, mlflow_port, tracking_uri)
    print(f"Made a hub in {folder}. Next: server start --dir {shlex.quote(str(folder))}")


@app.command()
def start(folder: HubDir = _HERE) -> None:
    """Run the hub and the MLflow UI until stopped with Ctrl-C."""
    from fedpath_server.hub.serving import serve
    from fedpath_server.hub.state import Hub

    serve(Hub.open(folder))


@app.command()
def invite(
    name: Annotated[str, typer.Argument(help="The site's name, as reports will show it.")],
    role: Annotated[RoleChoice, typer.Option(help="A held-out site only judges models.")],
    out: Annotated[Path | None, typer.Option(help="By default NAME.invite.")] = None,
    folder: HubDir = _HERE,
) -> None:
    """Write a one-time invitation file for a site."""
    from fedpath_server.hub.roster import INVITATION_DAYS, Roster
    from fedpath_server.hub.state import Hub

    path = out or Path(f"{name}.invite")
    Roster(Hub.open(folder)).invite(name, role.value).save(path, private=True)
    print(f"Send {path} to the site privately. It enrols one site, within {INVITATION_DAYS} days.")


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The site.")], folder: HubDir = _HERE) -> None:
    """Shut a site out, or cancel its invitation. Runs stop waiting for it."""
    from fedpath_server.hub.roster import Roster
    from fedpath_server.hub.state import Hub

    Roster(Hub.open(folder)).revoke(name)
    print(f"Revoked {name}.")


@app.command()
def plan(
    preset: Annotated[str | None, typer.Argument(help="Leave out to list the presets.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a preset to save and edit, or check a plan. With --json, defaults are filled in."""
    from fedpath.plan.loading import load_plan, plan_file, preset_names

    if preset is None:
        print_json(preset_names()) if as_json else print("\n".join(preset_names()))
        return
    loaded = load_plan(preset)
    if as_json:
        print_json(loaded.model_dump(mode="json"))
    else:
        print(plan_file(preset).read_text("utf-8-sig"), end="")


@app.command()
def check(source: PlanSource, folder: HubDir = _HERE, as_json: JsonFlag = False) -> None:
    """Ask each site whether it can run a plan, and show its counts. Exits 0 only if all can."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.hub.federation import online_keys, open_federation
    from fedpath_server.hub.roster import Roster
    from fedpath_server.hub.state import Hub
    from fedpath_server.readiness import check_plan, print_readiness

    loaded, hub = load_plan(source), Hub.open(folder)
    with open_federation(hub) as federation:
        readiness = check_plan(loaded, Roster(hub), online_keys(hub) or set(), federation)
    print_json(readiness.model_dump(mode="json")) if as_json else print_readiness(readiness)
    if not readiness.ready:
        raise typer.Exit(EXIT_ERROR)


@app.command()
def run(
    source: PlanSource,
    again: Annotated[bool, typer.Option("--again", help="Start anew; do not resume.")] = False,
    folder: HubDir = _HERE,
    as_json: JsonFlag = False,
) -> None:
    """Train a plan across the sites, or resume it, and register the best round."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub

    loaded, hub = load_plan(source), Hub.open(folder)
    with open_federation(hub) as federation:
        from fedpath_server.rounds.loop import Coordinator
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            done = Coordinator(hub, federation, tracker).run(loaded, again=again)
    best = done.best_round.number
    if as_json:
        print_json(
            {"name": loaded.name, "version": done.version, "run": done.number, "round": best}
        )
    else:
        print(f"Round {best} is registered as {loaded.name} version {done.version}.")
        print("Next: `server gate` asks the held-out sites. To train anew, add --again.")


@app.command()
def status(folder: HubDir = _HERE, as_json: JsonFlag = False) -> None:
    """Show the sites, the latest run's rounds and time left, and the models."""
    from fedpath_server.hub.state import Hub
    from fedpath_server.status import print_status, read_status

    report = read_status(Hub.open(folder))
    print_json(report.model_dump(mode="json")) if as_json else print_status(report)


@app.command()
def gate(
    name: Name = None, version: Version = None, folder: HubDir = _HERE, as_json: JsonFlag = False
) -> None:
    """Compare a candidate with the incumbent at the held-out sites. Exits 0 only on a pass."""
    _judge(name, version, folder, as_json, promoting=False)


@app.command()
def promote(
    name: Name = None, version: Version = None, folder: HubDir = _HERE, as_json: JsonFlag = False
) -> None:
    """Make a candidate the champion if it passes the gate. Exits 0 only then."""
    _judge(name, version, folder, as_json, promoting=True)


def _judge(
    name: str | None, version: int | None, folder: Path, as_json: bool, *, promoting: bool
) -> None:
    from fedpath_server.gate.printing import print_verdict
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry

    hub = Hub.open(folder)
    card = Registry(hub).find(name, version)
    with open_federation(hub) as federation:
        from fedpath_server.gate.judging import Gate
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            judge = Gate(hub, federation, tracker)
            verdict = judge.promote(card) if promoting else judge.judge(card)
    if as_json:
        print_json({"name": card.name, "version": card.version, **verdict.model_dump(mode="json")})
    else:
        print_verdict(card, verdict, promoting=promoting)
    if verdict.verdict != "pass":
        raise typer.Exit(EXIT_ERROR)


@app.command()
def pull(
    name: Name = None,
    version: Annotated[int | None, typer.Option(help="By default the champion.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default NAME-vVERSION.")] = None,
    folder: HubDir = _HERE,
    as_json: JsonFlag = False,
) -> None:
    """Copy the champion, or any version, out of the hub as a bundle."""
    from fedpath.bundle import export_bundle
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry

    registry = Registry(Hub.open(folder))
    card = registry.require_champion(name) if version is None else registry.find(name, version)
    export_bundle(out, card, registry.model(card), as_json)


class _ListOptions(TyperCommand):
    """Lets `--train A B` stand for `--train A --train B`, which is all that Click parses."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        option = ""
        for argument in args:
            if argument.startswith("-"):
                option = argument
            elif option in ("--train", "--holdout") and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(argument)
        return super().parse_args(ctx, spelled_out)


@app.command(cls=_ListOptions)
def simulate(
    source: PlanSource,
    train: Annotated[list[Path], typer.Option(metavar="DIR...", help="Each has manifest.csv.")],
    holdout: Annotated[list[Path], typer.Option(metavar="DIR...", help="Each has manifest.csv.")],
    out: Annotated[Path, typer.Option(help="The folder for the hub, the sites and the result.")],
    as_json: JsonFlag = False,
) -> None:
    """Run, gate and promote a plan with a real hub and real clients, all on this machine."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.gate.printing import print_verdict
    from fedpath_server.simulation import layout_of, local_federation, train_and_promote

    loaded = load_plan(source)
    with local_federation(out, layout_of(train, holdout)) as local:
        card, verdict = train_and_promote(local, loaded)
    if as_json:
        print((out / "result.json").read_text())
    else:
        print_verdict(card, verdict, promoting=True)
        print(f"Candidate: {out / 'model'}\nFigures:   {out / 'result.json'}")
        print(f"MLflow:    server start --dir {shlex.quote(str(out / 'hub'))}")


def main() -> None:
    if find_spec("mlflow") is None:
        sys.exit(
            "Error: the coordinator needs fedpath's `server` extra. "
            'In the fedpath folder, run: pip install ".[server]"'
        )
    run_command(app)

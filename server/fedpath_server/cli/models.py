"""Commands that register, judge and hand out models."""

from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import EXIT_ERROR, JsonFlag, print_json
from fedpath_server.cli.options import HERE, HubDir, Name, Version


def import_(
    model: Annotated[Path, typer.Argument(help="A bundle, or a safetensors file with --plan.")],
    trained_at: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE...", help="Whose cases trained it. A bundle knows its own."),
    ] = None,
    plan: Annotated[
        str | None, typer.Option(help="Gives the name and, for a file, the network and recipe.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default the plan's or the bundle's.")] = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Register an existing model as the base that the first candidate must match."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub

    loaded, hub = load_plan(plan) if plan else None, Hub.open(folder)
    with open_federation(hub):
        from fedpath_server.importing import import_model
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            card = import_model(hub, tracker, model, loaded, name, trained_at or [])
    sites = card.lineage.training_sites
    if as_json:
        print_json({"name": card.name, "version": card.version, "training_sites": sites})
    else:
        print(f"Imported {card.name} version {card.version}, trained at: {', '.join(sites)}.")
        print(f'To retrain it, run a plan with name = "{card.name}" and model.base = "champion".')


def gate(
    name: Name = None, version: Version = None, folder: HubDir = HERE, as_json: JsonFlag = False
) -> None:
    """Compare a candidate with the incumbent at the held-out sites. Exits 0 only on a pass."""
    _judge(name, version, folder, as_json, promoting=False)


def promote(
    name: Name = None, version: Version = None, folder: HubDir = HERE, as_json: JsonFlag = False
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


def pull(
    name: Name = None,
    version: Annotated[int | None, typer.Option(help="By default the champion.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default NAME-vVERSION.")] = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Copy the champion, or any version, out of the hub as a bundle."""
    from fedpath.bundle import export_bundle
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry

    registry = Registry(Hub.open(folder))
    card = registry.require_champion(name) if version is None else registry.find(name, version)
    export_bundle(out, card, registry.model(card), as_json)

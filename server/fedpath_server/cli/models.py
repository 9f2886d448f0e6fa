"""Commands that register, judge and hand out models."""

from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import EXIT_ERROR, EXIT_SET_ASIDE, JsonFlag, log, print_json
from fedpath_server.cli.options import HERE, By, HubDir, Name, Version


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
        from fedpath_server.publishing import mirror
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            card = import_model(hub, tracker, model, loaded, name, trained_at or [])
            mirror(hub, tracker, card)
    sites = card.lineage.training_sites
    if as_json:
        print_json({"name": card.name, "version": card.version, "training_sites": sites})
    else:
        print(f"Imported {card.title}, trained at: {', '.join(sites)}.")
        print(f'To retrain it, run a plan with name = "{card.name}" and model.base = "champion".')


def gate(
    name: Name = None, version: Version = None, folder: HubDir = HERE, as_json: JsonFlag = False
) -> None:
    """Compare a candidate with the incumbent at the held-out sites. Exits 0 only on a pass."""
    _judge(name, version, folder, as_json, promoting=False)


def promote(
    name: Name = None,
    version: Version = None,
    by: By = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Make a candidate the champion if it passes the gate. Exits 0 only then."""
    _judge(name, version, folder, as_json, promoting=True, by=by)


def _judge(
    name: str | None,
    version: int | None,
    folder: Path,
    as_json: bool,
    *,
    promoting: bool,
    by: str | None = None,
) -> None:
    from fedpath_server.gate.printing import print_verdict
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry

    hub = Hub.open(folder)
    card = Registry(hub).find(name, version)
    with open_federation(hub) as federation:
        from fedpath_server.gate.judging import Gate
        from fedpath_server.publishing import publish
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            judge = Gate(hub, federation)
            card, verdict = judge.promote(card, by) if promoting else judge.judge(card)
            page = publish(hub, tracker, card)
    if as_json:
        stated = card.model_dump(mode="json", include={"name", "version", "scope"})
        print_json({**stated, **verdict.model_dump(mode="json"), "report": str(page)})
    else:
        print_verdict(card, verdict, is_champion=card == Registry(hub).champion(card.name))
        print(f"Report: {page}")
    if verdict.verdict != "pass":
        raise typer.Exit(EXIT_ERROR)


def rollback(
    name: Name = None,
    version: Annotated[int | None, typer.Option(help="Act only if this is the champion.")] = None,
    reason: Annotated[str | None, typer.Option(help="For the record.")] = None,
    by: By = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Undo the latest promotion. It needs no site, and does not wait for a run."""
    from fedpath.errors import FederationError
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry

    hub = Hub.open(folder)
    registry = Registry(hub)
    withdrawn = registry.roll_back(name, version, by, reason)
    champion = registry.champion(withdrawn.name)
    if as_json:
        now = champion.version if champion else None
        print_json({"name": withdrawn.name, "withdrawn": withdrawn.version, "champion": now})
    else:
        now_said = f"The champion is version {champion.version}" if champion else "None is champion"
        print(f"Withdrew {withdrawn.title}. {now_said}.")
        print("Copies that were pulled still run: ask each site to `client pull` again.")

    from fedpath_server.publishing import mirror_release

    try:
        mirror_release(hub, withdrawn)
    except FederationError:
        log.warning(
            "The rollback holds, but MLflow could not be told, and its `champion` alias is out of "
            "date. Once MLflow runs, `server report %s` mends that. Do not roll back again.",
            withdrawn.name,
        )
        raise typer.Exit(EXIT_SET_ASIDE) from None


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

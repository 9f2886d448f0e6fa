"""Commands that show how models generalise."""

from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import EXIT_SET_ASIDE, JsonFlag, SubgroupOption, log, print_json
from fedpath_server.cli.options import HERE, HubDir, Name, Version


def matrix(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME[:VERSION]]...", help="By default the newest and its incumbent."
        ),
    ] = None,
    subgroup: SubgroupOption = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Score models on every site and subgroup. Each new one uses a look at each held-out site."""
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub
    from fedpath_server.matrix.scoring import chosen_models, score_models
    from fedpath_server.matrix.table import Matrices, print_matrix
    from fedpath_server.registry import Registry

    hub = Hub.open(folder)
    cards = chosen_models(Registry(hub), models or [])
    evaluation = cards[0].evaluation.with_typed_subgroups(subgroup)
    with open_federation(hub) as federation:
        from fedpath_server.publishing import publish
        from fedpath_server.tracking import open_tracker

        scores = score_models(hub, federation, cards, evaluation)
        Matrices(hub).add(scores)
        with open_tracker(hub.settings.mlflow_uri) as tracker:
            page = publish(hub, tracker, cards[0])
    if as_json:
        print_json({**scores.model_dump(mode="json"), "report": str(page)})
    else:
        print_matrix(scores)
        print(f"Report: {page}")
    if not scores.is_whole:
        raise typer.Exit(EXIT_SET_ASIDE)


def report(
    name: Name = None,
    version: Version = None,
    out: Annotated[Path | None, typer.Option(help="By default NAME-vVERSION.html.")] = None,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Write a model's card as one HTML page, and log it to MLflow. It asks no site."""
    from fedpath.errors import FederationError
    from fedpath_server.hub.state import Hub
    from fedpath_server.registry import Registry
    from fedpath_server.report.page import export_page, write_report

    hub = Hub.open(folder)
    card = Registry(hub).find(name, version)
    written = write_report(hub, card)
    path = export_page(written, out)
    logged = bool(hub.settings.tracking_uri) or hub.superlink_file.exists()
    if logged:
        from fedpath_server.publishing import log_report
        from fedpath_server.tracking import open_tracker

        try:
            with open_tracker(hub.settings.mlflow_uri) as tracker:
                log_report(hub, tracker, card, written)
        except FederationError:
            logged = False
    if not logged:
        log.warning("MLflow is not running, so it keeps the copy that it had.")
    if as_json:
        print_json(
            {"name": card.name, "version": card.version, "path": str(path), "logged": logged}
        )
    else:
        print(f"Wrote the report on {card.title} to {path}")

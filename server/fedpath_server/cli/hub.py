"""Commands that set up the hub and its sites."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import JsonFlag, print_json
from fedpath_server.cli.options import HERE, HubDir


class RoleChoice(StrEnum):
    TRAIN = "train"
    HOLDOUT = "holdout"


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the hub keeps its state.")],
    address: Annotated[str, typer.Option(help="HOST:PORT, as the sites will reach this machine.")],
    mlflow_port: Annotated[int, typer.Option(help="For the MLflow UI, on loopback.")] = 5000,
    tracking_uri: Annotated[str | None, typer.Option(help="Use this existing MLflow.")] = None,
    mlflow_store: Annotated[
        str | None, typer.Option(help="A database URI, for SQLite's place.")
    ] = None,
) -> None:
    """Make a hub's keys, certificate authority and settings."""
    from fedpath_server.hub.state import Hub

    Hub.create(folder, address, mlflow_port, tracking_uri, mlflow_store)
    print(f"Made a hub in {folder}. Next: server start --dir {shlex.quote(str(folder))}")


def start(folder: HubDir = HERE) -> None:
    """Run the hub and the MLflow UI until stopped with Ctrl-C."""
    from fedpath_server.hub.serving import serve
    from fedpath_server.hub.state import Hub

    serve(Hub.open(folder))


def invite(
    name: Annotated[str, typer.Argument(help="The site's name, as reports will show it.")],
    role: Annotated[RoleChoice, typer.Option(help="A held-out site only judges models.")],
    out: Annotated[Path | None, typer.Option(help="By default NAME.invite.")] = None,
    folder: HubDir = HERE,
) -> None:
    """Write a one-time invitation file for a site."""
    from fedpath_server.hub.roster import INVITATION_DAYS, Roster
    from fedpath_server.hub.state import Hub

    path = out or Path(f"{name}.invite")
    Roster(Hub.open(folder)).invite(name, role.value).save(path, private=True)
    print(f"Send {path} to the site privately. It enrols one site, within {INVITATION_DAYS} days.")


def revoke(name: Annotated[str, typer.Argument(help="The site.")], folder: HubDir = HERE) -> None:
    """Shut a site out, or cancel its invitation. Runs stop waiting for it."""
    from fedpath_server.hub.roster import Roster
    from fedpath_server.hub.state import Hub

    Roster(Hub.open(folder)).revoke(name)
    print(f"Revoked {name}.")


def status(folder: HubDir = HERE, as_json: JsonFlag = False) -> None:
    """Show the sites, the latest run's rounds and time left, and the models."""
    from fedpath_server.hub.state import Hub
    from fedpath_server.status import print_status, read_status

    report = read_status(Hub.open(folder))
    print_json(report.model_dump(mode="json")) if as_json else print_status(report)


def backup(
    file: Annotated[Path, typer.Argument(help="A new tar file. It will hold the hub's keys.")],
    folder: HubDir = HERE,
) -> None:
    """Save the hub's keys, sites, runs, models and MLflow store, even during a run."""
    from fedpath_server.backups import back_up
    from fedpath_server.hub.state import Hub

    back_up(Hub.open(folder), file)
    print(f"Wrote {file}. It holds the hub's keys, so keep it private.")


def restore(
    file: Annotated[Path, typer.Argument(help="As `server backup` wrote it.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Make a hub's folder from a backup. Its sites reconnect without enrolling again."""
    from fedpath_server.backups import restore_hub

    restore_hub(file, folder)
    print(f"Restored the hub. Next: server start --dir {shlex.quote(str(folder))}")
    print("Repeat any rollback since the backup, and revoke the sites that have left since.")

"""Commands that talk to the hub."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import (
    JsonFlag,
    log,
    print_json,
    print_table,
)
from fedpath_client.cli.options import (
    HERE,
    Rows,
    SiteDir,
)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the site keeps its state.")],
    invite: Annotated[Path, typer.Option(help="The coordinator's invitation file.")],
    manifest: Annotated[Path, typer.Option(help="A CSV or XLSX file with a row for each case.")],
    proxy: Annotated[
        str | None, typer.Option(help="http://HOST:PORT; by default HTTPS_PROXY.")
    ] = None,
    ca: Annotated[Path | None, typer.Option(help="A further authority to trust, as PEM.")] = None,
) -> None:
    """Make this site's key and enrol it with the hub."""
    from fedpath.errors import StateError
    from fedpath.messages.enrolment import Invitation
    from fedpath.records import validated
    from fedpath_client.agent.gateway import enrol
    from fedpath_client.cohort.manifest import read_manifest, require_files
    from fedpath_client.settings import Network

    invitation = Invitation.load(invite)
    given = {"proxy": proxy, "certificate_authority": ca and ca.absolute()}
    network = validated(Network, given, "The command", StateError)
    cases = read_manifest(manifest)
    require_files(manifest, cases)
    site = enrol(folder, invitation, manifest, network)
    counts = Counter((str(case.split), case.positive) for case in site.split(cases))
    print(f"Enrolled as {site.name}, with the role {site.settings.role}.")
    splits = [split for split in Rows if counts[split, True] + counts[split, False]]
    print_table(
        ("split", "positive", "negative"), [(s, counts[s, True], counts[s, False]) for s in splits]
    )
    print(f"Next: client start --dir {shlex.quote(str(folder))}")


def start(folder: SiteDir = HERE) -> None:
    """Answer the coordinator's tasks until stopped with Ctrl-C."""
    from fedpath.files import exclusive, remove_drafts
    from fedpath_client.activity import note_activity
    from fedpath_client.site import Site

    site = Site.open(folder)
    site.require_member()
    # The wait is for a `client status` that is trying the lock.
    with exclusive(site.agent_lock, f"`client start` already runs in {site.folder}.", 1):
        log.info("Starting.")
        note_activity(site.folder, "starting")
        remove_drafts(site.folder / "work", site.mined_folder)
        from fedpath_client.agent.answering import Answerer
        from fedpath_client.agent.flower import serve
        from fedpath_client.agent.link import Link

        link = Link.of(site)
        serve(site, link, Answerer(site, link))


def pull(
    name: Annotated[str | None, typer.Argument(help="Which model, if there are several.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default NAME-vVERSION.")] = None,
    folder: SiteDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Fetch the promoted model as a bundle, and check the coordinator's signature on it."""
    from fedpath.bundle import export_bundle
    from fedpath_client.agent.gateway import pull_champion
    from fedpath_client.site import Site

    card, model = pull_champion(Site.open(folder), name)
    export_bundle(out, card, model, as_json)


def withdraw(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    folder: SiteDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Leave the federation for good, and learn which models this site trained."""
    from fedpath_client.agent import gateway
    from fedpath_client.site import Site

    site = Site.open(folder)
    if not yes:
        question = f"Withdraw {site.name}? Coming back takes a new invitation and a new folder."
        typer.confirm(question, abort=True, err=True)
    receipt = gateway.withdraw(site)
    if as_json:
        print_json(receipt.model_dump())
    else:
        print(f"{site.name} has withdrawn. It trained: {', '.join(receipt.models) or 'no model'}.")
        print("Withdrawing changes no model. The hub's signed receipt is in `client audit`.")

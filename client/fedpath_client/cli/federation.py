"""Commands that talk to the hub."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedpath.terminal import (
    JsonFlag,
    log,
    print_table,
)
from fedpath_client.cli.options import (
    HERE,
    Rows,
    SiteDir,
)

if TYPE_CHECKING:
    pass


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the site keeps its state.")],
    invite: Annotated[Path, typer.Option(help="The coordinator's invitation file.")],
    manifest: Annotated[Path, typer.Option(help="A CSV or XLSX file with a row for each case.")],
) -> None:
    """Make this site's key and enrol it with the hub."""
    from fedpath.messages.enrolment import Invitation
    from fedpath_client.agent.gateway import enrol
    from fedpath_client.cohort.manifest import read_manifest, require_files

    invitation = Invitation.load(invite)
    cases = read_manifest(manifest)
    require_files(manifest, cases)
    site = enrol(folder, invitation, manifest)
    counts = Counter((str(case.split), case.positive) for case in site.split(cases))
    print(f"Enrolled as {site.name}, with the role {site.settings.role}.")
    splits = [split for split in Rows if counts[split, True] + counts[split, False]]
    print_table(
        ("split", "positive", "negative"), [(s, counts[s, True], counts[s, False]) for s in splits]
    )
    print(f"Next: client start --dir {shlex.quote(str(folder))}")


def start(folder: SiteDir = HERE) -> None:
    """Answer the coordinator's tasks until stopped with Ctrl-C."""
    from fedpath.files import exclusive
    from fedpath_client.site import Site

    site = Site.open(folder)
    with exclusive(site.folder / "agent.lock", f"`client start` already runs in {site.folder}."):
        log.info("Starting.")
        from fedpath_client.agent.answering import Answerer
        from fedpath_client.agent.duties import Duties
        from fedpath_client.agent.flower import serve

        duties = Duties(site)
        log.info("Site %s, role %s, on %s.", site.name, site.settings.role, duties.hardware)
        serve(site, Answerer(site, duties))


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

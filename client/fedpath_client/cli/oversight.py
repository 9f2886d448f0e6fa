"""Commands with which a site's admin sees and decides what happens there."""

from typing import TYPE_CHECKING, Annotated

import typer

from fedpath.terminal import JsonFlag, login_name, print_json, print_table
from fedpath_client.cli.options import HERE, SiteDir

if TYPE_CHECKING:
    from fedpath_client.audit import Entry


def status(folder: SiteDir = HERE, as_json: JsonFlag = False) -> None:
    """Show what this site is doing. It does not call the hub."""
    from fedpath.files import is_held
    from fedpath_client.activity import Activity
    from fedpath_client.agent.disclosure import Disclosures
    from fedpath_client.approvals import Approvals
    from fedpath_client.site import Site

    site = Site.open(folder)
    running = is_held(site.agent_lock)
    activity = Activity.read(site.folder) if running else None
    doing = activity.doing if activity else "`client start` is not running"
    doing = "it has withdrawn, and does no task" if site.withdrawal_file.exists() else doing
    proposals = Approvals(site.folder).proposals()
    waiting = [name for name, proposal in proposals.items() if not proposal.approved_by]
    looks = len(Disclosures.open(site.disclosures_file).looks)
    if as_json:
        who = {"site": site.name, "role": site.settings.role, "hub": site.coordinator.address}
        print_json(who | {"running": running, "doing": doing, "looks": looks, "waiting": waiting})
        return
    print(f"{site.name}, a {site.settings.role} site of the hub at {site.coordinator.address}")
    print(f"At {activity.at.astimezone():%a %H:%M:%S}: {doing}" if activity else doing)
    if site.settings.role == "holdout":
        print(f"Looks used: {looks} of {site.settings.look_budget}")
    if waiting:
        print(f"Plans not approved: {len(waiting)}. `client approve` lists them.")


def approve(
    plan_hash: Annotated[
        str | None, typer.Argument(metavar="[HASH]", help="Leave out to list the plans.")
    ] = None,
    retract: Annotated[bool, typer.Option("--retract", help="Take an approval back.")] = False,
    folder: SiteDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Allow a plan to run here, where site.toml has require_approval = true."""
    from fedpath_client.approvals import Approvals
    from fedpath_client.site import Site

    site = Site.open(folder)
    approvals = Approvals(site.folder)
    if plan_hash:
        found, by = approvals.find(plan_hash), login_name()
        site.audit.note("approval", plan_hash=found, approved=not retract, by=by)
        approvals.decide(found, None if retract else by)
    elif retract:
        raise typer.BadParameter("--retract needs a plan's hash.")
    proposals = approvals.proposals()
    if as_json:
        print_json({name: one.model_dump(mode="json") for name, one in proposals.items()})
        return
    rows = [
        (
            name,
            one.plan.name,
            one.plan.model.architecture,
            f"{one.received_at:%Y-%m-%d}",
            one.approved_by or "-",
        )
        for name, one in proposals.items()
    ]
    print_table(("hash", "model", "network", "received", "approved by"), rows)
    print(f"\nEach plan can be read in {approvals.path('HASH')}")
    if not site.settings.require_approval:
        print("site.toml has require_approval = false, so every plan runs without one.")


def audit(
    last: Annotated[int, typer.Option(min=1, help="How many entries to list.")] = 30,
    expect: Annotated[
        str | None, typer.Option(metavar="HASH", help="One noted earlier, which must be in it.")
    ] = None,
    folder: SiteDir = HERE,
    as_json: Annotated[bool, typer.Option("--json", help="Every field of those entries.")] = False,
) -> None:
    """Check the log of every task and all that has left this site, and list its latest entries."""
    from collections import deque

    from fedpath.errors import StateError
    from fedpath_client.approvals import MIN_HASH_LENGTH
    from fedpath_client.site import Site

    trail = Site.open(folder).audit
    latest: deque[tuple[int, Entry]] = deque(maxlen=last)
    count, head, is_found, noted = 0, "", expect is None, (expect or "").strip().lower()
    for count, (entry, head) in enumerate(trail.entries(), start=1):
        latest.append((count, entry))
        is_found |= len(noted) >= MIN_HASH_LENGTH and head.startswith(noted)
    if not count:
        raise StateError(
            f"{trail.path} is missing or empty, though enrolling begins it. Restore it."
        )
    if not is_found:
        raise StateError(
            f"No entry of {trail.path} has the hash {expect}. If it was copied rightly, the log "
            "has since been cut short or rewritten. Compare it with a backup."
        )
    if as_json:
        entries = [entry.model_dump(mode="json") for _, entry in latest]
        print_json({"count": count, "head": head, "entries": entries})
        return
    rows = [(n, f"{e.at.astimezone():%Y-%m-%d %H:%M:%S}", e.event, e.gist()) for n, e in latest]
    print_table(("", "time", "event", ""), rows)
    print(f"\nThe chain of {count} entries is whole. --json shows every field.")
    print(f"To show later that none was cut from its end, note this elsewhere for --expect: {head}")

"""What `server run` and `server simulate` both do with a plan."""

from fedpath.bundle import ModelCard
from fedpath.plan.schema import Plan
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.state import Hub
from fedpath_server.matrix.leaving_out import LeaveOneOut
from fedpath_server.matrix.table import Matrix
from fedpath_server.registry import Registry
from fedpath_server.rounds.loop import Coordinator
from fedpath_server.tracking import Tracker


def train_candidate(
    hub: Hub,
    federation: Federation,
    tracker: Tracker,
    plan: Plan,
    *,
    again: bool = False,
    leave_one_out: bool = False,
) -> tuple[ModelCard, Matrix | None]:
    turns = LeaveOneOut(hub, federation, tracker, plan) if leave_one_out else None
    run = Coordinator(hub, federation, tracker).run(plan, again=again)
    return Registry(hub).find(plan.name, run.version), turns.beside(run) if turns else None

"""Which sites a run asks, and whether its plan fits them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedpath.errors import PlanError
from fedpath.plan.schema import Plan
from fedpath_server.hub.roster import among
from fedpath_server.rounds.averaging import MIN_SITES_TO_TRIM


@dataclass(frozen=True)
class Participants:
    training: Sequence[str]
    quorum: int


def participants(plan: Plan, sites: Collection[str], only_at: str | None = None) -> Participants:
    """Invited sites count before they enrol, so that a run cannot leave one out unnoticed."""
    if only_at:
        return Participants([only_at], 1)
    quorum = plan.participation.quorum or max(len(sites), 1)
    if len(sites) < quorum:
        raise PlanError(
            f"The run needs {quorum} or more training sites, and the hub has {len(sites)}. "
            "Add them with `server invite NAME --role train`."
        )
    if plan.aggregation.method == "trimmed-mean" and quorum < MIN_SITES_TO_TRIM:
        raise PlanError(
            f"A trimmed mean needs {MIN_SITES_TO_TRIM} updates in each round, and this run could "
            f"go on with {quorum}. Add sites, raise participation.quorum, or change the method."
        )
    weights = plan.aggregation.site_weights
    if isinstance(weights, dict) and (unweighted := [s for s in sites if s not in weights]):
        raise PlanError(
            f"aggregation.site_weights names {', '.join(weights) or 'no site'}, and not "
            f"{', '.join(unweighted)}. Give every training site a weight."
        )
    return Participants(list(sites), quorum)


def check_sites(plan: Plan, sites: Collection[str], base_trained_at: Collection[str] = ()) -> None:
    """Before a run begins. Later a weighted site may be revoked, and the run must go on."""
    participants(plan, sites)
    weights = plan.aggregation.site_weights
    if isinstance(weights, dict) and (unknown := [name for name in weights if name not in sites]):
        raise PlanError(
            f"aggregation.site_weights names {', '.join(unknown)}, and the training sites are "
            f"{', '.join(sites)}. Remove the others."
        )
    seen = among(sites, base_trained_at)
    if plan.cohort.folds and seen:
        raise PlanError(
            f"The base model was trained at {', '.join(seen)}, so a fold there would validate on "
            "patients that it has learnt. Leave out the folds, or change model.base."
        )

"""`server run --leave-one-out`: the plan once more without each training site, scored there."""

from datetime import UTC, datetime

from fedpath.errors import PlanError, RoundError
from fedpath.messages.tasks import Score
from fedpath.plan.schema import Plan
from fedpath.terminal import log
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster, among
from fedpath_server.hub.state import Hub
from fedpath_server.matrix.table import Cell, Matrices, Matrix, ModelScores
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger, Run, Trial
from fedpath_server.rounds.loop import Coordinator
from fedpath_server.rounds.origin import origin_of
from fedpath_server.rounds.participants import check_sites
from fedpath_server.tracking import Tracker


class LeaveOneOut:
    def __init__(self, hub: Hub, federation: Federation, tracker: Tracker, plan: Plan) -> None:
        """Refuses at once, before the plan's own run, what could not be done after it."""
        self._hub, self._federation, self._tracker = hub, federation, tracker
        self._plan, self._origin = plan, origin_of(plan, Registry(hub))
        self._sites = list(Roster(hub).members("train"))
        if len(self._sites) < 2:
            raise PlanError("--leave-one-out needs two or more training sites. Invite another.")
        seen = among(self._sites, self._origin.training_sites)
        self._plans = {site: self._without(site) for site in self._sites if site not in seen}
        if not self._plans:
            raise PlanError(
                "Every training site trained the base model, so none can be held out for it. "
                "Change model.base, or leave out --leave-one-out."
            )
        if seen:
            log.warning("Not left out, since they trained the base model: %s.", ", ".join(seen))

    def beside(self, run: Run) -> Matrix:
        """Resumes. The models are trials: none is registered, and no held-out site is asked."""
        if run.origin_sha256 != self._origin.sha256:
            raise PlanError(f"model.base has changed since run {run.number} began. Add --again.")
        matrix = Matrix(
            leave_one_out=True,
            metrics=self._plan.recipe.metrics,
            froc_convention=self._plan.evaluation.froc,
            models=[self._turn(run, site) for site in self._plans],
            made_at=datetime.now(UTC),
        )
        matrix.save(Matrices(self._hub).leave_one_out_file(run.number))
        return matrix

    def _without(self, site: str) -> Plan:
        others, plan = [other for other in self._sites if other != site], self._plan
        if isinstance(weights := plan.aggregation.site_weights, dict):
            kept = {name: weight for name, weight in weights.items() if name != site}
            plan = plan.replace(aggregation=plan.aggregation.replace(site_weights=kept))
        if quorum := plan.participation.quorum:
            waiting = plan.participation.replace(quorum=min(quorum, len(others)))
            plan = plan.replace(participation=waiting)
        try:
            check_sites(plan, others)
        except PlanError as error:
            raise PlanError(f"Without {site}: {error}") from None
        return plan

    def _turn(self, whole: Run, site: str) -> ModelScores:
        title, plan = f"without {site}", self._plans[site]
        log.info("Training %s.", title)
        coordinator = Coordinator(self._hub, self._federation, self._tracker, [site])
        trial = Trial(label=title, leaves_out=(whole.number, site))
        try:
            run = coordinator.try_out(plan, trial, whole.mlflow_run_id)
        except (RoundError, PlanError) as error:
            log.warning("Going on to the next site: %s", error)
            why = "the model could not be trained; the same command tries again"
            cells = {other: Cell.of(why, other != site, "all") for other in self._sites}
            return ModelScores(title=title, weights_sha256=None, sites=cells)

        _, model = Ledger(self._hub).candidate(run, version=0)
        answers, absent = gather_assessments(
            self._federation,
            [site],
            plan,
            Score(evaluation=plan.evaluation, cases="all"),
            [model],
        )
        validation = run.best_round.validation or {}
        cells = {
            other: Cell.of(validation.get(other, "it did not validate"), True, "validation")
            for other in self._sites
        }
        cells[site] = Cell.of(answers.get(site) or absent[site], False, "all")
        return ModelScores(title=title, weights_sha256=model.spec.weights_sha256, sites=cells)

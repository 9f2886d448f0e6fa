"""The round loop: train, average, checkpoint, validate, log; then register the best round."""

import shutil
import time
import uuid
from pathlib import Path

from fedpath.bundle import Lineage, Model, ModelCard, write_bundle
from fedpath.errors import FederationError, PlanError
from fedpath.messages.tasks import Train, Validate
from fedpath.plan.schema import Plan
from fedpath.terminal import log
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.averaging import Averager
from fedpath_server.rounds.ledger import Ledger, Round, Run
from fedpath_server.tracking import Tracker


class Coordinator:
    def __init__(self, hub: Hub, federation: Federation, tracker: Tracker) -> None:
        self._federation, self._tracker, self._settings = federation, tracker, hub.settings
        self._roster, self._ledger, self._registry = Roster(hub), Ledger(hub), Registry(hub)

    def run(self, plan: Plan, *, again: bool = False) -> Run:
        """Resumes this plan's latest run, if it has one and `again` is false."""
        self._sites_and_quorum(plan)
        # Relaxing the quorum or the deadline is how a stuck run is rescued, so it must resume.
        waiting = plan.participation
        earlier = [r for r in self._ledger.runs() if r.plan.replace(participation=waiting) == plan]
        run = earlier[-1] if earlier and not again else self._begin(plan)
        if run.version is not None:
            log.info("This plan has already finished, as run %d.", run.number)
            return run
        run = self._ledger.save(run.replace(plan=plan))
        if run.rounds:
            log.info("Resuming run %d after round %d.", run.number, len(run.finished_rounds))
        if not self._settings.tracking_uri:  # which may hold a password
            log.info("Curves: %s%s", self._settings.mlflow_uri, run.curves_page)
        with self._tracker.running(run):
            while len(run.finished_rounds) < plan.training.rounds:
                if len(run.finished_rounds) == len(run.rounds):
                    run = self._train(run)
                run = self._validate(run)
            return self._register(run)

    def _begin(self, plan: Plan) -> Run:
        from fedpath_server.rounds.base_model import base_model  # the only step that needs torch

        base, trained_at = base_model(plan, self._registry)
        number = max((run.number for run in self._ledger.runs()), default=0) + 1
        experiment_id, run_id = self._tracker.begin(plan, number)
        run = Run(
            number=number,
            uid=uuid.uuid4().hex,
            plan=plan,
            base=base.spec,
            base_training_sites=trained_at,
            mlflow_experiment_id=experiment_id,
            mlflow_run_id=run_id,
        )
        self._ledger.save_checkpoint(run, 0, base)
        return self._ledger.save(run)

    def _train(self, run: Run) -> Run:
        plan, number, started = run.plan, len(run.rounds) + 1, time.monotonic()
        sites, quorum = self._sites_and_quorum(plan)
        log.info("Round %d of %d: training at %s.", number, plan.training.rounds, ", ".join(sites))
        model = self._ledger.checkpoint(run, number - 1)
        work = Train(
            run=run.uid, round=number, seed=plan.seed, training=plan.training, mining=plan.mining
        )
        spool = _emptied(self._ledger.folder(run.number) / "spool")
        averager = Averager(model.weights, plan.training.max_tiles, spool)
        deadline = plan.participation.deadline_minutes
        absent = self._federation.ask(sites, work, [model], averager.accept, deadline, quorum)
        if len(averager.updates) < quorum:
            reasons = "".join(f"\n  site {site}: {why}" for site, why in absent.items())
            raise FederationError(
                f"Round {number} needs updates from {quorum} sites:{reasons}\n"
                "Once that is put right, the same command resumes the run."
            )
        averaged = Model.with_weights(model.spec, averager.average())
        self._ledger.save_checkpoint(run, number, averaged)
        shutil.rmtree(spool)
        entry = Round(
            number=number,
            weights_sha256=averaged.spec.weights_sha256,
            seconds=time.monotonic() - started,
            updates=dict(sorted(averager.updates.items())),
            absent=absent,
        )
        return self._ledger.save(run.with_round(entry))

    def _validate(self, run: Run) -> Run:
        entry, started = run.rounds[-1], time.monotonic()
        answers, absent = gather_assessments(
            self._federation,
            entry.updates,
            Validate(evaluation=run.plan.evaluation),
            [self._ledger.checkpoint(run, entry.number)],
            run.plan.participation.deadline_minutes,
        )
        entry = entry.replace(
            validation=answers,
            absent=entry.absent | absent,
            seconds=entry.seconds + time.monotonic() - started,
        )
        for site in entry.updates:
            log.info("  %s: %s", site, entry.summary(site))
        self._tracker.log_round(run, entry)
        return self._ledger.save(run.with_round(entry))

    def _register(self, run: Run) -> Run:
        best = run.best_round
        if not best.scores:
            log.warning("No site reported a validation figure, so the last round is taken.")
        model = self._ledger.checkpoint(run, best.number)
        trained_at = {site for entry in run.rounds[: best.number] for site in entry.updates}
        card = ModelCard(
            name=run.plan.name,
            version=self._tracker.register(run),
            spec=model.spec,
            evaluation=run.plan.evaluation,
            lineage=Lineage(
                run=run.number,
                round=best.number,
                plan_sha256=run.plan.digest(),
                base=Path(run.plan.model.base).name,
                base_sha256=run.base.weights_sha256,
                training_sites=tuple(sorted(trained_at.union(run.base_training_sites))),
            ),
        )
        folder = self._registry.folder(card.name, card.version)
        write_bundle(folder, card, model)
        self._tracker.log_bundle(run, folder)
        return self._ledger.save(run.replace(version=card.version))

    def _sites_and_quorum(self, plan: Plan) -> tuple[list[str], int]:
        """Invited sites count before they enrol, so that a run cannot leave one out unnoticed."""
        sites = list(self._roster.members("train"))
        quorum = plan.participation.quorum or max(len(sites), 1)
        if len(sites) < quorum:
            raise PlanError(
                f"The run needs {quorum} or more training sites, and the hub has {len(sites)}. "
                "Add them with `server invite NAME --role train`."
            )
        return sites, quorum


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder

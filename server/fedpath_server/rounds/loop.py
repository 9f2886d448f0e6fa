"""The round loop: train, average, checkpoint, validate, log; then register the best round."""

import shutil
import time
import uuid
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from fedpath.bundle import Model
from fedpath.errors import PlanError, RoundError
from fedpath.messages.replies import Assessment
from fedpath.messages.tasks import Train, Validate
from fedpath.plan.schema import Plan
from fedpath.terminal import log
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.processes import apart
from fedpath_server.registry import Registry
from fedpath_server.rounds.averaging import Averager, looked_ahead
from fedpath_server.rounds.ledger import Halt, Ledger, Round, Run, Trial
from fedpath_server.rounds.origin import Origin, origin_of
from fedpath_server.rounds.participants import check_sites, participants
from fedpath_server.rounds.schedule import is_over, rate_scale
from fedpath_server.tracking import Tracker


class Coordinator:
    def __init__(
        self, hub: Hub, federation: Federation, tracker: Tracker, aside: Collection[str] = ()
    ) -> None:
        """Sites set `aside` train only a baseline of their own."""
        self._federation, self._tracker, self._settings = federation, tracker, hub.settings
        self._roster, self._ledger, self._registry = Roster(hub), Ledger(hub), Registry(hub)
        self._aside = aside

    def sites(self) -> list[str]:
        return [site for site in self._roster.members("train") if site not in self._aside]

    def run(self, plan: Plan, *, again: bool = False) -> Run:
        """Resumes this plan's latest run, if it has one and `again` is false."""
        origin = origin_of(plan, self._registry)
        earlier = [
            run
            for run in ([] if again else self._runs_of(plan))
            if not run.trial or (run.trial.has_every_site and run.origin_sha256 == origin.sha256)
        ]
        if earlier and earlier[-1].origin_sha256 != origin.sha256:
            log.warning(
                "Run %d began from other weights than model.base now names. "
                "To start from the present ones, add --again.",
                earlier[-1].number,
            )
        if earlier and earlier[-1].version is not None:
            log.info("This plan has already finished, as run %d.", earlier[-1].number)
            return earlier[-1]
        run = self._complete(earlier[-1] if earlier else self._begin(plan), plan)
        card, model = self._ledger.candidate(run, self._tracker.register(run))
        self._tracker.log_bundle(run.mlflow_run_id, self._registry.add(card, model))
        return self._ledger.save(run.replace(version=card.version))

    def try_out(self, plan: Plan, trial: Trial, parent_run_id: str) -> Run:
        """Runs or resumes one trial of a comparison, and registers nothing."""
        wanted = trial, origin_of(plan, self._registry).sha256
        earlier = [run for run in self._runs_of(plan) if (run.trial, run.origin_sha256) == wanted]
        run = earlier[-1] if earlier else self._begin(plan, trial, parent_run_id)
        return self._complete(run, plan)

    def _runs_of(self, plan: Plan) -> list[Run]:
        # Relaxing the quorum or the deadline is how a stuck run is rescued, so it must resume.
        waiting = plan.participation
        return [r for r in self._ledger.runs() if r.plan.replace(participation=waiting) == plan]

    def prepare(self, plan: Plan, only_at: str | None = None) -> tuple[Model, Origin]:
        """The base model, if nothing stands in the plan's way."""
        origin = origin_of(plan, self._registry)
        if not only_at:
            check_sites(plan, self.sites(), origin.training_sites)
        from fedpath_server.rounds.base_model import base_model  # the only step that needs torch

        return base_model(plan, self._registry), origin

    def _begin(self, plan: Plan, trial: Trial | None = None, parent: str | None = None) -> Run:
        if trial:
            base, origin = self.prepare(plan, trial.only_at)
        else:  # PyTorch would stay in memory for days, though only this step needs it
            base, origin = apart(lambda: self.prepare(plan))
        number = max((run.number for run in self._ledger.runs()), default=0) + 1
        title = trial.label if trial else f"{plan.name} run {number}"
        experiment_id, run_id = self._tracker.begin(plan.name, title, plan, parent)
        run = Run(
            number=number,
            uid=uuid.uuid4().hex,
            plan=plan,
            base=base.spec,
            base_training_sites=origin.training_sites,
            origin_sha256=origin.sha256,
            mlflow_experiment_id=experiment_id,
            mlflow_run_id=run_id,
            trial=trial,
        )
        self._ledger.save_checkpoint(run, 0, base)
        return self._ledger.save(run)

    def _complete(self, run: Run, plan: Plan) -> Run:
        if is_over(plan.training, run.finished_rounds) and run.logged_rounds == len(run.rounds):
            title = f" ({run.trial.label})" if run.trial else ""
            log.info("Run %d%s has already trained this plan.", run.number, title)
            return run
        run = self._ledger.save(run.replace(plan=plan))
        if run.rounds:
            log.info("Resuming run %d after round %d.", run.number, len(run.finished_rounds))
        if not self._settings.tracking_uri:  # which may hold a password
            log.info("Curves: %s%s", self._settings.mlflow_uri, run.curves_page)
        with self._ledger.training(run), self._tracker.running(run.mlflow_run_id):
            while not is_over(plan.training, run.finished_rounds):
                if len(run.finished_rounds) == len(run.rounds):
                    run = self._train(run) if plan.training.rounds else self._leave_untrained(run)
                run = self._validate(run)
                if not is_over(plan.training, run.finished_rounds):
                    with self._tracker.optionally():
                        run = self._log(run)
            run = self._log(run)
        if len(run.rounds) < plan.training.rounds:
            log.info("Stopping early, since validation has stopped improving.")
        if not run.best_round.scores:
            log.warning("No site reported a validation figure, so the last round is taken.")
        return run

    def _log(self, run: Run) -> Run:
        """Also the rounds that MLflow missed while it was down."""
        for entry in run.finished_rounds[run.logged_rounds :]:
            self._tracker.log_round(run, entry)
        self._tracker.log_halts(run)
        return self._ledger.save(run.replace(logged_rounds=len(run.finished_rounds)))

    def _halt(self, run: Run, number: int, problem: str, absent: dict[str, str]) -> RoundError:
        halt = Halt(round=number, at=datetime.now(UTC), absent=absent)
        with self._tracker.optionally():
            self._tracker.log_halts(self._ledger.save(run.replace(halts=(*run.halts, halt))))
        reasons = "".join(f"\n  site {site}: {why}" for site, why in absent.items())
        return RoundError(f"{problem}:{reasons}\nOnce that is put right, the same command resumes.")

    def _train(self, run: Run) -> Run:
        plan, number, started = run.plan, len(run.rounds) + 1, time.monotonic()
        asked = participants(plan, self.sites(), run.only_at)
        names = ", ".join(asked.training)
        log.info("Round %d of %d: training at %s.", number, plan.training.rounds, names)
        work, model = _training_task(run), self._starting_point(run)
        spool = _emptied(self._ledger.folder(run.number) / "spool")
        averager = Averager(model, plan.training.max_tiles, spool)
        absent = self._federation.ask(
            asked.training, plan, work, [model], averager.accept, asked.quorum
        )
        for site in averager.updates.keys() - self._roster.members().keys():
            del averager.updates[site]
            absent[site] = "it left the federation before the round ended"
        if len(averager.updates) < asked.quorum:
            problem = f"Round {number} needs updates from {asked.quorum} sites"
            raise self._halt(run, number, problem, absent)
        if number == 1 and not (absent or run.only_at):
            _require_subgroup(plan, [update.can_mine for update in averager.updates.values()])
        averaged = averager.average(plan.aggregation)
        self._ledger.save_checkpoint(run, number, averaged)
        shutil.rmtree(spool)
        entry = Round(
            number=number,
            weights_sha256=averaged.spec.weights_sha256,
            seconds=time.monotonic() - started,
            updates=dict(sorted(averager.updates.items())),
            absent=absent,
            rate_scale=work.rate_scale,
        )
        return self._ledger.save(run.with_round(entry))

    def _leave_untrained(self, run: Run) -> Run:
        base = self._ledger.checkpoint(run, 0)
        self._ledger.save_checkpoint(run, 1, base)
        digest = base.spec.weights_sha256
        entry = Round(number=1, weights_sha256=digest, seconds=0, updates={}, absent={})
        return self._ledger.save(run.with_round(entry))

    def _starting_point(self, run: Run) -> Model:
        done, aggregation = len(run.rounds), run.plan.aggregation
        model = self._ledger.checkpoint(run, done)
        if aggregation.method != "momentum" or not done:
            return model
        return looked_ahead(self._ledger.checkpoint(run, done - 1), model, aggregation.momentum)

    def _validate(self, run: Run) -> Run:
        plan, entry, started = run.plan, run.rounds[-1], time.monotonic()
        answers: dict[str, Assessment] = {}
        absent: dict[str, str] = {}
        if plan.validates(entry.number):
            # A baseline is validated where its rivals are, or the figures could not be compared.
            # After a halt, the sites that missed the training may make up the quorum.
            halted = any(halt.round == entry.number for halt in run.halts)
            everywhere = run.only_at or halted or not entry.updates
            sites = [site for site in self.sites() if everywhere or site in entry.updates]
            quorum = min(participants(plan, self.sites()).quorum, len(sites))
            work = Validate(evaluation=plan.evaluation, cohort=plan.cohort)
            model = self._ledger.checkpoint(run, entry.number)
            answers, absent = gather_assessments(
                self._federation, sites, plan, work, [model], quorum
            )
            if len(answers) < quorum:
                problem = f"Too few sites validated round {entry.number}"
                raise self._halt(run, entry.number, problem, absent)
        entry = entry.replace(
            validation=answers,
            absent=entry.absent | absent,
            seconds=entry.seconds + time.monotonic() - started,
            finished_at=datetime.now(UTC),
        )
        for site in entry.sites:
            log.info("  %s: %s", site, entry.summary(site))
        return self._ledger.save(run.with_round(entry))


def _training_task(run: Run) -> Train:
    plan = run.plan
    return Train(
        run=run.uid,
        round=len(run.rounds) + 1,
        seed=plan.seed,
        training=plan.training,
        mining=plan.mining,
        cohort=plan.cohort,
        rate_scale=rate_scale(plan.training, run.rounds),
        proximal_mu=plan.aggregation.proximal_mu if plan.aggregation.method == "fedprox" else 0,
    )


def _require_subgroup(plan: Plan, can_mine: Collection[bool]) -> None:
    if plan.mining.enabled and plan.mining.subgroup and not any(can_mine):
        wanted = " and ".join(f"{name} = {value!r}" for name, value in plan.mining.subgroup.items())
        raise PlanError(
            f"No site has enough training patients with {wanted}, so nothing would be mined. "
            "Compare mining.subgroup with the columns and words in the sites' manifests."
        )


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder

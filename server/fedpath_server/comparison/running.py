"""Running a study's trials one after another, and writing down what came of them."""

from pathlib import Path

import tomli_w

from fedpath.bundle import write_bundle
from fedpath.errors import PlanError, RoundError
from fedpath.files import write_atomic
from fedpath.plan.schema import Plan
from fedpath.records import Stored
from fedpath.terminal import log
from fedpath_server.comparison.picture import draw_ranking
from fedpath_server.comparison.ranking import Ranking, Tried, rank
from fedpath_server.comparison.study import Arm, Study, arms, repetitions
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.state import Hub
from fedpath_server.rounds.ledger import Ledger, Run, Trial
from fedpath_server.rounds.loop import Coordinator
from fedpath_server.tracking import Tracker

RANKING_FILE, PICTURE_FILE, BEST_FILE = "ranking.json", "ranking.png", "best.toml"


class Comparison(Stored):
    number: int
    study: Study
    mlflow_run_id: str
    revision: int = 1
    """Counts the changes to the study, each of which has its results in a folder of its own."""


def run_study(
    hub: Hub,
    federation: Federation,
    tracker: Tracker,
    study: Study,
    *,
    pooled_site: str | None = None,
    again: bool = False,
) -> tuple[Ranking, Path]:
    """Resumes the plan's latest comparison unless `again`. Returns the folder of results too."""
    coordinator = Coordinator(hub, federation, tracker, [pooled_site] if pooled_site else [])
    ledger, planned = Ledger(hub), arms(study, coordinator.sites(), pooled_site)
    for arm in planned:  # a fault in the last variant must not wait for the others to train
        if arm.kind == "federated":
            try:
                coordinator.prepare(next(repetitions(study, arm, 0))[1])
            except PlanError as error:
                raise PlanError(f"{arm.name}: {error}") from None
    comparison, folder = _opened(hub, tracker, study, again)
    trials = [
        (arm, title, plan)
        for repeat in range(study.repeats)
        for arm in planned
        for title, plan in repetitions(study, arm, repeat)
    ]
    runs: dict[str, dict[str, Run]] = {arm.name: {} for arm in planned}
    failed: dict[str, str] = {}
    with tracker.running(comparison.mlflow_run_id):
        for index, (arm, title, plan) in enumerate(trials, start=1):
            if arm.name in failed:
                continue
            log.info("Trial %d of %d: %s.", index, len(trials), title)
            trial = Trial(comparison=comparison.number, label=title, only_at=arm.only_at)
            try:
                run = coordinator.try_out(plan, trial, comparison.mlflow_run_id)
            except (RoundError, PlanError) as error:
                log.warning("Going on without %s: %s", arm.name, error)
                failed[arm.name] = str(error)
                continue
            bundle = ledger.folder(run.number).resolve() / "model"
            write_bundle(bundle, *ledger.candidate(run, version=0))
            runs[arm.name][str(bundle)] = run
        whole = [Tried(arm, runs[arm.name]) for arm in planned if arm.name not in failed]
        ranking = rank(whole).replace(failed=failed)
        tracker.log_files(comparison.mlflow_run_id, _write(folder, ranking, planned))
    return ranking, folder


def _opened(hub: Hub, tracker: Tracker, study: Study, again: bool) -> tuple[Comparison, Path]:
    root = hub.folder / "comparisons"
    known = sorted(map(Comparison.load, root.glob("*/comparison.json")), key=lambda c: c.number)
    earlier = [comparison for comparison in known if comparison.study.is_like(study)]
    if earlier and not again:
        changed = earlier[-1].study != study
        comparison = earlier[-1].replace(study=study, revision=earlier[-1].revision + changed)
    else:
        number = known[-1].number + 1 if known else 1
        title = f"{study.plan.name} comparison {number}"
        _, run_id = tracker.begin(study.plan.name, title, study.plan)
        comparison = Comparison(number=number, study=study, mlflow_run_id=run_id)
    folder = root / str(comparison.number)
    comparison.save(folder / "comparison.json")
    return comparison, folder / str(comparison.revision)


def _write(folder: Path, ranking: Ranking, planned: list[Arm]) -> list[Path]:
    ranking.save(folder / RANKING_FILE)
    if ranking.best is None:
        for name in (PICTURE_FILE, BEST_FILE):
            (folder / name).unlink(missing_ok=True)
        return [folder / RANKING_FILE]
    write_atomic(folder / PICTURE_FILE, draw_ranking(ranking))
    best = next(arm.plan for arm in planned if arm.name == ranking.best)
    write_atomic(folder / BEST_FILE, as_toml(best).encode())
    return [folder / name for name in (RANKING_FILE, PICTURE_FILE, BEST_FILE)]


def as_toml(plan: Plan) -> str:
    return tomli_w.dumps(plan.model_dump(mode="json", exclude_none=True))

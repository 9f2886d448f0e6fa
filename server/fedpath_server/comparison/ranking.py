"""Ranking arms by their best rounds' validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from pydantic import Field

from fedpath.metrics.figures import Estimate
from fedpath.plan.recipe import METRIC_NAMES
from fedpath.plan.schema import FrocConvention
from fedpath.records import Record, Stored
from fedpath.terminal import print_table
from fedpath_server.comparison.pairs import Pair, overall, pairs_of, print_pairs
from fedpath_server.comparison.study import Arm, Kind
from fedpath_server.rounds.ledger import Run


class RunResult(Record):
    run: int
    seed: int
    fold: int | None
    round: int
    tiles: int
    """Trained on, over all sites and rounds."""
    bundle: str
    score: float | None
    validation: dict[str, dict[str, float]]
    """By metric and site."""


class ArmResult(Record):
    name: str
    kind: Kind
    score: float | None
    """The mean over runs, sites and metrics."""
    metrics: dict[str, float]
    runs: list[RunResult]
    may_be_best: bool = True
    """Not if it trains nothing, or is validated on other cases than the plan."""


class Ranking(Stored):
    best: str | None
    """Of the federated arms."""
    left_out: list[str]
    """Figures that not every run has, and so none is ranked on."""
    arms: list[ArmResult]
    failed: dict[str, str] = Field(default_factory=dict)
    """Why, for each arm with a run that could not finish. It is not ranked on its other runs."""
    pairs: list[Pair] = Field(default_factory=list)
    """Of the federated arms."""


@dataclass(frozen=True)
class Tried:
    arm: Arm
    runs: Mapping[str, Run]
    """By the folder of its bundle."""


def rank(tried: Sequence[Tried]) -> Ranking:
    """On the figures that all runs of a fold have, so that no arm gains by missing a hard site."""
    runs = [run for entry in tried for run in entry.runs.values()]
    shared: dict[int | None, set[tuple[str, str]]] = {}
    for run in runs:
        keys = run.best_round.scores.keys()
        shared.setdefault(run.plan.cohort.fold, set(keys)).intersection_update(keys)
    results = []
    for entry in tried:
        own = [_result(r, folder, shared[r.plan.cohort.fold]) for folder, r in entry.runs.items()]
        scores = [result.score for result in own if result.score is not None]
        metrics = {
            name: fmean(fmean(r.validation[name].values()) for r in own if name in r.validation)
            for name in sorted({name for result in own for name in result.validation})
        }
        score = fmean(scores) if scores else None
        results.append(
            ArmResult(
                name=entry.arm.name,
                kind=entry.arm.kind,
                score=score,
                metrics=metrics,
                runs=own,
                may_be_best=entry.arm.may_be_best,
            )
        )
    results.sort(key=lambda result: -(result.score or 0))
    ranked = (
        r.name for r in results if r.kind == "federated" and r.may_be_best and r.score is not None
    )
    federated = {e.arm.name: _estimates(e, shared) for e in tried if e.arm.kind == "federated"}
    left_out = {
        f"{metric.upper()} at {site}"
        for run in runs
        for site, metric in run.best_round.scores.keys() - shared[run.plan.cohort.fold]
    }
    best, pairs = next(ranked, None), pairs_of(federated)
    return Ranking(best=best, left_out=sorted(left_out), arms=results, pairs=pairs)


def _estimates(
    entry: Tried, shared: Mapping[int | None, set[tuple[str, str]]]
) -> dict[str, Estimate]:
    cells: dict[str, dict[tuple[int | None, str], list[Estimate]]] = {}
    for run, name in product(entry.runs.values(), METRIC_NAMES):
        fold = run.plan.cohort.fold
        for site, figures in run.best_round.figures.items():
            if (site, name) in shared[fold] and (estimate := figures.metric(name)):
                cells.setdefault(name, {}).setdefault((fold, site), []).append(estimate)
    return {name: overall(own.values()) for name, own in cells.items()}


def _result(run: Run, folder: str, shared: set[tuple[str, str]]) -> RunResult:
    scores = {key: run.best_round.scores[key] for key in sorted(shared)}
    validation: dict[str, dict[str, float]] = {}
    for (site, metric), value in scores.items():
        validation.setdefault(metric, {})[site] = value
    return RunResult(
        run=run.number,
        seed=run.plan.seed,
        fold=run.plan.cohort.fold,
        round=run.best_round.number,
        tiles=sum(update.tiles for entry in run.rounds for update in entry.updates.values()),
        bundle=folder,
        score=fmean(scores.values()) if scores else None,
        validation=validation,
    )


def print_ranking(ranking: Ranking, convention: FrocConvention) -> None:
    for name, why in ranking.failed.items():
        print(f"Not ranked: {name}. {why}\n")
    if ranking.best is None:
        print("Nothing can be ranked: no variant finished with validation figures that all share.")
        print("`server check PLAN` shows whether each site has enough validation patients.")
        return
    metrics = list(ranking.arms[0].metrics)
    rows = []
    for place, arm in enumerate(ranking.arms, start=1):
        scores = [run.score for run in arm.runs if run.score is not None]
        spread = f"{min(scores):.4f} to {max(scores):.4f}" if len(scores) > 1 else "-"
        figures = [f"{arm.metrics[name]:.4f}" for name in metrics]
        tiles = round(fmean(run.tiles for run in arm.runs))
        rows.append((place, arm.name, arm.kind, *figures, len(arm.runs), spread, f"{tiles:,}"))
    names = [name.upper() for name in metrics]
    print_table(("", "arm", "kind", *names, "runs", "range of their scores", "tiles"), rows)
    if ranking.pairs:
        print()
        print_pairs(ranking.pairs)
    print("\nMeans over the training sites' validation. No held-out site was asked.")
    if any(arm.kind == "federated" and not arm.may_be_best for arm in ranking.arms):
        print("An arm that trains nothing, or validates on other cases, cannot be the best plan.")
    if "froc" in metrics:
        print(f"FROC is by the {convention} convention.")
    if ranking.left_out:
        print(f"Left out, since some run lacks it: {', '.join(ranking.left_out)}.")

"""The durable record of a run, from which it resumes."""

from contextlib import AbstractContextManager
from functools import reduce
from pathlib import Path

from pydantic import AwareDatetime

from fedpath.bundle import Lineage, Model, ModelCard
from fedpath.files import exclusive, is_held, write_atomic
from fedpath.messages.replies import Assessment, Update
from fedpath.metrics.figures import Figures
from fedpath.plan.recipe import METRIC_NAMES, ModelSpec
from fedpath.plan.schema import Plan
from fedpath.records import Record, Sha256, Stored
from fedpath_server.hub.state import Hub
from fedpath_server.rounds.operating import choose_threshold


class Round(Record):
    number: int
    weights_sha256: Sha256
    seconds: float
    updates: dict[str, Update]
    absent: dict[str, str]
    """Why, for each site that gave no accepted update or validation."""
    validation: dict[str, Assessment] | None = None
    """None between the checkpoint and the sites' answers; empty in a round without validation."""
    rate_scale: float = 1
    finished_at: AwareDatetime | None = None

    @property
    def figures(self) -> dict[str, Figures]:
        """Each site's validation."""
        return {site: a.comparison.figures[0] for site, a in (self.validation or {}).items()}

    @property
    def scores(self) -> dict[tuple[str, str], float]:
        """Every validation figure that was reported, by site and metric."""
        return {
            (site, name): metric.value
            for site, figures in self.figures.items()
            for name in METRIC_NAMES
            if (metric := figures.metric(name))
        }

    def gain_over(self, earlier: "Round") -> float:
        """On the figures that both have, so a hard site's absence flatters no round."""
        own, other = self.scores, earlier.scores
        return sum(own[key] - other[key] for key in other if key in own)

    def or_better(self, later: "Round") -> "Round":
        if self.scores and not later.scores:
            return self
        return later if later.gain_over(self) >= 0 else self

    @property
    def sites(self) -> list[str]:
        return sorted({*self.updates, *self.absent, *(self.validation or ())})

    def summary(self, site: str) -> str:
        parts = []
        if update := self.updates.get(site):
            parts += [f"loss {update.loss:.3f}"] if update.loss is not None else []
            parts += [f"mined regions {update.mined_regions}"] if update.mined_regions else []
            parts += [f"marked {kind} {count}" for kind, count in update.reviewed.items()]
        if figures := self.figures.get(site):
            parts.append(figures.summary())
        if (answer := (self.validation or {}).get(site)) and answer.held_back:
            parts.append(f"cases held back {answer.held_back}")
        if set_aside := self.set_aside(site):
            parts.append(f"cases set aside {set_aside}")
        return ", ".join([*parts, self.absent[site]] if site in self.absent else parts)

    def set_aside(self, site: str) -> int:
        answers = (self.updates.get(site), (self.validation or {}).get(site))
        return sum(answer.set_aside for answer in answers if answer)


class Halt(Record):
    """An attempt at a round that fell short of its quorum."""

    round: int
    at: AwareDatetime
    absent: dict[str, str]


class Trial(Record):
    """A run's place in a comparison, or beside the run that it leaves a site out of."""

    comparison: int | None = None
    label: str
    only_at: str | None = None
    """For a baseline, the one site that trains."""
    leaves_out: tuple[int, str] | None = None
    """That run's number, and the site."""

    @property
    def has_every_site(self) -> bool:
        return not (self.only_at or self.leaves_out)


class Run(Stored):
    number: int
    uid: str
    plan: Plan
    base: ModelSpec
    base_training_sites: tuple[str, ...]
    origin_sha256: str | None = None
    """Of the champion or file that `model.base` stood for when the run began."""
    mlflow_experiment_id: str
    mlflow_run_id: str
    trial: Trial | None = None
    rounds: tuple[Round, ...] = ()
    halts: tuple[Halt, ...] = ()
    logged_rounds: int = 0
    """Those that MLflow has, which is fewer while it is down."""
    version: int | None = None
    """The candidate's, once it is registered."""

    @property
    def only_at(self) -> str | None:
        return self.trial.only_at if self.trial else None

    @property
    def finished_rounds(self) -> list[Round]:
        return [entry for entry in self.rounds if entry.validation is not None]

    @property
    def absences(self) -> dict[str, list[int]]:
        """The rounds that went on without each site."""
        missed: dict[str, list[int]] = {}
        for entry in self.rounds:
            for site in entry.absent:
                missed.setdefault(site, []).append(entry.number)
        return dict(sorted(missed.items()))

    @property
    def best_round(self) -> Round:
        """The later one on a tie."""
        return reduce(Round.or_better, self.finished_rounds)

    @property
    def kept_rounds(self) -> set[int]:
        """The base, the best and the latest two."""
        best, latest = self.best_round.number if self.finished_rounds else 0, len(self.rounds)
        return {0, best, max(0, latest - 1), latest}

    @property
    def curves_page(self) -> str:
        """In the MLflow UI, whose first page does not lead there in one step."""
        return f"/#/experiments/{self.mlflow_experiment_id}/runs/{self.mlflow_run_id}/model-metrics"

    def with_round(self, entry: Round) -> "Run":
        return self.replace(rounds=(*self.rounds[: entry.number - 1], entry))


class Ledger:
    def __init__(self, hub: Hub) -> None:
        self._root = hub.folder / "runs"

    def runs(self) -> list[Run]:
        return sorted(map(Run.load, self._root.glob("*/run.json")), key=lambda run: run.number)

    def latest(self) -> Run | None:
        """The run that was worked on last, which after a resume may not be the newest."""
        files = self._root.glob("*/run.json")
        newest = max(files, key=lambda file: file.stat().st_mtime_ns, default=None)
        return Run.load(newest) if newest else None

    def run(self, number: int) -> Run:
        return Run.load(self.folder(number) / "run.json")

    def folder(self, number: int) -> Path:
        return self._root / str(number)

    def training(self, run: Run) -> AbstractContextManager[None]:
        """Marks a run as under way. The wait is for a `server status` that is trying the lock."""
        return exclusive(self.folder(run.number) / "run.lock", f"Run {run.number} is busy.", 5)

    def is_training(self, run: Run) -> bool:
        return is_held(self.folder(run.number) / "run.lock")

    def save(self, run: Run) -> Run:
        """Also drops the checkpoints that are no longer needed."""
        run.save(self.folder(run.number) / "run.json")
        keep = run.kept_rounds
        for entry in run.rounds:
            if entry.number not in keep:
                self._checkpoint(run, entry.number).unlink(missing_ok=True)
        return run

    def save_checkpoint(self, run: Run, round_number: int, model: Model) -> None:
        write_atomic(self._checkpoint(run, round_number), model.weights)

    def checkpoint(self, run: Run, round_number: int) -> Model:
        """Round 0 is the base model."""
        source = run.rounds[round_number - 1] if round_number else run.base
        spec = run.base.replace(weights_sha256=source.weights_sha256)
        return Model.read(spec, self._checkpoint(run, round_number))

    def candidate(self, run: Run, version: int) -> tuple[ModelCard, Model]:
        """The best round as a bundle."""
        best = run.best_round.number
        model = self.checkpoint(run, best)
        validation = dict(sorted((run.best_round.validation or {}).items()))
        thresholds, point = choose_threshold(
            validation, model.spec.thresholds, run.plan.evaluation.min_sensitivity
        )
        model = Model(model.spec.replace(thresholds=thresholds), model.weights)
        trained_at = {site for entry in run.rounds[:best] for site in entry.updates}
        card = ModelCard(
            name=run.plan.name,
            version=version,
            spec=model.spec,
            evaluation=run.plan.evaluation,
            operating_point=point,
            validated_on=[answer.appearance for answer in validation.values() if answer.appearance],
            lineage=Lineage(
                run=run.number,
                round=best,
                plan_sha256=run.plan.digest(),
                base=Path(run.plan.model.base).name,
                base_sha256=run.base.weights_sha256,
                training_sites=tuple(sorted(trained_at.union(run.base_training_sites))),
            ),
        )
        return card, model

    def _checkpoint(self, run: Run, round_number: int) -> Path:
        return self.folder(run.number) / f"round-{round_number}.safetensors"

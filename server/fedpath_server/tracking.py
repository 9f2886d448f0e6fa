"""MLflow: each run's plan and curves, and the registered models. Only this module imports it."""

import logging
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import starmap
from pathlib import Path
from statistics import fmean

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from fedpath.bundle import CARD_FILE, ModelCard
from fedpath.errors import FederationError, StoppedError
from fedpath.metrics.figures import Figures, MeasureName
from fedpath.plan.recipe import METRIC_NAMES
from fedpath.records import Record
from fedpath.terminal import log
from fedpath.verdict import Verdict
from fedpath_server.registry import Promotion
from fedpath_server.rounds.ledger import Round, Run

CHAMPION_ALIAS = "champion"
_USERS_TABLES = ("subgroup", "subgroups", "site_weights")
"""Their keys are free text, which MLflow does not take in a parameter's name."""
_EACH_ROUND: tuple[MeasureName, ...] = (*METRIC_NAMES, "patch_auc", "false_per_slide")
_AT_THE_GATE: tuple[MeasureName, ...] = (*_EACH_ROUND, "sensitivity", "specificity")
_MAX_TAG_LENGTH = 5000
_PYFUNC_LOADER = "fedpath_client.prediction.pyfunc"
_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "5",  # for about 30 s, in which the hub restarts it
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class Tracker:
    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def begin(
        self, name: str, title: str, settings: Record, parent: str | None = None
    ) -> tuple[str, str]:
        """The ids of the model's experiment and of a new run in it."""
        if experiment := self._client.get_experiment_by_name(name):
            experiment_id = experiment.experiment_id
        else:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            experiment_id = self._client.create_experiment(name, tags=kind)
        tags = {"mlflow.parentRunId": parent} if parent else {}
        run_id: str = self._client.create_run(experiment_id, None, tags, title).info.run_id
        values = settings.model_dump(mode="json")
        self._client.log_batch(run_id, params=list(_flattened(values)))
        self._client.log_dict(run_id, values, f"{type(settings).__name__.lower()}.json")
        return experiment_id, run_id

    @contextmanager
    def running(self, run_id: str) -> Iterator[None]:
        with self.optionally():
            self._client.update_run(run_id, status="RUNNING")
        try:
            yield
        except BaseException as error:
            status = "KILLED" if isinstance(error, KeyboardInterrupt | StoppedError) else "FAILED"
            if not isinstance(error, MlflowException):
                with suppress(MlflowException):
                    self._client.set_terminated(run_id, status)
            raise
        self._client.set_terminated(run_id)

    @contextmanager
    def optionally(self) -> Iterator[None]:
        """For what can be logged later, so that training does not stop for MLflow."""
        try:
            yield
        except MlflowException as error:
            log.warning(
                "MLflow failed, and will be brought up to date later: %.200s", error.message
            )

    def log_halts(self, run: Run) -> None:
        tags = {
            f"halted/round {halt.round}/{site}": why
            for halt in run.halts
            for site, why in halt.absent.items()
        }
        if tags:
            self._client.log_batch(run.mlflow_run_id, tags=[*starmap(RunTag, tags.items())])

    def log_round(self, run: Run, entry: Round) -> None:
        """Named METRIC/SITE, which the UI groups into one section for each metric."""
        values: dict[str, float | None] = {"round_seconds": entry.seconds}
        if run.plan.training.schedule == "plateau":
            values["learning_rate"] = run.plan.training.learning_rate * entry.rate_scale
        for site, update in entry.updates.items():
            values[f"loss/{site}"] = update.loss
            values[f"set_aside/{site}"] = entry.set_aside(site) or None
            values |= {
                f"marked_{kind.name.lower()}/{site}": n for kind, n in update.reviewed.items()
            }
            if run.plan.mining.enabled:
                values[f"mined_regions/{site}"] = update.mined_regions
        self._log(
            run,
            values | _metric_values("", entry.figures, _EACH_ROUND),
            entry.number,
            entry.finished_at,
        )
        for site, why in entry.absent.items():
            self._client.set_tag(run.mlflow_run_id, f"absent/round {entry.number}/{site}", why)

    def register(self, run: Run) -> int:
        tags = {"round": run.best_round.number, "weights_sha256": run.best_round.weights_sha256}
        return self.add_version(run.plan.name, run.mlflow_run_id, tags)

    def add_version(self, name: str, run_id: str, tags: Mapping[str, object]) -> int:
        """The run's model version, made if this is the first call."""
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        if earlier := self._client.search_model_versions(f"run_id = '{run_id}'"):
            return int(earlier[0].version)
        source = f"{self._client.get_run(run_id).info.artifact_uri}/model"
        return int(self._client.create_model_version(name, source, run_id, dict(tags)).version)

    def log_bundle(self, run_id: str, folder: Path) -> None:
        """With the file that makes it a pyfunc. That names installed code, and holds none."""
        self._client.log_artifacts(run_id, str(folder), "model")
        signature = ModelSignature(
            Schema([ColSpec("string", "path")]), params=ParamSchema([ParamSpec("mpp", "double", 0)])
        )
        flavour = {"loader_module": _PYFUNC_LOADER, "python_version": platform.python_version()}
        model = Model(run_id=run_id, signature=signature, flavors={"python_function": flavour})
        self._client.log_text(run_id, model.to_yaml(), "model/MLmodel")

    def log_files(self, run_id: str, files: Iterable[Path]) -> None:
        for file in files:
            self._client.log_artifact(run_id, str(file))

    def log_texts(self, run_id: str, texts: Mapping[str, str]) -> None:
        for path, text in texts.items():
            self._client.log_text(run_id, text, path)

    def log_verdict(self, run: Run, verdict: Verdict, bundle: Path) -> None:
        candidate = {site: evidence.candidate for site, evidence in verdict.sites.items()}
        incumbent = {site: evidence.incumbent for site, evidence in verdict.sites.items()}
        values = _metric_values("held_out_", candidate, _AT_THE_GATE)
        values |= _metric_values("incumbent_", incumbent, METRIC_NAMES)
        self._log(run, values, run.best_round.number, verdict.decided_at)
        self._client.log_artifact(run.mlflow_run_id, str(bundle / CARD_FILE), "model")
        self._client.set_tag(run.mlflow_run_id, "gate", verdict.verdict)

    def describe(self, card: ModelCard, history: Iterable[Promotion]) -> str:
        """Puts the lineage, verdict and promotions on the model version. Returns its run's id."""
        lineage, verdict = card.lineage, card.gate
        tags: dict[str, object] = {
            "training_sites": ", ".join(lineage.training_sites),
            "base": lineage.base,
            "base_sha256": lineage.base_sha256,
            "plan_sha256": lineage.plan_sha256,
            "operating_probability": card.spec.thresholds.calling_probability,
        }
        if verdict:
            stopped = [r.rule for r in verdict.rulings if r.answer != "pass"]
            tags["gate"] = verdict.verdict
            tags["gate_stopped_by"] = "; ".join(stopped) or "nothing"
            tags["incumbent_version"] = verdict.incumbent_version or "the base model"
            tags["incumbent_sha256"] = verdict.incumbent_sha256
            tags["scope"] = card.scope or "none"
        for entry in history:
            tags |= {"release": entry} if entry.version == card.version else {}
        version = self._client.get_model_version(card.name, str(card.version))
        for key, value in tags.items():
            if version.tags.get(key) != (text := str(value)[:_MAX_TAG_LENGTH]):
                self._client.set_model_version_tag(card.name, str(card.version), key, text)
        return str(version.run_id)

    def set_champion(self, name: str, champion: ModelCard | None) -> None:
        if champion:
            self._client.set_registered_model_alias(name, CHAMPION_ALIAS, str(champion.version))
        else:
            self._client.delete_registered_model_alias(name, CHAMPION_ALIAS)

    def _log(
        self, run: Run, values: Mapping[str, float | None], step: int, at: datetime | None
    ) -> None:
        """MLflow drops a point that repeats another's time, so logging twice does no harm."""
        now = int((at or datetime.now()).timestamp() * 1000)
        metrics = [Metric(key, v, now, step) for key, v in values.items() if v is not None]
        self._client.log_batch(run.mlflow_run_id, metrics)


def _metric_values(
    prefix: str, sites: Mapping[str, Figures], names: Iterable[MeasureName]
) -> dict[str, float | None]:
    values: dict[str, float | None] = {}
    for name in names:
        found = {site: m.value for site, figures in sites.items() if (m := figures.metric(name))}
        values |= {f"{prefix}{name}/{site}": value for site, value in found.items()}
        if name in METRIC_NAMES and found:
            values[f"{prefix}mean_{name}"] = fmean(found.values())
    return values


def _flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[Param]:
    for key, value in settings.items():
        if isinstance(value, dict) and key not in _USERS_TABLES:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield Param(f"{prefix}{key}", str(value))


@contextmanager
def open_tracker(uri: str) -> Iterator[Tracker]:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    try:
        yield Tracker(MlflowClient(uri, uri))
    except MlflowException as error:
        raise FederationError(
            f"MLflow failed: {error.message:.400}\n"
            "Check that it is running, then repeat this command. No finished round is lost."
        ) from None

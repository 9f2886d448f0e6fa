"""What `mlflow.pyfunc.load_model` makes of a bundle. MLflow imports this, and not the reverse."""

import tempfile
from pathlib import Path

import pandas as pd

from fedpath.bundle import read_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath_client.prediction.inputs import cases_of
from fedpath_client.prediction.predicting import predict
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.prediction.row import Prediction

_OF_A_FOLDER = ("files", "triage", "triage_reason")


class Predictor:
    def __init__(self, bundle: Path) -> None:
        self._card, model = read_bundle(bundle)
        self._scorer = Scorer.load(model, Hardware.choose())

    def predict(self, model_input: pd.DataFrame, params: dict[str, float]) -> pd.DataFrame:
        """Takes `client predict`'s inputs in a `path` column, and gives its table."""
        paths = model_input["path"].explode()  # MLflow makes one row of {"path": [...]}
        cases = cases_of([Path(path) for path in paths], params["mpp"] or None)
        with tempfile.TemporaryDirectory() as folder:
            predictions = predict(cases, self._scorer, ResultFolder(Path(folder), self._card))
        columns = [name for name in Prediction.model_fields if name not in _OF_A_FOLDER]
        return pd.DataFrame(map(dict, predictions), columns=columns)


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Path(path))

"""An output folder's `predictions.csv`. Later runs add to it, but only with the same model."""

from pathlib import Path

from fedpath.bundle import ModelCard, sha256
from fedpath.errors import StateError
from fedpath.records import Record, Sha256, Stored
from fedpath_client.cohort.table import write_table

SUFFIXES = (".csv", ".detections.xml", ".detections.geojson", ".heatmap.tif", ".overlay.png")
"""Of each slide's files."""
TABLE_FILE = "predictions.csv"
RECORD_FILE = "predictions.json"


class Prediction(Record):
    """A case that failed has neither a score nor a call. A partial one is never negative."""

    path: str
    score: float | None = None
    call: str | None = None
    status: str = "ok"
    detections: int | None = None
    largest_mm: float | None = None
    unanalysed_share: float | None = None
    """Of the tissue: screened out or unreadable."""
    mpp: float | None = None
    """That the slide was taken to have."""
    files: str | None = None
    """The stem of the slide's output files."""
    problem: str | None = None


class Results(Stored):
    model: str
    spec_sha256: Sha256
    predictions: dict[str, Prediction]
    threshold: float | None = None
    """The probability from which a detection made a call."""


def recorded_results(folder: Path) -> Results | None:
    """None if the folder is another system's."""
    record = folder / RECORD_FILE
    return Results.load(record) if record.exists() and (folder / TABLE_FILE).exists() else None


class ResultFolder:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self.folder = folder
        record, spec_sha256 = folder / RECORD_FILE, card.spec.digest()
        if record.exists():
            self._results = Results.load(record)
        elif (folder / TABLE_FILE).exists():
            raise StateError(f"{folder / TABLE_FILE} is not fedpath's. Choose another --out.")
        else:
            self._results = Results(
                model=card.title,
                spec_sha256=spec_sha256,
                predictions={},
                threshold=card.spec.thresholds.calling_probability,
            )
        if self._results.spec_sha256 != spec_sha256:
            raise StateError(
                f"{folder} holds predictions by another model, {self._results.model}. "
                "Choose another --out."
            )
        self.save()

    def stem_for(self, slide: Path) -> str:
        """The slide's own stem, unless that would overwrite any file that is not this slide's."""
        if (earlier := self._results.predictions.get(str(slide))) and earlier.files:
            return earlier.files
        if any((self.folder / f"{slide.stem}{suffix}").exists() for suffix in SUFFIXES):
            return f"{slide.stem}-{sha256(bytes(slide))[:8]}"
        return slide.stem

    def add(self, prediction: Prediction) -> None:
        earlier = self._results.predictions.get(prediction.path)
        if earlier and earlier.files and not prediction.files:  # they would pass for this run's
            for suffix in SUFFIXES:
                (self.folder / f"{earlier.files}{suffix}").unlink(missing_ok=True)
        self._results.predictions[prediction.path] = prediction

    def save(self) -> None:
        self._results.save(self.folder / RECORD_FILE)
        rows = (dict(prediction).values() for prediction in self._results.predictions.values())
        write_table(self.folder / TABLE_FILE, list(Prediction.model_fields), rows)

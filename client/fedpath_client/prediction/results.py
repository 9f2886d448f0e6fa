"""An output folder's tables and record. Later runs add to them, but only with the same model."""

from pathlib import Path

from pydantic import Field

from fedpath.bundle import ModelCard, sha256
from fedpath.errors import StateError
from fedpath.records import Record, Sha256, Stored
from fedpath_client.cohort.table import write_table
from fedpath_client.prediction.patients import PatientStage, patient_stages
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_record import RECORD_SUFFIX, SlideRecord

SUFFIXES = (
    *(RECORD_SUFFIX, ".csv", ".lesions.csv", ".detections.xml", ".detections.geojson"),
    *(".heatmap.tif", ".overlay.png"),
)
"""Of each slide's files."""
TABLE_FILE = "predictions.csv"
PATIENTS_FILE = "predictions.patients.csv"
RECORD_FILE = "predictions.json"


class Source(Record):
    revision: str
    """Of the file and the settings. While it stays the same, the case is not predicted again."""
    content: str | None = None
    """Of a slide."""


class Results(Stored):
    model: str
    spec_sha256: Sha256
    predictions: dict[str, Prediction]
    threshold: float | None = None
    """The probability from which a detection made a call."""
    sources: dict[str, Source] = Field(default_factory=dict)
    passed_gate: bool = False


def recorded_results(folder: Path) -> Results | None:
    """None if the folder is another system's."""
    record = folder / RECORD_FILE
    return Results.load(record) if record.exists() and (folder / TABLE_FILE).exists() else None


class ResultFolder:
    def __init__(self, folder: Path, card: ModelCard) -> None:
        self.folder, self.card = folder, card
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
        self._results = self._results.replace(passed_gate=card.has_passed)
        self.predictions = self._results.predictions
        self.save()

    def finished(self, path: Path, revision: str) -> Prediction | None:
        earlier, source = self.predictions.get(str(path)), self._results.sources.get(str(path))
        if not (earlier and source and earlier.status == "ok" and source.revision == revision):
            return None
        return earlier if all(map(Path.exists, self._files(earlier.files))) else None

    def record_of(self, stem: str) -> SlideRecord:
        return SlideRecord.load(self.folder / f"{stem}{RECORD_SUFFIX}")

    def stem_for(self, slide: Path) -> str:
        """The slide's own stem, unless that would overwrite any file that is not this slide's."""
        own, other = slide.stem, f"{slide.stem}-{sha256(bytes(slide))[:8]}"
        for stem in (other, own):  # which a run that was killed may have begun
            if self._files(stem)[0].exists() and self.record_of(stem).path == str(slide):
                return stem
        return other if any(map(Path.exists, self._files(own))) else own

    def add(self, prediction: Prediction, source: Source | None = None) -> None:
        earlier = self.predictions.get(prediction.path)
        if earlier and not prediction.files:  # they would pass for this run's
            for file in self._files(earlier.files):
                file.unlink(missing_ok=True)
        self.predictions[prediction.path] = prediction
        if source:
            self._results.sources[prediction.path] = source

    def stages(self) -> list[PatientStage]:
        return patient_stages(self.predictions.values())

    def save(self) -> None:
        self._results.save(self.folder / RECORD_FILE)
        rows = (dict(prediction).values() for prediction in self.predictions.values())
        write_table(self.folder / TABLE_FILE, list(Prediction.model_fields), rows)
        rows = (dict(stage).values() for stage in self.stages())
        write_table(self.folder / PATIENTS_FILE, list(PatientStage.model_fields), rows)

    def _files(self, stem: str | None) -> list[Path]:
        return [self.folder / f"{stem}{suffix}" for suffix in SUFFIXES] if stem else []

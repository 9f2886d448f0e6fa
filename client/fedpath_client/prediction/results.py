"""An output folder's tables and record. Later runs add to them, but only with the same model."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from fedpath.bundle import ModelCard, sha256
from fedpath.errors import StateError
from fedpath.records import Record, Sha256, Stored
from fedpath_client.cohort.table import write_table
from fedpath_client.prediction.breasts import Summary, summaries
from fedpath_client.prediction.patients import PatientStage, patient_stages
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_record import RECORD_SUFFIX, SlideRecord

_OF_IMAGES = (RECORD_SUFFIX, ".heatmap.tif", ".overlay.png")
_OF_SLIDES = (*_OF_IMAGES, ".csv", ".lesions.csv", ".detections.xml", ".detections.geojson")
TABLE_FILE = "predictions.csv"
PATIENTS_FILE = "predictions.patients.csv"
BREASTS_FILE, EXAMS_FILE = "predictions.breasts.csv", "predictions.exams.csv"
RECORD_FILE = "predictions.json"
OUTDATED_FOLDER = "outdated"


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
    of_mammograms: bool = False

    @property
    def title(self) -> str:
        """Two hubs can give two models one name and version."""
        return f"{self.model} ({self.spec_sha256[:8]})"

    def stages(self) -> list[PatientStage]:
        """Copies of a slide are one node."""
        contents = {path: source.content for path, source in self.sources.items()}
        return patient_stages(() if self.of_mammograms else self.predictions.values(), contents)

    def summaries(self) -> tuple[list[Summary], list[Summary]]:
        """Of the breasts, and of the exams."""
        return summaries(
            self.predictions.values() if self.of_mammograms else (), self.threshold or 0
        )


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
                of_mammograms=card.spec.recipe.modality == "mammography",
            )
        if self._results.spec_sha256 != spec_sha256:
            raise StateError(
                f"{folder} holds predictions by another model, {self._results.title}. "
                "Choose another --out."
            )
        self._results = self._results.replace(passed_gate=card.has_passed)
        self.predictions, self.of_mammograms = (
            self._results.predictions,
            self._results.of_mammograms,
        )
        self._paths_of: dict[str | None, list[str]] = defaultdict(list)
        for path, source in self._results.sources.items():
            self._paths_of[source.content].append(path)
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
        other, own = _stems(slide)
        return self._claimed(slide) or (other if any(map(Path.exists, self._files(own))) else own)

    def add(self, prediction: Prediction, source: Source | None = None) -> None:
        self.predictions[prediction.path] = prediction
        if source:
            self._results.sources[prediction.path] = source
        if prediction.status == "failed":
            self._put_away(Path(prediction.path))

    def content_of(self, path: Path) -> str | None:
        source = self._results.sources.get(str(path))
        return source.content if source else None

    def moved(self, content: str) -> list[Prediction]:
        """The rows of that slide under paths where it no longer lies."""
        paths = (path for path in self._paths_of[content] if path in self.predictions)
        return [self.predictions[path] for path in paths if not Path(path).exists()]

    def drop(self, prediction: Prediction) -> None:
        del self.predictions[prediction.path]
        self._results.sources.pop(prediction.path, None)
        self._put_away(Path(prediction.path))

    def stages(self) -> list[PatientStage]:
        return self._results.stages()

    def summaries(self) -> tuple[list[Summary], list[Summary]]:
        return self._results.summaries()

    def save(self) -> None:
        self._results.save(self.folder / RECORD_FILE)
        self._write(TABLE_FILE, Prediction, self.predictions.values())
        if self.of_mammograms:
            for name, rows in zip((BREASTS_FILE, EXAMS_FILE), self.summaries(), strict=True):
                self._write(name, Summary, rows)
        else:
            self._write(PATIENTS_FILE, PatientStage, self.stages())

    def _write(self, name: str, kind: type[Record], rows: Iterable[Record]) -> None:
        write_table(self.folder / name, list(kind.model_fields), (dict(r).values() for r in rows))

    def _files(self, stem: str | None) -> list[Path]:
        suffixes = _OF_IMAGES if self.of_mammograms else _OF_SLIDES
        return [self.folder / f"{stem}{suffix}" for suffix in suffixes] if stem else []

    def _claimed(self, slide: Path) -> str | None:
        """By an earlier run, even one that was killed."""
        begun = (stem for stem in _stems(slide) if self._files(stem)[0].exists())
        return next((stem for stem in begun if self.record_of(stem).path == str(slide)), None)

    def _put_away(self, slide: Path) -> None:
        """Its files would pass for this run's, but may be all that is left of it."""
        for file in filter(Path.exists, self._files(self._claimed(slide))):
            (self.folder / OUTDATED_FOLDER).mkdir(exist_ok=True)
            file.replace(self.folder / OUTDATED_FOLDER / file.name)


def _stems(slide: Path) -> tuple[str, str]:
    return f"{slide.stem}-{sha256(bytes(slide))[:8]}", slide.stem

"""A fitted triage as it is stored, and sorting a slide by it."""

from collections.abc import Callable
from pathlib import Path

from pydantic import AwareDatetime, Field

from fedpath.arrays import Floats, Mask
from fedpath.bundle import ModelCard
from fedpath.errors import StateError
from fedpath.records import Sha256, Stored
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_record import SlideRecord
from fedpath_client.triage.figures import Method, Sorted
from fedpath_client.triage.trees import Tree, as_fitted, forest_chance, with_confidence

TRIAGE_FILE = "triage.json"


class Triage(Stored):
    model: str
    spec_sha256: Sha256
    """Covers the hash of the weights, the recipe and the thresholds."""
    fitted_at: AwareDatetime
    forest: tuple[Tree, ...]
    rules: dict[Method, Tree]
    method: Method | None
    withheld: str | None
    """Why every slide needs review, if so."""
    fitted_on: dict[Method, Sorted] = Field(default_factory=dict)
    """By cross-validation."""
    judged: dict[Method, Sorted] = Field(default_factory=dict)

    def verdicts(self, features: Floats, method: Method) -> tuple[Mask, Mask]:
        """Whether the forest calls each slide positive, and whether the rule trusts that."""
        chance = forest_chance(self.forest, features)
        return chance > 0.5, self.rules[method](with_confidence(features, chance)) > 0


def objection(row: Prediction) -> str | None:
    """Why a slide needs review whatever its heatmap looks like."""
    if row.status != "ok":
        return "it was not wholly analysed"
    if not row.files:
        return "it is not a slide"
    if row.outside_scope:
        return "it is outside the model's scope"
    return "it may have isolated tumour cells" if row.call == "itc" else None


def sorted_by(
    triage: Triage | None, row: Prediction, record_of: Callable[[str], SlideRecord]
) -> Prediction:
    if triage is None or row.triage:
        return row
    reason = objection(row) or triage.withheld
    if not reason and row.files and triage.method:
        features = as_fitted([record_of(row.files).features])
        (positive,), (trusted,) = triage.verdicts(features, triage.method)
        if positive != row.is_positive:
            reason = f"the slide classifier calls it {'positive' if positive else 'negative'}"
        elif not trusted:
            reason = "the model has erred on heatmaps like this one"
    return row.replace(triage="needs review" if reason else "ready to report", triage_reason=reason)


def read_triage(source: Path, card: ModelCard) -> Triage:
    triage = Triage.load(source / TRIAGE_FILE if source.is_dir() else source)
    if triage.spec_sha256 != card.spec.digest():
        raise StateError(
            f"{source} was fitted for another model, {triage.model}. "
            f"Run `client triage` with {card.title}."
        )
    return triage


def adopt_triage(results: ResultFolder, new: Triage | None) -> Triage | None:
    """A folder keeps its triage for later runs. A new one sorts all of its slides again."""
    own = results.folder / TRIAGE_FILE
    earlier = read_triage(own, results.card) if own.exists() else None
    if new is None or new == earlier:
        return earlier
    for row in list(results.predictions.values()):
        results.add(sorted_by(new, row.replace(triage=None), results.record_of))
    results.save()
    new.save(own)
    return new

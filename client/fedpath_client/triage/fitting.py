"""Fitting the forest and the rules on some slides, and judging them on others."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedGroupKFold

from fedpath.arrays import Floats, Integers, Mask
from fedpath.bundle import ModelCard
from fedpath.metrics.outcome import Size
from fedpath_client.triage.figures import Method, Rates, Sorted
from fedpath_client.triage.rules import fit_rrcart, fit_threshold, risk
from fedpath_client.triage.sorting import Triage
from fedpath_client.triage.trees import Tree, forest_chance, with_confidence

MAX_ERROR = 0.02
TREES = 200
FOLDS = 5
MIN_ERRORS = 5
MIN_POISSON_P = 0.01


@dataclass(frozen=True)
class Slides:
    """Labelled, and wholly analysed."""

    features: Floats
    positive: Mask
    called: Mask
    """Positive, by the detections."""
    clearable: Mask
    """False for one that needs review whatever its heatmap looks like."""
    patients: Sequence[str]
    sizes: Sequence[Size | None]

    def sorted(self, forest_says: Mask, trusted: Mask, rates: Rates | None) -> Sorted:
        cleared = trusted & self.clearable & (forest_says == self.called)
        return Sorted.of(cleared, forest_says != self.positive, self.sizes, rates)


def fit_forest(features: Floats, positive: Mask) -> list[Tree]:
    forest = RandomForestClassifier(TREES, random_state=0).fit(features, positive)
    return [
        Tree(
            feature=tree.feature.tolist(),
            threshold=tree.threshold.tolist(),
            left=tree.children_left.tolist(),
            right=tree.children_right.tolist(),
            value=(tree.value[:, 0] @ forest.classes_.astype(float)).tolist(),
        )
        for tree in (estimator.tree_ for estimator in forest.estimators_)
    ]


def fit_triage(
    card: ModelCard,
    fit: Slides,
    judge: Slides,
    max_error: float,
    rates: Rates | None = None,
    method: Method | None = None,
) -> Triage:
    """The method is chosen on the slides that fit it, so that the others judge it unflattered."""
    triage = Triage(
        model=card.title,
        spec_sha256=card.spec.digest(),
        fitted_at=datetime.now(UTC),
        forest=(),
        rules={},
        method=None,
        withheld=None,
    )
    patients = np.array(fit.patients)
    if min(len(set(patients[fit.positive == side])) for side in (True, False)) < FOLDS:
        return triage.replace(withheld=f"triage had under {FOLDS} patients of a class to fit on")

    # The rules learn from calls by forests that never saw the patient.
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)
    folds = list(splitter.split(fit.features, fit.positive, patients))
    chance = np.empty(len(patients))
    for inside, outside in folds:
        forest = fit_forest(fit.features[inside], fit.positive[inside])
        chance[outside] = forest_chance(forest, fit.features[outside])
    rows, wrong = with_confidence(fit.features, chance), (chance > 0.5) != fit.positive
    if wrong.sum() < MIN_ERRORS:
        why = f"triage had {wrong.sum()} errors to fit on, in {len(wrong)} slides"
        return triage.replace(withheld=f"{why}, and needs {MIN_ERRORS}")

    def rules_from(members: Integers) -> dict[Method, Tree]:
        own = rows[members], wrong[members]
        # Half, since a threshold that just meets the limit here would miss it half the time.
        return {"rrcart": fit_rrcart(*own), "threshold": fit_threshold(*own, max_error / 2)}

    rules = rules_from(np.arange(len(rows)))
    trusted = {name: np.zeros(len(rows), bool) for name in rules}
    for inside, outside in folds:
        for name, rule in rules_from(inside).items():
            trusted[name][outside] = rule(rows[outside]) > 0
    tried = {name: fit.sorted(chance > 0.5, trusted[name], rates) for name in rules}
    method = method or max(tried, key=lambda name: _merit(tried[name], max_error))
    forest = fit_forest(fit.features, fit.positive)
    triage = triage.replace(forest=forest, rules=rules, method=method, fitted_on=tried)
    judged = {name: judge.sorted(*triage.verdicts(judge.features, name), rates) for name in rules}
    return triage.replace(judged=judged, withheld=_unsafe(judged[method], max_error))


def _merit(found: Sorted, max_error: float) -> tuple[bool, float]:
    """Within the limit on errors, more slides cleared; beyond it, a lower risk."""
    own = float(risk(found.ready.errors, found.ready.slides))
    return own <= max_error, found.share_cleared if own <= max_error else -own


def _unsafe(judged: Sorted, max_error: float) -> str | None:
    ready = judged.ready
    if not ready.slides:
        return f"triage found no slides with under {100 * max_error:g}% errors"
    seen = f"when judged, triage cleared {ready.slides} slides with {ready.errors} errors"
    if risk(ready.errors, ready.slides) > max_error:
        return f"{seen}, which does not show a rate under {100 * max_error:g}%"
    if ready.poisson_p is not None and ready.poisson_p < MIN_POISSON_P:
        return f"{seen}, where the pathologists would make {ready.expected_errors:.2g}"
    return None

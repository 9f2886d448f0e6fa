"""`server matrix`: registered models on every site's test cases."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fedpath.bundle import ModelCard
from fedpath.errors import StateError
from fedpath.messages.tasks import Score
from fedpath.plan.recipe import METRIC_NAMES
from fedpath.plan.schema import BaseModelChoice, Evaluation, Plan
from fedpath.terminal import log
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation, disconnected
from fedpath_server.hub.roster import Roster, among
from fedpath_server.hub.state import Hub
from fedpath_server.matrix.table import Cell, Matrix, ModelScores
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger


def chosen_models(registry: Registry, typed: Sequence[str]) -> list[ModelCard]:
    """From NAME or NAME:VERSION. By default the newest version, and the one it was set against."""
    cards = []
    for text in typed:
        name, colon, version = text.partition(":")
        if colon and not (version.isdecimal() and len(version) < 10):
            raise StateError(f"{text!r} does not name a model. Write NAME, or NAME:VERSION.")
        cards.append(registry.find(name, int(version) if colon else None))
    unique = {card.title: card for card in cards}
    return list(unique.values()) or with_incumbent(registry, registry.find(None, None))


def with_incumbent(registry: Registry, card: ModelCard) -> list[ModelCard]:
    if card.gate:
        version = card.gate.incumbent_version
        return [card, registry.find(card.name, version)] if version else [card]
    incumbent = registry.incumbent(card.name)
    return [card, incumbent] if incumbent and incumbent.version != card.version else [card]


def score_models(
    hub: Hub, federation: Federation, cards: Sequence[ModelCard], evaluation: Evaluation
) -> Matrix:
    sites, registry, offline = list(Roster(hub).members()), Registry(hub), disconnected(hub)
    asked = [site for site in sites if site not in offline]
    if not asked:
        raise StateError("No site is connected. Each runs `client start`; see `server status`.")
    models = []
    for card in cards:
        log.info("Scoring %s at: %s.", card.title, ", ".join(asked))
        answers, absent = gather_assessments(
            federation,
            asked,
            _plan_of(hub, card).replace(evaluation=evaluation),
            Score(evaluation=evaluation),
            [registry.model(card)],
        )
        trained, why = among(sites, card.lineage.training_sites), offline | absent
        cells = {s: Cell.of(answers.get(s) or why[s], s in trained, "test") for s in sites}
        models.append(
            ModelScores(title=card.title, weights_sha256=card.spec.weights_sha256, sites=cells)
        )
    return Matrix(
        leave_one_out=False,
        metrics=[n for n in METRIC_NAMES if any(n in card.spec.recipe.metrics for card in cards)],
        froc_convention=evaluation.froc,
        models=models,
        made_at=datetime.now(UTC),
    )


def _plan_of(hub: Hub, card: ModelCard) -> Plan:
    """Sites approve plans, so an imported model gets one that describes it."""
    if not card.is_imported:
        return Ledger(hub).run(card.lineage.run).plan
    spec = card.spec
    model = BaseModelChoice(architecture=spec.architecture, base=card.lineage.base)
    return Plan(name=card.name, model=model, recipe=spec.recipe, thresholds=spec.thresholds)

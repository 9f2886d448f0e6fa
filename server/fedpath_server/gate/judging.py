"""Putting a candidate before the held-out sites, and promoting it on a pass."""

from fedpath.bundle import ModelCard
from fedpath.errors import BundleError, StateError
from fedpath.messages.tasks import Compare
from fedpath.terminal import log
from fedpath.verdict import Verdict
from fedpath_server.gate.rivals import Rival, registered_rivals
from fedpath_server.gate.verdicts import with_verdict
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster, among
from fedpath_server.hub.state import Hub
from fedpath_server.matrix.table import Matrices
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger


class Gate:
    def __init__(self, hub: Hub, federation: Federation) -> None:
        self._federation, self._matrices = federation, Matrices(hub)
        self._roster, self._ledger, self._registry = Roster(hub), Ledger(hub), Registry(hub)

    def judge(self, card: ModelCard) -> tuple[ModelCard, Verdict]:
        """A champion keeps the verdict that promoted it, and a fail outlasts its sites."""
        if card.is_imported:
            raise StateError(
                f"{card.title} was imported, as the model that candidates must match. "
                "Train one with `server run PLAN`."
            )
        run, candidate = self._ledger.run(card.lineage.run), self._registry.model(card)
        if card.spec.weights_sha256 != run.best_round.weights_sha256:
            raise BundleError(
                f"{self._registry.folder(card.name, card.version)} does not hold the weights that "
                f"run {run.number} trained. Restore it, or train anew with `server run --again`."
            )
        champions = [champion.version for champion in self._registry.champions(card.name)]
        if card.gate and card.version in champions:
            if card.version != champions[-1]:
                raise StateError(
                    f"Version {card.version} was champion before version {champions[-1]}, and "
                    "cannot be a candidate again. `server rollback` returns to it."
                )
            return card, card.gate

        rivals = registered_rivals(self._registry, card.name) or [
            Rival("the base model", None, self._ledger.checkpoint(run, 0))
        ]
        sites = self._roster.members("holdout")
        left = [name for name, m in self._roster.former_members().items() if m.role == "holdout"]
        gone = [site for site in self._judges(card) if site in left]
        if gone and card.gate and card.gate.verdict == "fail":
            return card, card.gate
        barred = {
            **dict.fromkeys(among(sites, card.lineage.training_sites), "it trained this model"),
            **dict.fromkeys(gone, "it scored these weights, and has since left"),
        }
        for entry in self._registry.history(card.name):
            if entry.version == card.version and entry.action == "rolled back":
                log.warning("%s was %s", card.title, entry)
        asked = [site for site in sites if site not in barred]
        titles = " and ".join(rival.title for rival in rivals)
        log.info("Comparing with %s at: %s.", titles, ", ".join(asked) or "no site")
        answers, absent = gather_assessments(
            self._federation,
            asked,
            run.plan,
            Compare(evaluation=run.plan.evaluation),
            [candidate, *(rival.model for rival in rivals)],
        )
        validation = list(run.best_round.figures.values())
        card, verdict = with_verdict(
            card, run.plan.gate, rivals, answers, absent | barred, validation, left
        )
        self._registry.update(card)
        return card, verdict

    def promote(self, card: ModelCard, by: str | None = None) -> tuple[ModelCard, Verdict]:
        """Judges afresh, so no stale verdict can promote; sites repeat stored answers at once."""
        card, verdict = self.judge(card)
        if verdict.verdict == "pass":
            self._registry.promote(card, by)
        return card, verdict

    def _judges(self, card: ModelCard) -> list[str]:
        """Of these weights under any version: revoking one must not be a way round its findings."""
        weights = card.spec.weights_sha256
        twins = (c.gate for c in self._registry.cards() if c.spec.weights_sha256 == weights)
        judges = {site for verdict in twins if verdict for site in verdict.judges}
        return sorted(judges | self._matrices.sites_that_scored(weights))

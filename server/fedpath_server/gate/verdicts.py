"""Putting the sites' answers and the rulings on them into a verdict."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from fedpath.bundle import ModelCard
from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Figures
from fedpath.metrics.significance import tests_of
from fedpath.plan.schema import GateRules
from fedpath.verdict import SiteEvidence, SubgroupEvidence, Verdict
from fedpath_server.gate.contrasts import by_subgroup, contrasts
from fedpath_server.gate.rivals import Rival
from fedpath_server.gate.rules import apply_rules, more_patients, overall
from fedpath_server.gate.scope import scope_of


def with_verdict(
    card: ModelCard,
    rules: GateRules,
    rivals: Sequence[Rival],
    answers: Mapping[str, Assessment],
    absent: Mapping[str, str],
    validation: Sequence[Figures],
    left: Sequence[str] = (),
) -> tuple[ModelCard, Verdict]:
    metrics = rules.metrics(card.spec.recipe)
    rulings = apply_rules(rules, metrics, [r.title for r in rivals], answers, absent, validation)
    verdict = Verdict(
        verdict=overall(rulings),
        weights_sha256=card.spec.weights_sha256,
        incumbent_version=rivals[0].version,
        incumbent_sha256=rivals[0].model.spec.weights_sha256,
        rules=rules,
        rulings=rulings,
        more_patients=more_patients(rulings),
        sites={site: _evidence(answer) for site, answer in answers.items()},
        contrasts=contrasts(rules, metrics, answers),
        tests=tests_of({site: (a.comparison, a.subgroups) for site, a in answers.items()}),
        judges=sorted({*answers, *(card.gate.judges if card.gate else ())}),
        decided_at=datetime.now(UTC),
    )
    return card.replace(
        gate=verdict, scope=scope_of(verdict, metrics, list(by_subgroup(answers.values())), left)
    ), verdict


def _evidence(answer: Assessment) -> SiteEvidence:
    subgroups = {
        title: SubgroupEvidence(
            candidate=group.comparison.figures[0],
            incumbent=group.comparison.figures[1],
            widened=group.widened,
        )
        for title, group in answer.subgroups.items()
    }
    return SiteEvidence(
        candidate=answer.comparison.figures[0],
        incumbent=answer.comparison.figures[1],
        set_aside=answer.set_aside,
        held_back=answer.held_back,
        arithmetic=answer.arithmetic,
        appearance=answer.appearance,
        subgroups=subgroups,
    )

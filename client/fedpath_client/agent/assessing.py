"""From models' outcomes on a site's cases to the figures that may leave it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fedpath.bundle import sha256
from fedpath.metrics.figures import Comparison, SubgroupFigures, Undefined
from fedpath.metrics.outcome import Outcome
from fedpath.plan.schema import Evaluation
from fedpath.terminal import log
from fedpath_client.agent.disclosure import Disclosures
from fedpath_client.agent.suppression import Censor, withheld
from fedpath_client.evaluation.subgroups import (
    Subgroup,
    compare_and_test,
    find_subgroups,
    measure_subgroup,
)


@dataclass(frozen=True)
class Assessor:
    """What it lets out is noted in `disclosures`, which must be saved before anything is sent."""

    disclosures: Disclosures
    min_patients: int
    columns: Collection[str]
    """Those on which the site reports."""

    def assess(
        self, models: Sequence[Sequence[Outcome]], hashes: Sequence[str], settings: Evaluation
    ) -> tuple[Comparison, dict[str, SubgroupFigures]]:
        outcomes = models[0]
        whole, parts = self._censors(outcomes, hashes)
        if refused := whole.objection(outcomes):
            log.info("The figures are %s.", refused)
            comparison = withheld(len(models), settings.froc, refused)
        else:
            comparison = compare_and_test(models, settings)
            log.info("Scored %d cases: %s", len(outcomes), comparison.figures[0].summary())
            comparison = whole.trimmed(comparison, outcomes)

        subgroups = {}
        for group, reason in self._vetted(outcomes, settings.subgroups, parts, refused):
            if reason:
                log.info("The figures for %s are %s.", group.title, reason)
                figures = SubgroupFigures(comparison=withheld(len(models), settings.froc, reason))
            else:
                figures = measure_subgroup(group, models, settings)
                figures = parts.trimmed_subgroup(figures, group.of(outcomes), comparison.figures[0])
            subgroups[group.title] = figures
        return comparison, subgroups

    def objections(
        self, outcomes: Sequence[Outcome], named: Mapping[str, Sequence[str]]
    ) -> dict[str, Undefined | None]:
        """Why each subgroup of these cases would be withheld, as far as their labels tell."""
        _, parts = self._censors(outcomes, [])
        vetted = self._vetted(outcomes, named, parts, parts.objection(outcomes))
        return {group.title: reason for group, reason in vetted}

    def _censors(self, outcomes: Sequence[Outcome], hashes: Sequence[str]) -> tuple[Censor, Censor]:
        """Parts of one cohort can be subtracted from each other whatever the weights were."""
        cohort = sha256(repr(sorted((o.patient, o.name) for o in outcomes)).encode())
        whole = Censor(
            self.disclosures, [*hashes, cohort], self.min_patients, Undefined.SMALL_CHANGE
        )
        return whole, replace(whole, clash=Undefined.SUBTRACTION)

    def _vetted(
        self,
        outcomes: Sequence[Outcome],
        named: Mapping[str, Sequence[str]],
        censor: Censor,
        refused: Undefined | None,
    ) -> Iterator[tuple[Subgroup, Undefined | None]]:
        for group in find_subgroups(outcomes, named, self.min_patients):
            if group.column not in self.columns:
                yield group, Undefined.NOT_ALLOWED
            else:
                yield group, refused or censor.objection(group.of(outcomes))

"""From models' outcomes on a site's cases to the figures that may leave it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fedpath.bundle import sha256
from fedpath.metrics.figures import Comparison, SubgroupFigures, Undefined
from fedpath.metrics.outcome import Outcome
from fedpath.plan.schema import Evaluation
from fedpath.terminal import log
from fedpath_client.agent.disclosure import Disclosures
from fedpath_client.agent.suppression import Censor, withheld
from fedpath_client.evaluation.subgroups import compare_and_test, find_subgroups, measure_subgroup

MAX_HELD_BACK_SHARE = 0.25
"""Of the patients, for the sake of subgroups."""
_MAX_STEPS = 100

Named = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Vetting:
    patients: Collection[str]
    """Those who are not held back."""
    objection: Undefined | None
    subgroups: Mapping[str, Undefined | None]


@dataclass(frozen=True)
class Assessor:
    """What it lets out is noted in `disclosures`, which must be saved before anything is sent."""

    disclosures: Disclosures
    min_patients: int
    columns: Collection[str]
    """Those on which the site reports."""

    def vet(self, outcomes: Sequence[Outcome], named: Named, subjects: Sequence[str]) -> Vetting:
        """Beside what was let out on these subjects. The outcomes need have no scores."""
        whole = Censor(self.disclosures, subjects, self.min_patients)
        allowed = {column: words for column, words in named.items() if column in self.columns}
        kept = (
            self._fitted(outcomes, allowed, whole) or self._fitted(outcomes, {}, whole) or outcomes
        )
        objection, parts = whole.objection(kept), replace(whole, clash=Undefined.SUBTRACTION)
        subgroups = {
            group.title: (objection or parts.objection(group.of(kept)))
            if group.column in allowed
            else Undefined.NOT_ALLOWED
            for group in find_subgroups(kept, named, self.min_patients)
        }
        return Vetting({outcome.patient for outcome in kept}, objection, subgroups)

    def assess(
        self,
        models: Sequence[Sequence[Outcome]],
        hashes: Sequence[str],
        settings: Evaluation,
        listed: Vetting,
    ) -> tuple[list[list[Outcome]], Comparison, dict[str, SubgroupFigures]]:
        """`listed` is of the manifest's rows. Returns the outcomes that count, with figures."""
        # Parts of one cohort can be subtracted from each other whatever the weights were.
        cohort = sha256(repr(sorted((o.patient, o.name) for o in models[0])).encode())
        scored = (
            listed
            if listed.objection
            else self.vet(models[0], settings.subgroups, [*hashes, cohort])
        )
        kept = [[o for o in outcomes if o.patient in scored.patients] for outcomes in models]
        censor = Censor(self.disclosures, [*hashes, cohort], self.min_patients)
        if scored.objection:
            log.info("The figures are %s.", scored.objection)
            comparison = withheld(len(models), settings.froc, scored.objection)
        else:
            comparison = compare_and_test(kept, settings)
            log.info("Scored %d cases: %s", len(kept[0]), comparison.figures[0].summary())
            comparison = censor.trimmed(comparison, kept[0])

        subgroups, censor = {}, replace(censor, clash=Undefined.SUBTRACTION)
        for group in find_subgroups(kept[0], settings.subgroups, self.min_patients):
            if reason := listed.subgroups[group.title] or scored.subgroups[group.title]:
                log.info("The figures for %s are %s.", group.title, reason)
                figures = SubgroupFigures(comparison=withheld(len(models), settings.froc, reason))
            else:
                figures = measure_subgroup(group, kept, settings)
                figures = censor.trimmed_subgroup(figures, group.of(kept[0]), comparison.figures[0])
            subgroups[group.title] = figures
        return kept, comparison, subgroups

    def _fitted(
        self, outcomes: Sequence[Outcome], named: Named, censor: Censor
    ) -> Sequence[Outcome] | None:
        """Without any few patients who would have figures withheld. Scores play no part."""
        everyone, held_back = {outcome.patient for outcome in outcomes}, set[str]()
        for _ in range(_MAX_STEPS):
            kept = [outcome for outcome in outcomes if outcome.patient not in held_back]
            too_many = named and len(held_back) > MAX_HELD_BACK_SHARE * len(everyone)
            if too_many or not censor.is_large(kept):
                break
            groups = (group.of(kept) for group in find_subgroups(kept, named, self.min_patients))
            if (more := censor.in_the_way([kept, *groups])) is None:
                return kept
            held_back |= more
        return None

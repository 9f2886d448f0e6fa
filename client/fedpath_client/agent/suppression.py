"""Taking out of a site's figures each one that would rest on, or reveal, too few patients."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedpath.bundle import sha256
from fedpath.metrics.figures import STAGES, TITLES, Comparison, Figures, SubgroupFigures, Undefined
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.staging import stages
from fedpath.plan.schema import FrocConvention
from fedpath_client.agent.disclosure import Disclosures
from fedpath_client.agent.subtraction import member, memberships, patient_of, singled_out

Strata = dict[str, list[Outcome]]
"""The sets of cases over which some figures are totals."""

_OF_LESIONS = ("froc", "froc_curve", "patch_auc", "lesions", "lesion_patients", "false_positives")


@dataclass(frozen=True)
class Censor:
    disclosures: Disclosures
    subjects: Sequence[str]
    """What earlier figures must share with these for a difference between them to mean anything."""
    min_patients: int
    clash: Undefined = Undefined.SMALL_CHANGE
    """The reason to give when only earlier figures stand in the way."""

    def objection(self, outcomes: Sequence[Outcome]) -> Undefined | None:
        """To any figure at all on these cases. Counts go too, or they would give away the rest."""
        return (
            self._objection(_classes(outcomes))
            if self.is_large(outcomes)
            else Undefined.FEW_PATIENTS
        )

    def is_large(self, outcomes: Sequence[Outcome]) -> bool:
        return all(_patients(cases) >= self.min_patients for cases in _classes(outcomes).values())

    def in_the_way(self, groups: Sequence[Sequence[Outcome]]) -> set[str] | None:
        """Patients whose leaving out is a step towards reporting these groups, the whole first.

        None if nothing is in the way. A few who are new are left out themselves. A few who have
        gone are joined by one like them, until together they are not few.
        """
        wanted: dict[str, list[set[str]]] = defaultdict(list)
        for outcomes in filter(self.is_large, groups):
            for stratum, cases in (_classes(outcomes) | _outlined(outcomes)).items():
                if _patients(cases) >= self.min_patients:
                    wanted[stratum].append(_members(cases))
        for stratum, own in wanted.items():
            earlier = self.disclosures.earlier(self.subjects, stratum)
            if few := singled_out([*earlier, *own], self.min_patients):
                present = set().union(*own)
                if few & present:
                    return set(map(patient_of, few & present))
                before = memberships(earlier)
                gone = before[min(few)]
                alike = min(
                    present, key=lambda m: ((before[m] ^ gone).bit_count(), sha256(m.encode()))
                )
                return {patient_of(alike)}
        return None

    def trimmed(self, comparison: Comparison, outcomes: Sequence[Outcome]) -> Comparison:
        """Without the figures that rest on a narrower set of cases, where that is too narrow."""
        figures = comparison.figures
        for fields, strata in _narrower(outcomes):
            if reason := self._objection(strata):
                figures = tuple(one.without(fields, reason) for one in figures)
        kept = figures[0].metric
        return Comparison(
            figures=figures,
            paired_variances=tuple(
                {name: value for name, value in pair.items() if kept(name)}
                for pair in comparison.paired_variances
            ),
            p_values={name: value for name, value in comparison.p_values.items() if kept(name)},
        )

    def trimmed_subgroup(
        self, subgroup: SubgroupFigures, outcomes: Sequence[Outcome], whole: Figures
    ) -> SubgroupFigures:
        """A test against the other cases needs the site's own figure to have been let out too."""
        comparison = self.trimmed(subgroup.comparison, outcomes)
        own, tests = comparison.figures[0], subgroup.p_values.items()
        kept = {name: p for name, p in tests if own.metric(name) and whole.metric(name)}
        return subgroup.replace(comparison=comparison, p_values=kept)

    def _objection(self, strata: Strata) -> Undefined | None:
        if any(0 < _patients(cases) < self.min_patients for cases in strata.values()):
            return Undefined.FEW_PATIENTS
        members = {stratum: _members(cases) for stratum, cases in strata.items() if cases}
        admitted = self.disclosures.admit(self.subjects, members, self.min_patients)
        return None if admitted else self.clash


def _patients(outcomes: Sequence[Outcome]) -> int:
    return len({outcome.patient for outcome in outcomes})


def _members(outcomes: Sequence[Outcome]) -> set[str]:
    return {member(outcome.patient, outcome.name) for outcome in outcomes}


def _classes(outcomes: Sequence[Outcome]) -> Strata:
    positive = {o.patient for o in outcomes if o.positive}
    return {
        "positive": [o for o in outcomes if o.positive],
        "negative": [o for o in outcomes if not o.positive],
        "negative patients": [o for o in outcomes if o.patient not in positive],
    }


def _outlined(outcomes: Sequence[Outcome]) -> Strata:
    return {
        "outlined negative": [o for o in outcomes if o.matches and not o.positive],
        "outlined positive": [o for o in outcomes if o.matches and o.positive],
        "lesions": [o for o in outcomes if o.has_lesions],
    }


def _narrower(outcomes: Sequence[Outcome]) -> Iterable[tuple[Sequence[str], Strata]]:
    outlined = _outlined(outcomes)
    yield ["false_per_slide"], {"outlined negative": outlined["outlined negative"]}
    yield _OF_LESIONS, outlined
    if all(outcome.sizes for outcome in outcomes):
        sizes = ("micro", "macro")
        yield ["sizes"], {s: [o for o in outcomes if o.sizes and o.sizes[0] == s] for s in sizes}
        staged = stages(outcomes)
        yield ["stages"], {s: [o for o in outcomes if staged[o.patient][0] == s] for s in STAGES}


def withheld(models: int, convention: FrocConvention, reason: Undefined) -> Comparison:
    nothing = Figures(froc_convention=convention).without([*TITLES, "sizes", "stages"], reason)
    return Comparison(figures=(nothing,) * models, paired_variances=({},) * (models - 1))

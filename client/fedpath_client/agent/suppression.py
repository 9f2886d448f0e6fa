"""Taking out of a site's figures each one that would rest on, or reveal, too few patients."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedpath.metrics.figures import STAGES, TITLES, Comparison, Figures, SubgroupFigures, Undefined
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.staging import stages
from fedpath.plan.schema import FrocConvention
from fedpath_client.agent.disclosure import Disclosures, member

Strata = Mapping[str, Sequence[Outcome]]
"""The sets of cases over which some figures are totals."""

_OF_LESIONS = ("froc", "froc_curve", "patch_auc", "lesions", "lesion_patients", "false_positives")


@dataclass(frozen=True)
class Censor:
    disclosures: Disclosures
    subjects: Sequence[str]
    """What earlier figures must share with these for a difference between them to mean anything."""
    min_patients: int
    clash: Undefined
    """The reason to give when only earlier figures stand in the way."""

    def objection(self, outcomes: Sequence[Outcome]) -> Undefined | None:
        """To any figure at all on these cases. Counts go too, or they would give away the rest."""
        positive = {o.patient for o in outcomes if o.positive}
        strata = {
            "positive": [o for o in outcomes if o.positive],
            "negative": [o for o in outcomes if not o.positive],
            "negative patients": [o for o in outcomes if o.patient not in positive],
        }
        return self._objection(strata) if all(strata.values()) else Undefined.FEW_PATIENTS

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
        counts = (len({o.patient for o in cases}) for cases in strata.values())
        if any(0 < count < self.min_patients for count in counts):
            return Undefined.FEW_PATIENTS
        members = {
            s: [member(o.patient, o.name) for o in cases] for s, cases in strata.items() if cases
        }
        admitted = self.disclosures.admit(self.subjects, members, self.min_patients)
        return None if admitted else self.clash


def _narrower(outcomes: Sequence[Outcome]) -> Iterable[tuple[Sequence[str], Strata]]:
    outlined = [o for o in outcomes if o.matches]
    clean = {"outlined negative": [o for o in outlined if not o.positive]}
    yield ["false_per_slide"], clean
    yield (
        _OF_LESIONS,
        {
            **clean,
            "outlined positive": [o for o in outlined if o.positive],
            "lesions": [o for o in outlined if o.has_lesions],
        },
    )
    if all(outcome.sizes for outcome in outcomes):
        sizes = ("micro", "macro")
        yield ["sizes"], {s: [o for o in outcomes if o.sizes and o.sizes[0] == s] for s in sizes}
        staged = stages(outcomes)
        yield ["stages"], {s: [o for o in outcomes if staged[o.patient][0] == s] for s in STAGES}


def withheld(models: int, convention: FrocConvention, reason: Undefined) -> Comparison:
    nothing = Figures(froc_convention=convention).without([*TITLES, "sizes", "stages"], reason)
    return Comparison(figures=(nothing,) * models, paired_variances=({},) * (models - 1))

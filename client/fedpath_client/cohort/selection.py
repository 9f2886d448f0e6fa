"""The cases that a plan means: a fold, a share of the patients, a subgroup."""

import hashlib
import math
from collections.abc import Mapping, Sequence

from fedpath.errors import ManifestError
from fedpath.plan.training import CohortChoice
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.readers import well_agreed
from fedpath_client.cohort.splits import assign_folds


def validation_cases(cases: Sequence[Case], choice: CohortChoice) -> list[Case]:
    return well_agreed(_kept_for_validation(cases, choice), choice.validate_concordance)


def _kept_for_validation(cases: Sequence[Case], choice: CohortChoice) -> list[Case]:
    if choice.folds is None:
        return [case for case in cases if case.split == "val"]
    pool = [case for case in cases if case.split != "test"]
    folds = assign_folds(pool, choice.folds)
    used = len(set(folds.values()))
    if all(case.subgroups.get("fold") for case in pool) and 0 < used < choice.folds:
        raise ManifestError(
            f"The plan has {choice.folds} folds, and the manifest's `fold` column has fewer. "
            "Empty the column, or agree on the number with the coordinator."
        )
    return [case for case in pool if folds[case.patient] == str(choice.fold)]


def training_cases(cases: Sequence[Case], choice: CohortChoice, seed: int) -> list[Case]:
    """For one seed, a smaller share's patients are among a larger one's."""
    validating = {case.patient for case in _kept_for_validation(cases, choice)}
    pool = [case for case in cases if case.split != "test" and case.patient not in validating]
    pool = well_agreed(pool, choice.train_concordance)
    positive = {case.patient for case in pool if case.positive}
    kept: set[str] = set()
    for stratum in (positive, {case.patient for case in pool} - positive):
        order = sorted(stratum, key=lambda name: hashlib.sha256(f"{seed}|{name}".encode()).digest())
        kept.update(order[: math.ceil(round(len(order) * choice.train_share, 6))])
    return [case for case in pool if case.patient in kept]


def in_subgroup(cases: Sequence[Case], subgroup: Mapping[str, str]) -> list[Case]:
    """Letter case and surrounding spaces do not count."""
    wanted = [(name.strip().lower(), value.strip().casefold()) for name, value in subgroup.items()]
    return [
        case
        for case in cases
        if all(case.subgroups.get(name, "").casefold() == value for name, value in wanted)
    ]

"""Dealing patients to splits and folds: stratified by class, and never moving one already dealt."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from fedpath.errors import ManifestError
from fedpath.records import Stored
from fedpath_client.cohort.case import Case, Split

SHARES: dict[Split, float] = {"train": 0.7, "val": 0.15, "test": 0.15}

T = TypeVar("T")


class SplitRecord(Stored):
    """Each patient's split. Kept at the site, so that new rows never move a patient."""

    patients: dict[str, Split]


def deal(cases: Sequence[Case], known: Mapping[str, T], shares: Mapping[T, float]) -> dict[str, T]:
    """Extends `known`: each new patient joins the part that most lacks that patient's class."""
    dealt = dict(known)
    positive = {case.patient for case in cases if case.positive}
    for stratum in (positive, {case.patient for case in cases} - positive):
        counts = Counter(dealt[patient] for patient in stratum if patient in dealt)
        new = stratum.difference(dealt)
        for patient in sorted(new, key=lambda name: hashlib.sha256(name.encode()).digest()):
            total = counts.total() + 1
            lack = {part: share * total - counts[part] for part, share in shares.items()}
            dealt[patient] = max(lack, key=lack.__getitem__)
            counts[dealt[patient]] += 1
    return dealt


def assign_splits(cases: Sequence[Case], known: Mapping[str, Split]) -> dict[str, Split]:
    """A split that the manifest states overrides one that is remembered."""
    stated = {case.patient: case.split for case in reversed(cases) if case.split}
    return deal(cases, {**known, **stated}, SHARES)


def with_splits(cases: Sequence[Case], splits: Mapping[str, Split]) -> list[Case]:
    return [
        c if c.split == splits[c.patient] else replace(c, split=splits[c.patient]) for c in cases
    ]


def assign_folds(cases: Sequence[Case], folds: int) -> dict[str, str]:
    """A fold that the manifest states is kept."""
    names = [str(fold) for fold in range(1, folds + 1)]
    stated: dict[str, str] = {}
    for case in cases:
        fold = case.subgroups.get("fold")
        if fold and (fold not in names or stated.setdefault(case.patient, fold) != fold):
            raise ManifestError(
                f"Manifest row {case.row}: fold {fold!r} is not from 1 to {folds}, or not the "
                "patient's only one. Correct it, or empty the column to deal afresh."
            )
    return deal(cases, stated, dict.fromkeys(names, 1 / folds))

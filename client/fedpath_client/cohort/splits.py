"""Splitting patients when the manifest does not."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedpath.records import Stored
from fedpath_client.cohort.case import Case, Split

SHARES: dict[Split, float] = {"train": 0.7, "val": 0.15, "test": 0.15}


class SplitRecord(Stored):
    """Each patient's split. Kept at the site, so that new rows never move a patient."""

    patients: dict[str, Split]


def assign_splits(cases: Sequence[Case], known: Mapping[str, Split]) -> dict[str, Split]:
    """Extends `known`: each new patient joins the split that most lacks that patient's class."""
    assigned = {**known, **{case.patient: case.split for case in cases if case.split}}
    positive = {case.patient for case in cases if case.positive}
    for stratum in (positive, {case.patient for case in cases} - positive):
        counts = Counter(assigned[patient] for patient in stratum if patient in assigned)
        new = stratum.difference(assigned)
        for patient in sorted(new, key=lambda name: hashlib.sha256(name.encode()).digest()):
            lack = {s: share * (counts.total() + 1) - counts[s] for s, share in SHARES.items()}
            assigned[patient] = max(lack, key=lack.__getitem__)
            counts[assigned[patient]] += 1
    return assigned


def with_splits(cases: Sequence[Case], splits: Mapping[str, Split]) -> list[Case]:
    return [replace(case, split=splits[case.patient]) for case in cases]

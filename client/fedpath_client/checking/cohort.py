"""Checking every row, file and split of a manifest in one pass."""

import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context

import cv2

from fedpath.codes import Code
from fedpath.messages.replies import Counts
from fedpath.terminal import progress
from fedpath_client.checking.cases import Examined, Scrutiny, examine
from fedpath_client.checking.exams import exam_warnings
from fedpath_client.checking.pictures import ContactSheets
from fedpath_client.cohort.case import Case, Split
from fedpath_client.cohort.problem import Problem

_PATCHES_PICTURED = 80
_FEWEST_FOR_PROCESSES = 200


@dataclass
class CohortReport:
    problems: list[Problem] = field(default_factory=list)
    usable: list[Case] = field(default_factory=list)

    def note(self, code: Code, message: str, row: int | None = None) -> None:
        self.problems.append(Problem(code=code, row=row, message=message))

    def counts(self) -> dict[Split, Counts]:
        splits: dict[Split, list[Case]] = {"train": [], "val": [], "test": []}
        for case in self.usable:
            splits[case.split or "test"].append(case)
        return {split: counts_of(cases) for split, cases in splits.items() if cases}


def counts_of(cases: Sequence[Case]) -> Counts:
    positive = {case.patient for case in cases if case.positive}
    negative = {case.patient for case in cases} - positive
    return Counts(
        cases=len(cases), positive_patients=len(positive), negative_patients=len(negative)
    )


def check_cases(
    cases: Sequence[Case], scrutiny: Scrutiny, sheets: ContactSheets | None = None
) -> CohortReport:
    """`cases` have their splits."""
    report = CohortReport()
    first_with: dict[bytes, Case] = {}
    mammograms: list[Case] = []
    with progress("Checking cases", len(cases)) as advance:
        for result in _examine_all(cases, scrutiny):
            case = result.case
            mammograms += [case] * result.is_mammogram
            if result.pixels_digest:
                _check_repeat(result, first_with.setdefault(result.pixels_digest, case))
            faults = [problem.code for problem in result.problems if not problem.is_warning]
            report.problems += result.problems
            if not faults and case.label:
                report.usable.append(case)
                if result.is_slide and case.label != "negative" and not case.annotation:
                    report.note(
                        Code.NO_OUTLINES,
                        f"{case.path.name} is {case.label} but has no `annotation`. It counts for "
                        "AUC only, and trains only in a plan with training.slide_labels.",
                        case.row,
                    )
            if sheets and (result.picture is not None or result.is_slide or result.is_mammogram):
                detail = faults[0] if faults else f"{case.label or 'no label'}, {case.split}"
                sheets.add(
                    result.picture, case.path.name, f"row {case.row}: {detail}", bool(faults)
                )
            advance(1)
    report.problems += exam_warnings(mammograms)
    return report


def _check_repeat(result: Examined, earlier: Case) -> None:
    case = result.case
    same = f"{case.path.name} is the same image as {earlier.path.name} in row {earlier.row}"
    if earlier.split != case.split:
        result.note(Code.SPLIT_LEAK, f"{same}, which is in {earlier.split}. Remove one of them.")
    elif earlier is not case:
        result.note(Code.REPEATED_IMAGE, f"{same}, so it counts twice. Remove one of them.")


def check_splits(report: CohortReport, needed: Sequence[Split], min_patients: int) -> None:
    counts = report.counts()
    for split in needed:
        own = counts.get(split, Counts(cases=0, positive_patients=0, negative_patients=0))
        has = (
            f"The {split} split has {own.positive_patients} positive and "
            f"{own.negative_patients} negative usable patients"
        )
        if split != "val" and not own.smaller_class:
            report.note(Code.ONE_CLASS, f"{has}. Add cases, so that it has both.")
        elif (own.patients if split == "train" else own.smaller_class) < min_patients:
            effect = "it will not train" if split == "train" else "its figures are suppressed"
            report.note(Code.FEW_PATIENTS, f"{has}. Under {min_patients}, {effect}; add cases.")


def _examine_all(cases: Sequence[Case], scrutiny: Scrutiny) -> Iterator[Examined]:
    step = max(1, len(cases) // _PATCHES_PICTURED)
    pictured = set(range(0, len(cases), step)[:_PATCHES_PICTURED])
    numbered = [(case, index in pictured) for index, case in enumerate(cases)]
    work = partial(_examine, scrutiny)
    if len(cases) < _FEWEST_FOR_PROCESSES and not scrutiny.deep:
        yield from map(work, numbered)
        return
    workers = min(os.cpu_count() or 1, 16)
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _prepare_worker)
    try:
        chunk = min(max(1, len(cases) // (200 * workers)), 500)
        yield from pool.map(work, numbered, chunksize=chunk)
    finally:
        pool.shutdown(cancel_futures=True)


def _examine(scrutiny: Scrutiny, item: tuple[Case, bool]) -> Examined:
    return examine(item[0], scrutiny, picture_patch=item[1])


def _prepare_worker() -> None:
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle

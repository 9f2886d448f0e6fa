"""`client check`: the cohort and the machine together, and the report on them."""

from collections import Counter
from pathlib import Path

from fedpath.codes import Code
from fedpath.errors import ManifestError
from fedpath.messages.replies import Counts
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath_client.checking.cases import Scrutiny
from fedpath_client.checking.cohort import CohortReport, check_cases, check_splits
from fedpath_client.checking.machine import check_device, check_disk, check_hub
from fedpath_client.checking.pictures import ContactSheets
from fedpath_client.cohort.case import Split
from fedpath_client.cohort.manifest import parse_manifest
from fedpath_client.cohort.problem import Problem
from fedpath_client.cohort.splits import assign_splits, with_splits
from fedpath_client.settings import MIN_PATIENTS
from fedpath_client.site import Site

_SHOWN_FOR_EACH_CODE = 20


class Report(Record):
    cases: int
    positives: int
    patients: int
    splits: dict[Split, Counts]
    """Of the usable cases."""
    problems: list[Problem]
    warnings: list[Problem]
    contact_sheets: list[Path]


def check(manifest_path: Path, site: Site | None, scrutiny: Scrutiny, out: Path) -> Report:
    sheets = ContactSheets(out, scrutiny.picture_px)
    own = site if site and site.owns(manifest_path) else None
    try:
        manifest = parse_manifest(manifest_path)
    except ManifestError as error:
        cases, report = [], CohortReport([Problem.of(error)])
    else:
        splits = own.splits_of(manifest.cases) if own else assign_splits(manifest.cases, {})
        cases = with_splits(manifest.cases, splits)
        report = check_cases(cases, scrutiny, sheets)
        report.problems += manifest.problems
        only_test = {case.split for case in cases} == {"test"} and not own
        held_out = only_test or (own and own.settings.role == "holdout")
        minimum = site.settings.min_patients if site else MIN_PATIENTS
        check_splits(report, ["test"] if held_out else ["train", "val"], minimum)
        if not manifest.uses("patient"):
            report.note(
                Code.NO_PATIENT_COLUMN,
                "No row names a `patient`, so each row or exam is its own. If one patient has "
                "several, fill that column in, or they may fall in different splits.",
            )
    sheets.flush()

    problems = sorted(report.problems, key=lambda problem: problem.row or 1 << 60)
    problems += check_disk(site.folder, site.settings.cache_gb) if site else check_disk(out, 0)
    problems += check_device(site.settings.device if site else "auto")
    problems += check_hub(site) if site else ()
    return Report(
        cases=len(cases),
        positives=sum(case.positive for case in cases),
        patients=len({case.patient for case in cases}),
        splits=report.counts(),
        problems=[problem for problem in problems if not problem.is_warning],
        warnings=[problem for problem in problems if problem.is_warning],
        contact_sheets=sheets.pages,
    )


def print_report(report: Report) -> None:
    for title, problems in (("Problems", report.problems), ("Warnings", report.warnings)):
        if problems:
            print(f"{title}:")
            seen: Counter[Code] = Counter()
            for problem in problems:
                seen[problem.code] += 1
                if seen[problem.code] <= _SHOWN_FOR_EACH_CODE:
                    print(f"  {problem}")
            for code, count in seen.items():
                if count > _SHOWN_FOR_EACH_CODE:
                    print(f"  and {count - _SHOWN_FOR_EACH_CODE} more [{code}]; --json lists all")
            print()
    if report.splits:
        print_table(
            ("split", "usable cases", "positive patients", "negative patients"),
            [
                (s, c.cases, c.positive_patients, c.negative_patients)
                for s, c in report.splits.items()
            ],
        )
    if pages := report.contact_sheets:
        more = f", and {len(pages) - 1} more beside it" if pages[1:] else ""
        print(f"\nContact sheet: {pages[0]}{more}")
    print(
        f"Cases: {report.cases}. Problems: {len(report.problems)}. "
        f"Warnings: {len(report.warnings)}."
    )

"""Which labelled slides fit a triage and which judge it. The network has trained on none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpath.errors import CaseError, CohortError, ManifestError
from fedpath.terminal import log
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.splits import deal
from fedpath_client.evaluation.heatmaps import true_size
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.site import Site
from fedpath_client.triage.fitting import Slides
from fedpath_client.triage.sorting import objection
from fedpath_client.triage.trees import as_fitted


def fit_and_judge(
    manifest: Path, judge: Path | None, site: Site | None
) -> tuple[list[Case], list[Case]]:
    """From one manifest, each patient goes to one of two halves."""
    fitting = _untrained(manifest, site)
    if judge is None:
        halves = deal(fitting, {}, {"fit": 0.5, "judge": 0.5})
        judging = [case for case in fitting if halves[case.patient] == "judge"]
        return [case for case in fitting if halves[case.patient] == "fit"], judging
    judging = _untrained(judge, site)
    patients, files = {c.patient for c in fitting}, {_content(c) for c in fitting}
    for case in judging:
        if case.patient in patients or _content(case) in files:
            raise ManifestError(
                f"{judge}, row {case.row}: patient {case.patient!r} or their slide is also in "
                f"{manifest}. Triage must be judged on other patients; remove or rename that row."
            )
    return fitting, judging


def _untrained(manifest: Path, site: Site | None) -> list[Case]:
    cases = read_manifest(manifest)
    trained: set[str] = set()
    if site:
        splits = site.remembered_splits()
        trained = {*site.trained_patients(), *(p for p in splits if splits[p] == "train")}
        cases = site.split(cases) if site.owns(manifest) else cases
        slides = {_content(case) for case in site.cases() if case.patient in trained}
        trained |= {case.patient for case in cases if _content(case) in slides}
    elif cases[0].split is None:
        raise ManifestError(
            f"{manifest} does not say which slides the network trained on. Name the site's folder "
            "with --dir, or add a `split` column, with `test` for slides that are new to it."
        )
    kept = [case for case in cases if case.split != "train" and case.patient not in trained]
    if len(kept) < len(cases):
        log.info("Leaving out %d slides of training patients.", len(cases) - len(kept))
    if not kept:
        raise ManifestError(f"{manifest} has only training patients. Triage needs others.")
    return kept


def _content(case: Case) -> str:
    """Finds a slide under another name or patient. One that cannot be read is set aside later."""
    try:
        return case.content()
    except OSError:
        return str(case.path)


def labelled_slides(cases: Sequence[Case], results: ResultFolder, set_aside: SetAside) -> Slides:
    kept, rows, features, sizes = [], [], [], []
    for case in cases:
        row = results.predictions[str(case.path)]
        if row.problem or not (row.files and row.mpp):
            set_aside[case.path] = row.problem or "triage is for whole slides only"
            continue
        try:
            sizes.append(true_size(case, case.read_tumour(), row.mpp))
        except CaseError as error:
            set_aside.add(case, error)
            continue
        kept.append(case)
        rows.append(row)
        features.append(results.record_of(row.files).features)
    if not kept:
        why = next(iter(set_aside.values()), "there are too few patients")
        raise CohortError(f"Triage has no slide to fit on, or none to judge on: {why}.")
    return Slides(
        as_fitted(features),
        np.array([case.positive for case in kept]),
        np.array([row.is_positive for row in rows]),
        np.array([objection(row) is None for row in rows]),
        [case.patient for case in kept],
        sizes,
    )

"""Answering `server check`: whether this site could run a plan, in counts and codes."""

from collections import Counter

from fedpath.codes import Code
from fedpath.errors import PlanError
from fedpath.inference.hardware import Hardware
from fedpath.messages.replies import Counts, Readiness, Reason
from fedpath.messages.tasks import Survey
from fedpath.models.building import build_network
from fedpath.terminal import log
from fedpath_client.agent.assessing import Assessor
from fedpath_client.agent.disclosure import Disclosures, may_disclose
from fedpath_client.checking.cases import Scrutiny
from fedpath_client.checking.cohort import check_cases, counts_of
from fedpath_client.checking.machine import check_disk
from fedpath_client.cohort.case import Case, Split
from fedpath_client.evaluation.outcomes import case_outcome
from fedpath_client.modalities.choice import modality_for
from fedpath_client.site import Site


def survey(site: Site, work: Survey, hardware: Hardware) -> Readiness:
    settings = site.settings
    splits: list[Split] = ["train", "val"] if settings.role == "train" else ["test"]
    cases = [case for case in site.cases() if case.split in splits]
    report = check_cases(cases, Scrutiny(work.recipe))
    problems = [p for p in report.problems if not p.is_warning]
    problems += check_disk(site.folder, settings.cache_gb)
    for problem in problems:
        log.warning("Problem: %s", problem)

    usable = {split: [case for case in report.usable if case.split == split] for split in splits}
    assessor = Assessor(
        Disclosures.open(site.disclosures_file), settings.min_patients, settings.subgroups
    )
    judged = [case_outcome(case) for case in usable.get("test", [])]
    return Readiness(
        obstacle=_obstacle(site, work, usable),
        splits={split: _disclosed(site, split, cases) for split, cases in usable.items()},
        problems=Counter[Code](problem.code for problem in problems),
        gpu=hardware.device.type == "cuda",
        subgroups=assessor.objections(judged, work.subgroups) if "test" in usable else {},
    )


def _obstacle(site: Site, work: Survey, usable: dict[Split, list[Case]]) -> Reason | None:
    try:
        build_network(work.architecture, work.recipe.network_px, work.arguments)
    except PlanError as error:
        log.warning("%s", error)
        return Reason.BAD_MODEL
    minimum, cases = site.settings.min_patients, usable.get("train", usable.get("test", []))
    if not cases:
        return Reason.NO_SAMPLES
    if site.settings.role == "holdout":
        if len(Disclosures.open(site.disclosures_file).looks) >= site.settings.look_budget:
            return Reason.LOOKS_SPENT
        return Reason.FEW_PATIENTS if counts_of(cases).smaller_class < minimum else None
    modality = modality_for(work.recipe, slide_labels=work.slide_labels)
    if not all(any(modality.offers(case, tumour) for case in cases) for tumour in (False, True)):
        return Reason.NO_SAMPLES
    return Reason.FEW_PATIENTS if counts_of(cases).patients < minimum else None


def _disclosed(site: Site, split: Split, cases: list[Case]) -> Counts | None:
    """Under the same rules as a model's figures: two surveys must not give away a new patient."""
    counts, patients = counts_of(cases), {case.patient for case in cases}
    minimum, subject = site.settings.min_patients, f"counts of {split}"
    if counts.smaller_class < minimum:
        return None
    return counts if may_disclose(site.disclosures_file, subject, patients, minimum) else None

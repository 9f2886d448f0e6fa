"""Answering `server check`: whether this site could run a plan, in counts and codes."""

from collections import Counter

from fedpath.codes import Code
from fedpath.errors import PlanError
from fedpath.inference.hardware import Hardware
from fedpath.messages.replies import Counts, Readiness, Reason
from fedpath.messages.tasks import Survey
from fedpath.models.building import build_network
from fedpath.terminal import log
from fedpath_client.agent.assessing import Assessor, Vetting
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
    vetted = {split: _vetted(site, split, cases, work) for split in splits}
    return Readiness(
        obstacle=_obstacle(site, work, usable),
        splits={split: _disclosed(site, split, usable[split], vetted[split]) for split in splits},
        problems=Counter[Code](problem.code for problem in problems),
        gpu=hardware.device.type == "cuda",
        validates="val" in vetted and not vetted["val"].objection,
        subgroups=vetted["test"].subgroups if "test" in vetted else {},
    )


def _vetted(site: Site, split: Split, cases: list[Case], work: Survey) -> Vetting:
    """As an evaluation of these rows would be. Only the split's counts go out, and are noted."""
    listed = [case_outcome(case) for case in cases if case.split == split]
    trial, real = (
        Assessor(
            Disclosures.open(site.disclosures_file),
            site.settings.min_patients,
            site.settings.subgroups,
        )
        for _ in range(2)
    )
    vetting = trial.vet(listed, work.subgroups if split == "test" else {}, [split])
    real.vet([outcome for outcome in listed if outcome.patient in vetting.patients], {}, [split])
    real.disclosures.save(site.disclosures_file)
    return vetting


def _obstacle(site: Site, work: Survey, usable: dict[Split, list[Case]]) -> Reason | None:
    try:
        build_network(work.architecture, work.recipe, work.arguments)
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
    modality = modality_for(work.recipe, work.architecture, cases, slide_labels=work.slide_labels)
    if not all(any(modality.offers(case, tumour) for case in cases) for tumour in (False, True)):
        return Reason.NO_SAMPLES
    return Reason.FEW_PATIENTS if counts_of(cases).patients < minimum else None


def _disclosed(site: Site, split: Split, usable: list[Case], vetting: Vetting) -> Counts | None:
    """Two surveys must not give away a patient who is new, relabelled or unreadable."""
    cases = [case for case in usable if case.patient in vetting.patients]
    counts, patients = counts_of(cases), {case.patient for case in cases}
    minimum, subject = site.settings.min_patients, f"counts of {split}"
    if vetting.objection or counts.smaller_class < minimum:
        return None
    return counts if may_disclose(site.disclosures_file, subject, patients, minimum) else None

"""Commands that measure a model, offline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedpath.terminal import EXIT_SET_ASIDE, JsonFlag, SubgroupOption, log, print_json, print_table
from fedpath_client.cli.options import (
    FROC_HELP,
    HERE,
    Bundle,
    Froc,
    FullPrecision,
    Manifest,
    Rows,
    SiteDir,
    SplitOption,
)

if TYPE_CHECKING:
    from fedpath.metrics.outcome import Outcome
    from fedpath.plan.schema import Evaluation
    from fedpath_client.cohort.case import Case, SetAside


def evaluate(
    model: Bundle,
    manifest: Manifest,
    split: SplitOption = Rows.TEST,
    against: Annotated[
        Path | None, typer.Option(help="A second bundle to test it against.")
    ] = None,
    subgroup: SubgroupOption = None,
    froc: Annotated[Froc | None, typer.Option(help=f"{FROC_HELP} By default the plan's.")] = None,
    folder: SiteDir = HERE,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure a model here: AUC, FROC, its calls and its stages. Nothing leaves the site."""
    from fedpath.bundle import read_bundle
    from fedpath.errors import BundleError
    from fedpath_client.cohort.case import SetAside
    from fedpath_client.cohort.manifest import read_manifest
    from fedpath_client.cohort.splits import assign_splits, with_splits
    from fedpath_client.evaluation.associations import check_sizes
    from fedpath_client.evaluation.outcomes import case_outcome
    from fedpath_client.site import Site

    card, loaded = read_bundle(model)
    models = [loaded, read_bundle(against)[1]] if against else [loaded]
    if len({each.spec.recipe.modality for each in models}) > 1:
        raise BundleError(
            f"{model} and {against} do not read the same kind of case. Choose others."
        )
    settings = card.evaluation.replace(froc=froc.value) if froc else card.evaluation
    settings = settings.with_typed_subgroups(subgroup)
    cases = read_manifest(manifest)
    if (site := Site.find(folder)) and site.owns(manifest):
        cases = site.split(cases)
    elif cases[0].split is None and split != Rows.ALL:
        log.warning(
            "%s has no `split` column, so it is split afresh. For the split that a site trained "
            "on, add --dir with that site's folder; for every row, add --split all.",
            manifest,
        )
        cases = with_splits(cases, assign_splits(cases, {}))
    cases = _in_split(cases, split, manifest)
    check_sizes([*map(case_outcome, cases)])

    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath_client.evaluation.models import outcomes_on_same_cases

    hardware, set_aside = Hardware.choose(mixed_precision=not full_precision), SetAside()
    scorers = (Scorer.load(each, hardware) for each in models)
    outcomes = outcomes_on_same_cases(scorers, cases, set_aside)
    if card.spec.recipe.modality == "mammography":
        log.info("The figures count breasts, each with the mean score of its views.")
    _report(outcomes, settings, set_aside, as_json)


def score(
    manifest: Manifest,
    detections: Annotated[Path, typer.Option(help="A folder with SLIDE.csv: probability,x,y.")],
    froc: Annotated[Froc, typer.Option(help=FROC_HELP)] = Froc.NEGATIVE_SLIDES,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Detections from here up make a call; by default all."),
    ] = None,
    split: SplitOption = Rows.TEST,
    subgroup: SubgroupOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure any system's detections. Without a `split` column, every row counts."""
    from fedpath.plan.schema import Evaluation
    from fedpath_client.cohort.case import SetAside
    from fedpath_client.cohort.manifest import read_manifest
    from fedpath_client.evaluation.external import outcomes_of_detections

    settings = Evaluation(froc=froc.value).with_typed_subgroups(subgroup)
    cases, set_aside = read_manifest(manifest), SetAside()
    cases = _in_split(cases, split if cases[0].split else Rows.ALL, manifest)
    outcomes = outcomes_of_detections(cases, detections, set_aside, threshold)
    _report([outcomes], settings, set_aside, as_json)


def agreement(manifest: Manifest, as_json: JsonFlag = False) -> None:
    """Show how well two readers' boxes on positive mammograms agree."""
    from statistics import median

    from fedpath.errors import ManifestError
    from fedpath.mammography.agreement import BANDS
    from fedpath_client.cohort.manifest import read_manifest
    from fedpath_client.cohort.readers import CONCORDANCE_COLUMN, agreements

    cases = read_manifest(manifest)
    if not (found := agreements(cases)):
        raise ManifestError(f"{manifest} needs positive rows with both `box_a` and `box_b`.")
    patients = {c.patient: c.subgroups.get(CONCORDANCE_COLUMN) for c in cases if c.positive}
    counts = Counter((band or "without boxes").lower() for band in patients.values())
    if as_json:
        images = [{"path": str(c.path), **a._asdict(), "band": a.band} for c, a in found.items()]
        print_json({"images": images, "patients": counts})
        return
    rows: list[Sequence[object]] = []
    for band in (*reversed(BANDS), "without boxes"):
        overlaps = [one.iou for one in found.values() if one.band == band]
        middle = f"{median(overlaps):.2f}" if overlaps else ""
        rows.append((band, len(overlaps) or "", middle, counts[band]))
    print_table(("concordance", "images", "median IoU", "positive patients, by their worst"), rows)


def _in_split(cases: "list[Case]", split: Rows, manifest: Path) -> "list[Case]":
    from fedpath.errors import ManifestError

    chosen = [case for case in cases if split in (Rows.ALL, case.split)]
    if not chosen:
        raise ManifestError(f"{manifest} has no {split} cases. Choose others with --split.")
    return chosen


def _report(
    models: "Sequence[Sequence[Outcome]]",
    settings: "Evaluation",
    set_aside: "SetAside",
    as_json: bool,
) -> None:
    from fedpath.errors import CohortError
    from fedpath_client.evaluation.measurement import Measurement

    if not models[0]:
        raise CohortError("Every case was set aside, for the reasons above.")
    measurement = Measurement.of(models, settings)
    if as_json:
        problems = [{"path": str(path), "problem": why} for path, why in set_aside.items()]
        print_json({**measurement.as_json(), "set_aside": problems})
    else:
        print(f"Cases: {len(models[0])} measured, {len(set_aside)} set aside\n")
        measurement.print()
    if set_aside:
        raise typer.Exit(EXIT_SET_ASIDE)

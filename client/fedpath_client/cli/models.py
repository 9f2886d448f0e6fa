"""Commands that use or measure a model, offline."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedpath.terminal import (
    EXIT_SET_ASIDE,
    JsonFlag,
    log,
    print_json,
    print_table,
)
from fedpath_client.cli.options import (
    FROC_HELP,
    HERE,
    Bundle,
    Froc,
    FullPrecision,
    Manifest,
    Mpp,
    Rows,
    SiteDir,
    SplitOption,
)

if TYPE_CHECKING:
    from fedpath.metrics.figures import Figures
    from fedpath_client.cohort.case import Case, SetAside

_ROWS_PRINTED = 20


def predict(
    model: Bundle,
    inputs: Annotated[list[Path], typer.Argument(help="Slides, patches, folders or manifests.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    mpp: Mpp = None,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Call each input, and write a heatmap, an overlay and detections for each slide."""
    from fedpath.bundle import read_bundle
    from fedpath_client.prediction.inputs import cases_of
    from fedpath_client.prediction.results import TABLE_FILE, ResultFolder

    card, loaded = read_bundle(model)
    cases = cases_of(inputs, mpp)
    results = ResultFolder(out, f"{card.name} version {card.version}", card.spec.digest())
    if card.gate is None or card.gate.verdict != "pass":
        log.warning("This model has not passed the gate at held-out hospitals.")

    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath_client.prediction.predicting import predict as predict_cases

    scorer = Scorer.load(loaded, Hardware.choose(mixed_precision=not full_precision))
    predictions = predict_cases(cases, scorer, results)
    if as_json:
        print_json({"predictions": [prediction.model_dump() for prediction in predictions]})
    else:
        rows = [
            (
                p.path.removeprefix(f"{Path.cwd()}/"),
                p.call or p.status,
                "" if p.score is None else f"{p.score:.3f}",
            )
            for p in predictions
        ]
        if len(rows) <= _ROWS_PRINTED:
            print_table(("case", "call", "score"), rows)
        calls = ", ".join(f"{n} {call}" for call, n in Counter(row[1] for row in rows).items())
        print(f"{calls}. Results: {out / TABLE_FILE}")
    if any(prediction.status != "ok" for prediction in predictions):
        raise typer.Exit(EXIT_SET_ASIDE)


def evaluate(
    model: Bundle,
    manifest: Manifest,
    split: SplitOption = Rows.TEST,
    froc: Annotated[Froc | None, typer.Option(help=f"{FROC_HELP} By default the plan's.")] = None,
    folder: SiteDir = HERE,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure a model's AUC and FROC here. Nothing leaves the site."""
    from fedpath.bundle import read_bundle
    from fedpath_client.cohort.case import SetAside
    from fedpath_client.cohort.manifest import read_manifest
    from fedpath_client.cohort.splits import assign_splits, with_splits
    from fedpath_client.site import Site

    card, loaded = read_bundle(model)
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

    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath.metrics.bootstrap import measure
    from fedpath_client.evaluation.models import outcomes_on_same_cases

    scorer = Scorer.load(loaded, Hardware.choose(mixed_precision=not full_precision))
    set_aside = SetAside()
    (outcomes,) = outcomes_on_same_cases([scorer], cases, set_aside)
    settings = card.evaluation.replace(froc=froc.value) if froc else card.evaluation
    _report(measure(outcomes, settings), set_aside, as_json)


def score(
    manifest: Manifest,
    detections: Annotated[Path, typer.Option(help="A folder with SLIDE.csv: probability,x,y.")],
    froc: Annotated[Froc, typer.Option(help=FROC_HELP)] = Froc.NEGATIVE_SLIDES,
    split: SplitOption = Rows.TEST,
    as_json: JsonFlag = False,
) -> None:
    """Measure any system's detections. Without a `split` column, every row counts."""
    from fedpath.metrics.bootstrap import measure
    from fedpath.plan.schema import Evaluation
    from fedpath_client.cohort.case import SetAside
    from fedpath_client.cohort.manifest import read_manifest
    from fedpath_client.evaluation.external import outcomes_of_detections

    cases, set_aside = read_manifest(manifest), SetAside()
    cases = _in_split(cases, split if cases[0].split else Rows.ALL, manifest)
    outcomes = outcomes_of_detections(cases, detections, set_aside)
    _report(measure(outcomes, Evaluation(froc=froc.value)), set_aside, as_json)


def _in_split(cases: "list[Case]", split: Rows, manifest: Path) -> "list[Case]":
    from fedpath.errors import ManifestError

    chosen = [case for case in cases if split in (Rows.ALL, case.split)]
    if not chosen:
        raise ManifestError(f"{manifest} has no {split} cases. Choose others with --split.")
    return chosen


def _report(figures: "Figures", set_aside: "SetAside", as_json: bool) -> None:
    from fedpath.errors import CohortError

    if not figures.cases:
        raise CohortError("Every case was set aside, for the reasons above.")
    if as_json:
        problems = [{"path": str(path), "problem": why} for path, why in set_aside.items()]
        print_json({**figures.model_dump(mode="json"), "set_aside": problems})
    else:
        print(f"Cases  {figures.cases} measured, {len(set_aside)} set aside")
        print(f"AUC    {figures.auc or f'undefined: {figures.auc_reason}'}")
        print(f"FROC   {figures.froc or f'undefined: {figures.froc_reason}'}")
        if figures.froc:
            print(
                f"       {figures.lesions} lesions, {figures.false_positives} false detections, "
                f"{figures.froc_convention} convention"
            )
        print(f"Intervals are 95%, from resampling {figures.patients} patients.")
    if set_aside:
        raise typer.Exit(EXIT_SET_ASIDE)

"""The `client` command. Each command imports what it needs, so that `--help` is instant."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedpath.terminal import (
    EXIT_SET_ASIDE,
    JsonFlag,
    command_group,
    log,
    print_json,
    print_table,
    run_command,
)

if TYPE_CHECKING:
    from fedpath.metrics.figures import Figures
    from fedpath_client.cohort.case import Case, SetAside

app = command_group("A hospital's side of fedpath.")

_HERE = Path()
_ROWS_PRINTED = 20


class Froc(StrEnum):
    NEGATIVE_SLIDES = "negative-slides"
    CAMELYON16 = "camelyon16"


class Rows(StrEnum):
    TEST = "test"
    VAL = "val"
    TRAIN = "train"
    ALL = "all"


SiteDir = Annotated[Path, typer.Option("--dir", envvar="FEDPATH_SITE", help="The site's folder.")]
Bundle = Annotated[Path, typer.Argument(help="A bundle folder, as `pull` writes it.")]
Manifest = Annotated[Path, typer.Argument(help="A CSV file with a row for each case.")]
SplitOption = Annotated[Rows, typer.Option("--split", help="Which cases to measure.")]
FullPrecision = Annotated[
    bool, typer.Option("--full-precision", help="Compute in float32 on any hardware.")
]
_FROC_HELP = "Which slides' false detections count: the negative ones, or all as in CAMELYON16."


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the site keeps its state.")],
    invite: Annotated[Path, typer.Option(help="The coordinator's invitation file.")],
    manifest: Annotated[Path, typer.Option(help="A CSV file with a row for each case.")],
) -> None:
    """Make this site's key and enrol it with the hub."""
    from fedpath.messages.enrolment import Invitation
    from fedpath_client.agent.gateway import enrol
    from fedpath_client.cohort.manifest import read_manifest, require_files

    invitation = Invitation.load(invite)
    cases = read_manifest(manifest)
    require_files(manifest, cases)
    site = enrol(folder, invitation, manifest)
    counts = Counter((str(case.split), case.positive) for case in site.split(cases))
    print(f"Enrolled as {site.name}, with the role {site.settings.role}.")
    splits = [split for split in Rows if counts[split, True] + counts[split, False]]
    print_table(
        ("split", "positive", "negative"), [(s, counts[s, True], counts[s, False]) for s in splits]
    )
    print(f"Next: client start --dir {folder}")


@app.command()
def start(folder: SiteDir = _HERE) -> None:
    """Answer the coordinator's tasks until stopped with Ctrl-C."""
    from fedpath.files import exclusive
    from fedpath_client.site import Site

    site = Site.open(folder)
    with exclusive(site.folder / "agent.lock", f"`client start` already runs in {site.folder}."):
        from fedpath_client.agent.answering import Answerer
        from fedpath_client.agent.duties import Duties
        from fedpath_client.agent.flower import serve

        duties = Duties(site)
        log.info("Site %s, role %s, on %s.", site.name, site.settings.role, duties.hardware)
        serve(site, Answerer(site, duties))


@app.command()
def pull(
    name: Annotated[str | None, typer.Argument(help="Which model, if there are several.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default NAME-vVERSION.")] = None,
    folder: SiteDir = _HERE,
    as_json: JsonFlag = False,
) -> None:
    """Fetch the promoted model as a bundle, and check the coordinator's signature on it."""
    from fedpath.bundle import export_bundle
    from fedpath_client.agent.gateway import pull_champion
    from fedpath_client.site import Site

    card, model = pull_champion(Site.open(folder), name)
    export_bundle(out, card, model, as_json)


@app.command()
def predict(
    model: Bundle,
    inputs: Annotated[list[Path], typer.Argument(help="Slides, patches, folders or manifests.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    mpp: Annotated[
        float | None, typer.Option(min=0.1, max=20, help="µm/px of inputs not in a manifest.")
    ] = None,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Call each input, and write a heatmap, an overlay and detections for each slide."""
    from fedpath.bundle import read_bundle
    from fedpath_client.prediction.inputs import cases_of
    from fedpath_client.prediction.results import TABLE_FILE, ResultFolder

    card, loaded = read_bundle(model)
    cases = cases_of(inputs, out, mpp)
    results = ResultFolder(out, f"{card.name} version {card.version}", card.spec.digest())
    if card.gate is None or card.gate.verdict != "pass":
        log.warning("This model has not passed the gate at held-out hospitals.")

    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath_client.prediction.predicting import predict as predict_cases

    scorer = Scorer(loaded, Hardware.choose(mixed_precision=not full_precision))
    predictions = predict_cases(cases, scorer, results)
    if as_json:
        print_json({"predictions": [prediction.model_dump() for prediction in predictions]})
    else:
        rows = [
            (Path(p.path).name, p.call or p.status, "" if p.score is None else f"{p.score:.3f}")
            for p in predictions
        ]
        if len(rows) <= _ROWS_PRINTED:
            print_table(("case", "call", "score"), rows)
        calls = ", ".join(f"{n} {call}" for call, n in Counter(row[1] for row in rows).items())
        print(f"{calls}. Results: {out / TABLE_FILE}")
    if any(prediction.call is None for prediction in predictions):
        raise typer.Exit(EXIT_SET_ASIDE)


@app.command()
def evaluate(
    model: Bundle,
    manifest: Manifest,
    split: SplitOption = Rows.TEST,
    froc: Annotated[Froc | None, typer.Option(help=f"{_FROC_HELP} By default the plan's.")] = None,
    folder: SiteDir = _HERE,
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
    site = Site.open(folder) if folder != _HERE or Site.exists(folder) else None
    if site and site.manifest.resolve() == manifest.resolve():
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

    scorer = Scorer(loaded, Hardware.choose(mixed_precision=not full_precision))
    set_aside = SetAside()
    (outcomes,) = outcomes_on_same_cases([scorer], cases, set_aside)
    settings = card.evaluation.replace(froc=froc.value) if froc else card.evaluation
    _report(measure(outcomes, settings), set_aside, as_json)


@app.command()
def score(
    manifest: Manifest,
    detections: Annotated[Path, typer.Option(help="A folder with SLIDE.csv: probability,x,y.")],
    froc: Annotated[Froc, typer.Option(help=_FROC_HELP)] = Froc.NEGATIVE_SLIDES,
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


def main() -> None:
    run_command(app)

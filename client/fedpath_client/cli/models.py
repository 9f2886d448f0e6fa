"""The command that uses a model, offline."""

import shlex
from collections import Counter
from collections.abc import Sequence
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
    Bundle,
    FullPrecision,
    Mpp,
)

if TYPE_CHECKING:
    from fedpath.records import Record
    from fedpath_client.prediction.breasts import Summary
    from fedpath_client.prediction.patients import PatientStage
    from fedpath_client.prediction.row import Prediction

_ROWS_PRINTED = 20


def predict(
    model: Bundle,
    inputs: Annotated[list[Path], typer.Argument(help="Images, folders or manifests.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    triage: Annotated[
        Path | None, typer.Option(help="The folder that `client triage` wrote, to sort slides by.")
    ] = None,
    mpp: Mpp = None,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Call each slide, patch or mammogram, with its heatmap; then each patient or exam."""
    from fedpath.bundle import read_bundle
    from fedpath_client.prediction.inputs import cases_of
    from fedpath_client.prediction.results import TABLE_FILE, ResultFolder
    from fedpath_client.triage.sorting import adopt_triage, read_triage

    card, loaded = read_bundle(model)
    cases = cases_of(inputs, mpp)
    given = read_triage(triage, card) if triage else None
    results = ResultFolder(out, card)
    sorter = adopt_triage(results, given)
    if not card.has_passed:
        log.warning("This model has not passed the gate at held-out hospitals.")
    if not card.seen and card.spec.recipe.modality == "slide":
        log.warning("This bundle does not say what stains the model has met, so none is flagged.")

    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath_client.prediction.predicting import predict as predict_cases

    scorer = Scorer.load(loaded, Hardware.choose(mixed_precision=not full_precision))
    predictions = predict_cases(cases, scorer, results, sorter)
    patients = {prediction.patient for prediction in predictions}
    stages = [stage for stage in results.stages() if stage.patient in patients]
    shown = {(prediction.patient, prediction.exam) for prediction in predictions}
    breasts, exams = (
        [s for s in own if (s.patient, s.exam) in shown] for own in results.summaries()
    )
    if as_json:
        tables: dict[str, Sequence[Record]] = {
            "predictions": predictions,
            "patients": stages,
            "breasts": breasts,
            "exams": exams,
        }
        print_json({name: [dict(row) for row in rows] for name, rows in tables.items()})
    else:
        _print(predictions, stages)
        _print_exams(breasts, exams)
        print(f"Results: {out / TABLE_FILE}")
        if any(prediction.files for prediction in predictions):
            print(f"To look at them: client review {shlex.quote(str(out))}")
    if any(prediction.status != "ok" for prediction in predictions):
        raise typer.Exit(EXIT_SET_ASIDE)


def _print(predictions: "Sequence[Prediction]", stages: "Sequence[PatientStage]") -> None:
    def notes(row: "Prediction") -> list[str]:
        partial = "only partly analysed" if row.status == "partial" else None
        return list(filter(None, [row.triage, partial, row.outside_scope and "outside the scope"]))

    if len(predictions) <= _ROWS_PRINTED:
        rows = [
            (
                p.path.removeprefix(f"{Path.cwd()}/"),
                p.call or p.status,
                "" if p.score is None else f"{p.score:.3f}",
                f"{p.largest_mm:.2f}" if p.largest_mm else "",
                ", ".join(notes(p)),
            )
            for p in predictions
        ]
        has_sizes = any(p.largest_mm for p in predictions)
        print_table(("case", "call", "score", "largest, mm" * has_sizes, ""), rows)
    tallies: dict[str, Counter[str]] = {
        "Calls": Counter(p.call or "not called" for p in predictions),
        "Of these": Counter(note for p in predictions for note in notes(p)),
        "Patients": Counter(map(str, stages)),
    }
    for title, counts in tallies.items():
        _print_tally(title, counts)


def _print_tally(title: str, counts: Counter[str]) -> None:
    if counts:
        print(f"{title}: {', '.join(f'{n} {word}' for word, n in sorted(counts.items()))}.")


def _print_exams(breasts: "Sequence[Summary]", exams: "Sequence[Summary]") -> None:
    if 0 < len(breasts) <= _ROWS_PRINTED:
        rows = [
            (
                b.patient or "",
                (b.exam or "").removeprefix(f"{Path.cwd()}/")[-40:],
                b.laterality or "?",
                b.call or "not called",
                "" if b.score is None else f"{b.score:.3f}",
                b.odd_views or "",
            )
            for b in breasts
        ]
        print_table(("patient", "exam", "breast", "call", "score", ""), rows)
    _print_tally("Exams", Counter(exam.call or "not called" for exam in exams))
    if odd := [exam.odd_views for exam in exams if exam.odd_views]:
        print(f"Exams without just the four standard views: {len(odd)}. The first has {odd[0]}.")

"""The command that uses a model, offline."""

from collections import Counter
from pathlib import Path
from typing import Annotated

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
    results = ResultFolder(out, card)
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

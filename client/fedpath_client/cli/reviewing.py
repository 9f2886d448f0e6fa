"""The pathologist's commands."""

import math
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import EXIT_SET_ASIDE, JsonFlag, log, login_name, print_json
from fedpath_client.cli.options import HERE, Bundle, FullPrecision, Manifest, SiteDir


class MethodChoice(StrEnum):
    RRCART = "rrcart"
    THRESHOLD = "threshold"


def _share(text: str) -> float:
    from fedpath_client.cohort.table import parse_number

    part, _, whole = text.strip().replace("%", "/100").partition("/")
    share = parse_number(part) / (parse_number(whole or "1") or math.nan)
    if not 0 <= share < 1:
        raise typer.BadParameter(f"{text!r} is no share under 1. Write 0.027, 2.7% or 25/930.")
    return share


def _share_option(meaning: str) -> object:
    return typer.Option(parser=_share, metavar="SHARE", help=meaning)


def triage(
    model: Bundle,
    manifest: Manifest,
    out: Annotated[Path, typer.Option(help="The folder for the triage and its slides' heatmaps.")],
    judge: Annotated[
        Path | None, typer.Option(help="A manifest to judge on; by default half of the first.")
    ] = None,
    max_error: Annotated[
        float | None, _share_option("The most errors among cleared slides; by default 2%.")
    ] = None,
    negative_rate: Annotated[
        float | None, _share_option("How often your pathologists err on a negative slide,")
    ] = None,
    micro_rate: Annotated[float | None, _share_option("on a micrometastasis,")] = None,
    macro_rate: Annotated[float | None, _share_option("and on a macrometastasis.")] = None,
    method: Annotated[MethodChoice | None, typer.Option(help="By default the better.")] = None,
    folder: SiteDir = HERE,
    full_precision: FullPrecision = False,
    as_json: JsonFlag = False,
) -> None:
    """Learn from labelled slides which of a model's calls are ready to report, and judge that."""
    from fedpath.bundle import read_bundle
    from fedpath.inference.hardware import Hardware
    from fedpath.inference.scorer import Scorer
    from fedpath_client.cohort.case import SetAside
    from fedpath_client.prediction.predicting import predict
    from fedpath_client.prediction.results import ResultFolder
    from fedpath_client.site import Site
    from fedpath_client.triage.cases import fit_and_judge, labelled_slides
    from fedpath_client.triage.figures import Rates
    from fedpath_client.triage.fitting import MAX_ERROR, fit_triage
    from fedpath_client.triage.printing import print_triage
    from fedpath_client.triage.sorting import adopt_triage

    rates: Rates | None = None
    if negative_rate is not None and micro_rate is not None and macro_rate is not None:
        rates = {"negative": negative_rate, "micro": micro_rate, "macro": macro_rate}
    elif (negative_rate, micro_rate, macro_rate) != (None, None, None):
        raise typer.BadParameter("Give --negative-rate, --micro-rate and --macro-rate, or none.")
    card, loaded = read_bundle(model)
    if card.spec.recipe.modality == "mammography":
        raise typer.BadParameter(f"{model} reads mammograms, and triage is for slides.")
    halves = fit_and_judge(manifest, judge, Site.find(folder))
    results, set_aside = ResultFolder(out, card), SetAside()
    scorer = Scorer.load(loaded, Hardware.choose(mixed_precision=not full_precision))
    predict([case for half in halves for case in half], scorer, results)
    fit, judged = (labelled_slides(half, results, set_aside) for half in halves)
    log.info("Fitting on %d slides, and judging on %d.", len(fit.patients), len(judged.patients))
    limit = MAX_ERROR if max_error is None else max_error
    fitted = fit_triage(card, fit, judged, limit, rates, method.value if method else None)
    adopt_triage(results, fitted)
    if as_json:
        problems = [{"path": str(path), "problem": why} for path, why in set_aside.items()]
        figures = fitted.model_dump(mode="json", exclude={"format", "forest", "rules"})
        print_json(figures | {"set_aside": problems})
    else:
        print_triage(fitted)
        if set_aside:
            print(
                f"Slides set aside: {len(set_aside)}. The first: {next(iter(set_aside.values()))}"
            )
        if fitted.judged and not rates:
            print("For the Poisson test, add --negative-rate, --micro-rate and --macro-rate.")
        print(f"To sort new slides, add to `client predict`: --triage {shlex.quote(str(out))}")
    if set_aside:
        raise typer.Exit(EXIT_SET_ASIDE)


def review(
    results: Annotated[
        Path | None,
        typer.Argument(help="A folder that `predict` wrote. Without one, only mined regions."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="Another model's folder, to list the calls that changed.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(help="By default your login name.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    export: Annotated[
        Path | None, typer.Option(help="Write every mark to a new CSV file, and open nothing.")
    ] = None,
    folder: SiteDir = HERE,
) -> None:
    """Look at slides and mark detections, in a page that only this machine can open."""
    from fedpath_client.review.desk import Desk
    from fedpath_client.site import Site

    desk = Desk(results, against, Site.find(folder))
    if export:
        print(f"Wrote {desk.export(export)} marks to {export}")
        if not desk.site:
            print("For the marks made with a site's folder, name it with --dir.")
        return
    from fedpath_client.review.serving import serve

    serve(desk, reviewer or login_name(), port, browser)

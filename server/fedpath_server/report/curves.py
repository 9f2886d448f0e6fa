"""ROC and FROC curves at the held-out sites, and a run's learning curves."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedpath.metrics.figures import FROC_GRID, ROC_GRID, TITLES
from fedpath.verdict import SiteEvidence
from fedpath_server.report.drawing import RIVAL, WIDTH_INCHES, as_svg, shortened, site_styles
from fedpath_server.rounds.ledger import Run

_KEYS_IN_A_ROW = 5
_MAX_MARKED_ROUNDS = 30


@as_svg
def draw_roc_and_froc(sites: Mapping[str, SiteEvidence]) -> Figure:
    styles, figure = site_styles(sites), Figure(figsize=(WIDTH_INCHES, 4.2))
    localised = [site.candidate for site in sites.values() if site.candidate.froc_curve]
    roc, second = figure.subplots(1, 2)
    for name, site in sites.items():
        marker, colour = styles[name]
        for figures, line in ((site.candidate, "-"), (site.incumbent, ":")):
            if figures.roc_curve:
                for axes in [roc] if localised else [roc, second]:
                    axes.plot(ROC_GRID, figures.roc_curve, line, color=colour)
            if figures.froc_curve:
                second.plot(FROC_GRID, figures.froc_curve, line, color=colour)
        if (found := site.candidate.sensitivity) and (cleared := site.candidate.specificity):
            for axes in [roc] if localised else [roc, second]:
                axes.plot(1 - cleared.value, found.value, marker, color=colour)

    for axes in (roc, second):
        axes.set(xlabel="Share of negative cases called positive", ylabel="Sensitivity")
        axes.set_ylim(-0.02, 1.02)
        axes.grid()
    roc.set(title="ROC", xlim=(-0.01, 1))
    if localised:
        second.set_xscale("log", base=2)
        second.set_xticks(FROC_GRID, [f"{rate:g}" for rate in FROC_GRID])
        second.set_title(f"FROC, by the {localised[0].froc_convention} convention")
        second.set(xlabel="False detections per slide", ylabel="Share of lesions found")
    else:
        second.set(title="ROC, its upper left", xlim=(-0.003, 0.3), ylim=(0.5, 1.01))
    _add_keys(figure, styles, {"the incumbent": Line2D([], [], color=RIVAL, linestyle=":")})
    return figure


@as_svg
def draw_learning(run: Run) -> Figure:
    """A gap in a line is a round that the site missed."""
    rounds = run.finished_rounds
    styles = site_styles(sorted({site for entry in rounds for site in entry.sites}))
    validated = [entry for entry in rounds if run.plan.validates(entry.number)]
    metrics = run.plan.recipe.metrics
    figure = Figure(figsize=(WIDTH_INCHES, 3.2 + 0.22 * (len(styles) // _KEYS_IN_A_ROW)))
    panels = figure.subplots(1, 1 + len(metrics), sharex=True)
    for site, (marker, colour) in styles.items():
        series = [{e.number: u.loss if (u := e.updates.get(site)) else None for e in rounds}]
        series += [{e.number: e.scores.get((site, name)) for e in validated} for name in metrics]
        for axes, points in zip(panels, series, strict=True):
            values = [math.nan if value is None else value for value in points.values()]
            size = 4 if len(points) <= _MAX_MARKED_ROUNDS else 1.5
            axes.plot(list(points), values, color=colour, marker=marker, markersize=size)
    titles = ["Training loss", *(f"Validation {TITLES[name]}" for name in metrics)]
    for axes, title in zip(panels, titles, strict=True):
        axes.axvline(run.best_round.number, color=RIVAL, linestyle="--", linewidth=1)
        axes.set(title=title, xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid()
    _add_keys(figure, styles, {"the round taken": Line2D([], [], color=RIVAL, linestyle="--")})
    return figure


def _add_keys(
    figure: Figure, styles: Mapping[str, tuple[str, str]], others: Mapping[str, Line2D]
) -> None:
    lines = [Line2D([], [], marker=marker, color=colour) for marker, colour in styles.values()]
    labels = [*(shortened(site, 18) for site in styles), *others]
    figure.legend(
        [*lines, *others.values()], labels, loc="outside lower center", ncols=_KEYS_IN_A_ROW
    )

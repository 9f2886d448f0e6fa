"""The forest plot: the candidate beside the incumbent, by site and subgroup."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpath.plan.recipe import MetricName
from fedpath.verdict import Contrast, Verdict
from fedpath_server.report.drawing import CANDIDATE, LIMIT, RIVAL, WIDTH_INCHES, as_svg, shortened


@as_svg
def draw_forest(verdict: Verdict, name: MetricName) -> Figure:
    rules = verdict.rules
    rows = dict(enumerate(found for found in verdict.contrasts if found.metric == name))
    figure = Figure(figsize=(WIDTH_INCHES, 1.35 + 0.38 * len(rows)))
    own, leads = figure.subplots(1, 2, sharey=True)
    _draw_estimates(own, rows)
    for row, found in rows.items():
        low, high = found.bounds(rules.confidence)
        leads.plot([low, high], [row, row], color=CANDIDATE)
        leads.plot(found.lead, row, "D" if found.kind == "pooled" else "o", color=CANDIDATE)
    own.axvline(rules.floor(name), color=LIMIT, linestyle="--", linewidth=1)
    leads.axvline(-rules.margin(name), color=LIMIT, linestyle="--", linewidth=1)
    leads.axvline(0, color="black", linewidth=0.8)

    labels = [
        f"{shortened(found.group)}  ({found.positive_patients} + {found.negative_patients})"
        for found in rows.values()
    ]
    own.set_yticks(list(rows), labels)
    own.get_yticklabels()[0].set_fontweight("bold")
    own.set_ylim(len(rows) - 0.4, -0.6)
    own.set_title(f"{name.upper()}, with 95% intervals")
    leads.set_title(f"The candidate's lead, with {2 * rules.confidence - 1:.0%} intervals")
    for axes in (own, leads):
        axes.grid(axis="x")
        axes.tick_params(left=False)
    keys = {
        "candidate": Line2D([], [], color=CANDIDATE, marker="o"),
        "incumbent": Line2D([], [], color=RIVAL, marker="o", markerfacecolor="white"),
        "floor, and margin": Line2D([], [], color=LIMIT, linestyle="--", linewidth=1),
    }
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=3)
    return figure


def _draw_estimates(axes: Axes, rows: Mapping[int, Contrast]) -> None:
    for row, found in rows.items():
        models = (found.candidate, CANDIDATE, CANDIDATE, -0.14), (found.rival, RIVAL, "white", 0.14)
        for estimate, colour, fill, shift in models:
            axes.plot([estimate.low, estimate.high], [row + shift] * 2, color=colour)
            axes.plot(estimate.value, row + shift, "o", color=colour, markerfacecolor=fill, ms=5)

"""A ranking as a dot plot."""

import io

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpath_server.comparison.ranking import Ranking

_COLOURS = {"federated": "#0072b2", "pooled": "#009e73", "local": "#777777"}


def draw_ranking(ranking: Ranking) -> bytes:
    """A PNG with a dot for each run and a bar at each arm's mean."""
    figure = Figure(figsize=(7.5, 1.6 + 0.36 * len(ranking.arms)), layout="constrained")
    axes = figure.subplots()
    for row, arm in enumerate(ranking.arms):
        scores = [run.score for run in arm.runs if run.score is not None]
        axes.scatter(
            scores, [row] * len(scores), color=_COLOURS[arm.kind], alpha=0.55, linewidths=0
        )
        if arm.score is not None:
            axes.vlines(arm.score, row - 0.3, row + 0.3, color=_COLOURS[arm.kind], linewidth=2)
    axes.set_yticks(range(len(ranking.arms)), [arm.name for arm in ranking.arms], parse_math=False)
    axes.set_ylim(len(ranking.arms) - 0.4, -0.6)
    metrics = " and ".join(name.upper() for name in ranking.arms[0].metrics)
    axes.set_xlabel(f"Mean {metrics} on the training sites' validation")
    axes.set_title("Each dot is a run, and each bar their mean", fontsize=10, loc="left")
    kinds = [kind for kind in _COLOURS if any(arm.kind == kind for arm in ranking.arms)]
    keys = [Line2D([], [], color=_COLOURS[kind], marker="o", linestyle="") for kind in kinds]
    figure.legend(keys, kinds, loc="outside lower center", ncols=3, frameon=False)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()

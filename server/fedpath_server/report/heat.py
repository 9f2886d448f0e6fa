"""A generalisation matrix as a grid of colours."""

import math
import textwrap

from matplotlib.figure import Figure

from fedpath_server.matrix.table import Matrix
from fedpath_server.report.drawing import WIDTH_INCHES, as_svg, shortened

_CHANCE = {"auc": 0.5, "froc": 0.0}


@as_svg
def draw_matrix(matrix: Matrix) -> Figure:
    tables = {name: list(matrix.rows(name)) for name in matrix.metrics}
    groups = [shortened(group, 28) for group, _ in tables[matrix.metrics[0]]]
    titles = [textwrap.fill(shortened(model.title), 16) for model in matrix.models]
    width = min(2 * WIDTH_INCHES, 2.4 + max(2, 1.3 * len(titles)) * len(tables))
    figure = Figure(figsize=(width, 1.2 + 0.34 * len(groups)))
    panels = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for axes, (name, rows) in zip(panels, tables.items(), strict=True):
        values = [[e.estimate.value if e.estimate else math.nan for e in row] for _, row in rows]
        axes.pcolormesh(values, cmap="Blues", vmin=_CHANCE[name], vmax=1, edgecolors="white")
        for row, (_, entries) in enumerate(rows):
            for column, entry in enumerate(entries):
                value = values[row][column]
                text = f"{value:.3f}{' *' * entry.trained_here}" if entry.estimate else "-"
                colour = "white" if value > 1 - 0.42 * (1 - _CHANCE[name]) else "black"
                axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
        axes.set_xticks([column + 0.5 for column in range(len(titles))], titles)
        axes.set_yticks([row + 0.5 for row in range(len(groups))], groups)
        axes.set(title=matrix.title(name), ylim=(len(groups), 0))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure

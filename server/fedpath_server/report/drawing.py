"""What the plots share: their look, and becoming SVG."""

import io
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import cycle, product
from typing import ParamSpec

from matplotlib import rc_context
from matplotlib.figure import Figure

CANDIDATE, RIVAL, LIMIT = "#0072b2", "#8a8a8a", "#b3261e"
WIDTH_INCHES = 9.6

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "os^"

P = ParamSpec("P")


def site_styles(sites: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A marker and a colour for each, the colours being safe for colour-blind readers."""
    return dict(zip(sites, cycle(product(_MARKERS, _COLOURS)), strict=False))


def as_svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> str:
        look = rc_context(
            {
                "svg.fonttype": "none",  # the browser sets the text, in any script
                "svg.hashsalt": "fedpath",
                "text.parse_math": False,
                "font.size": 9.5,
                "axes.titlesize": 10.5,
                "axes.titlelocation": "left",
                "axes.spines.top": False,
                "axes.spines.right": False,
                "grid.alpha": 0.25,
                "legend.frameon": False,
                "figure.constrained_layout.use": True,
            }
        )
        svg = io.StringIO()
        with look, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
        return svg.getvalue()

    return drawn


def shortened(label: str, length: int = 36) -> str:
    """Tables have the whole name; a long one would squeeze the plot out of its figure."""
    printable = "".join(letter if letter.isprintable() else " " for letter in label)
    return printable if len(label) <= length else f"{printable[: length - 1]}…"

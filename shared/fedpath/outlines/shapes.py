"""What every format's parser yields, and the limits that they share."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Points
from fedpath.codes import Code
from fedpath.errors import OutlineError

MAX_VERTICES = 1_000_000
MAX_XML_DEPTH = 32
MAX_TOUCHING_EDGES = 100_000
"""Pairs of an outline's edges, other than neighbours, whose boxes overlap."""
_MAX_COORDINATE_PX = 10_000_000
_EDGES_AT_ONCE = 64

NamedArea = tuple[str, BaseGeometry]


@dataclass(frozen=True)
class Shape:
    name: str
    group: str
    rings: Sequence[Points]
    """The outline, then its holes. None at all for a dot or a ruler."""
    negative: bool = False
    """Cuts a hole in the other shapes of its group."""

    @property
    def is_area(self) -> bool:
        return bool(self.rings) and len(self.rings[0]) >= 3

    def area(self) -> BaseGeometry:
        outline, *holes = (_filled(ring, self.name) for ring in self.rings if len(ring) >= 3)
        return outline.difference(shapely.union_all(holes)) if holes else outline


def _filled(ring: Points, name: str) -> BaseGeometry:
    polygon = shapely.Polygon(ring)
    if polygon.is_valid:
        return polygon
    _refuse_scribble(ring, name)
    # The default repair would punch a hole where an outline loops over itself.
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _refuse_scribble(ring: Points, name: str) -> None:
    """Repair costs as much as the crossings, which can be the square of the vertices."""
    if len(ring) ** 2 <= MAX_TOUCHING_EDGES:
        return
    edges = np.asarray(shapely.linestrings(np.stack([ring[:-1], ring[1:]], axis=1)))
    tree, touching = shapely.STRtree(edges), 0
    for start in range(0, len(edges), _EDGES_AT_ONCE):
        these, others = tree.query(edges[start : start + _EDGES_AT_ONCE])
        touching += int((others > these + start + 1).sum())
        if touching > MAX_TOUCHING_EDGES:
            raise OutlineError(
                f"outline {name!r} runs over itself too often to repair. Draw it again.",
                Code.OVER_LIMIT,
            )


def number(text: object, name: str) -> float:
    """A coordinate, which software in some languages writes with a decimal comma."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) <= _MAX_COORDINATE_PX:
        raise OutlineError(f"outline {name!r} has {text!r:.40} as a position. Draw it again.")
    return value


def ring_of(vertices: Iterable[Element], name: str) -> Points:
    pairs = [(number(vertex.get("X"), name), number(vertex.get("Y"), name)) for vertex in vertices]
    return np.array(pairs).reshape(-1, 2)


def parse_xml(data: bytes) -> Element:
    depth, elements = 0, []
    try:
        for event, element in iterparse(io.BytesIO(data), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_XML_DEPTH:
                raise OutlineError(
                    f"it nests over {MAX_XML_DEPTH} deep. Export it again.", Code.OVER_LIMIT
                )
            if not depth:
                elements.append(element)
    except DefusedXmlException:
        raise OutlineError("it declares XML entities. Export it again.", Code.OVER_LIMIT) from None
    except (ParseError, LookupError, ValueError) as cause:
        raise OutlineError(f"it is not valid XML ({cause}). Export it again.") from None
    root: Element = elements[0]
    return root

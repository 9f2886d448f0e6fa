"""Aperio ImageScope's XML. A layer is a group."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from fedpath.outlines.shapes import Shape, ring_of

ROOT = "Annotations"
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"


def parse(root: Element) -> Iterator[Shape]:
    for layer in root.iter("Annotation"):
        for region in layer.iter("Region"):
            name, kind = f"region {region.get('Id', '')}", region.get("Type", _FREEHAND)
            ring = ring_of(region.iter("Vertex"), name)
            if kind == _ELLIPSE and len(ring) == 2:  # two corners of its box
                angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
                circle = np.column_stack([np.cos(angles), np.sin(angles)])
                ring = ring.mean(axis=0) + circle * (ring[1] - ring[0]) / 2
            yield Shape(
                name,
                layer.get("Name") or f"Layer {layer.get('Id', '')}",
                [ring] if kind in (_FREEHAND, _RECTANGLE, _ELLIPSE) else [],
                negative=region.get("NegativeROA") == "1",
            )

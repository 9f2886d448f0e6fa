"""QuPath's GeoJSON, whose coordinates start at the slide's bounds."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping

from fedpath.errors import OutlineError
from fedpath.outlines.shapes import NamedArea, Shape, number


def parse(data: bytes) -> list[Shape]:
    """A feature's group is its classification, else its name."""
    try:
        document = json.loads(data)
        if isinstance(document, dict):
            document = document.get("features", [document])
        return [shape for index, entry in enumerate(document) for shape in _shapes(index, entry)]
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as cause:
        raise OutlineError(
            f"it is neither XML nor a list of GeoJSON features ({cause!s:.200}). Export it again."
        ) from None


def _shapes(index: int, feature: Any) -> Iterator[Shape]:
    properties = feature.get("properties") or {}
    name = str(properties.get("name") or f"feature {index + 1}")
    kind = properties.get("classification") or {}
    if isinstance(kind, dict):  # a derived class is a list of names
        kind = kind.get("name") or ": ".join(kind.get("names", ()))
    group = str(kind or properties.get("name") or "Unclassified")
    for geometry in feature["geometry"].get("geometries") or [feature["geometry"]]:
        match geometry["type"]:
            case "Polygon":
                parts = [geometry["coordinates"]]
            case "MultiPolygon":
                parts = geometry["coordinates"]
            case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
                parts = [[]]
            case other:
                raise ValueError(f"geometry {other}")
        for rings in parts:
            points = [[(number(x, name), number(y, name)) for x, y, *_ in ring] for ring in rings]
            yield Shape(name, group, [np.array(ring).reshape(-1, 2) for ring in points])


def qupath_geojson(areas: Sequence[NamedArea], bounds_origin: tuple[float, float]) -> bytes:
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.transform(area, lambda xy: xy - bounds_origin)),
            "properties": {
                "objectType": "annotation",
                "name": name,
                "classification": {"name": "Tumor", "color": [200, 0, 0]},
            },
        }
        for name, area in areas
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()

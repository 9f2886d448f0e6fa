"""Outlines in and out: ASAP XML both ways, and QuPath GeoJSON out."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import shapely
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry

from fedpath.errors import OutlineError
from fedpath.files import read_bytes
from fedpath.imaging.geometry import polygons
from fedpath.terminal import log

MAX_FILE_MB = 100
TUMOUR_GROUPS = ("_0", "_1", "tumor", "tumour", "metastases", "metastasis")
EXCLUSION_GROUPS = ("_2", "exclusion", "normal", "negative")
_AREA_TYPES = ("polygon", "spline", "rectangle")
_MAX_COORDINATE_PX = 10_000_000

NamedArea = tuple[str, BaseGeometry]


def read_asap(path: Path) -> BaseGeometry:
    """The tumour: every tumour outline, less every exclusion."""
    tumour, excluded = [], []
    for shape in _parse(path).iter("Annotation"):
        where = f"{path}: outline {shape.get('Name', '')!r}"
        kind = shape.get("Type", "Polygon")
        vertices = _vertices(shape, where)
        if kind.lower() not in _AREA_TYPES or len(vertices) < 3:
            log.warning("%s is a %s of %d points, not an area; skipped", where, kind, len(vertices))
            continue
        # The default repair would punch a hole where an outline loops over itself.
        area = shapely.make_valid(
            shapely.Polygon(vertices), method="structure", keep_collapsed=False
        )
        group = shape.get("PartOfGroup", "None")
        if group.strip().lower() in TUMOUR_GROUPS:
            tumour.append(area)
        elif group.strip().lower() in EXCLUSION_GROUPS:
            excluded.append(area)
        else:
            raise OutlineError(
                f"{where} is in group {group!r}, whose meaning is unknown. "
                "In ASAP, put it in a group named Tumor or Exclusion."
            )
    return shapely.union_all(tumour).difference(shapely.union_all(excluded))


def _parse(path: Path) -> Element:
    try:
        root = fromstring(read_bytes(path, OutlineError, MAX_FILE_MB))
    except (ParseError, DefusedXmlException, LookupError, ValueError) as cause:
        raise OutlineError(f"{path} is not plain XML ({cause}). Save it again from ASAP.") from None
    if root.tag != "ASAP_Annotations":
        raise OutlineError(f"{path} holds <{root.tag}>, not ASAP outlines. Export it as ASAP XML.")
    return root


def _vertices(shape: Element, where: str) -> list[tuple[float, float]]:
    def number(point: Element, key: str, default: str = "") -> float:
        text = point.get(key, default)
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) <= _MAX_COORDINATE_PX:
            raise OutlineError(f"{where} has {key}={text!r}, not a position. Draw it again.")
        return value

    points = sorted(shape.iterfind("Coordinates/Coordinate"), key=lambda p: number(p, "Order", "0"))
    return [(number(point, "X"), number(point, "Y")) for point in points]


def asap_xml(areas: Sequence[NamedArea]) -> bytes:
    """Areas go to the group Tumor, and their holes to Exclusion."""
    root = Element("ASAP_Annotations")
    shapes, groups = SubElement(root, "Annotations"), SubElement(root, "AnnotationGroups")
    colours = {"Tumor": "#E6194B", "Exclusion": "#4363D8"}
    for name, area in areas:
        for polygon in polygons(area):
            rings = [("Tumor", polygon.exterior), *(("Exclusion", r) for r in polygon.interiors)]
            for group, ring in rings:
                shape = SubElement(shapes, "Annotation", Name=name, Type="Polygon")
                shape.attrib.update(PartOfGroup=group, Color=colours[group])
                points = SubElement(shape, "Coordinates")
                for order, (x, y) in enumerate(ring.coords[:-1]):
                    SubElement(points, "Coordinate", Order=str(order), X=f"{x:.2f}", Y=f"{y:.2f}")
    for group, colour in colours.items():
        entry = SubElement(groups, "Group", Name=group, PartOfGroup="None", Color=colour)
        SubElement(entry, "Attributes")
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def qupath_geojson(areas: Sequence[NamedArea], bounds_origin: tuple[float, float]) -> bytes:
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.transform(area, lambda xy: (xy - bounds_origin).round(2))),
            "properties": {
                "objectType": "annotation",
                "name": name,
                "classification": {"name": "Tumor", "color": [200, 0, 0]},
            },
        }
        for name, area in areas
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()

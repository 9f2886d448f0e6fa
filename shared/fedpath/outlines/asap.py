"""ASAP's XML."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.imaging.geometry import polygons
from fedpath.outlines.shapes import NamedArea, Shape, number, ring_of

ROOT = "ASAP_Annotations"
_AREA_TYPES = ("polygon", "spline", "rectangle")
_COLOURS = {"Tumor": "#E6194B", "Exclusion": "#4363D8"}


def parse(root: Element) -> Iterator[Shape]:
    for element in root.iter("Annotation"):
        name = element.get("Name", "")
        vertices = element.findall("Coordinates/Coordinate")
        vertices.sort(key=lambda vertex: number(vertex.get("Order", 0), name))
        is_area = element.get("Type", "Polygon").lower() in _AREA_TYPES
        rings = [ring_of(vertices, name)] if is_area else []
        yield Shape(name, element.get("PartOfGroup", "None"), rings)


def asap_xml(areas: Sequence[NamedArea]) -> bytes:
    """Areas go to the group Tumor, and their holes to Exclusion."""
    root = Element(ROOT)
    shapes, groups = SubElement(root, "Annotations"), SubElement(root, "AnnotationGroups")
    parts = [(name, polygon) for name, area in areas for polygon in polygons(area)]
    tree = shapely.STRtree([polygon for _, polygon in parts])
    for name, polygon in parts:
        _add(shapes, name, "Tumor", polygon)
        for hole in map(shapely.Polygon, polygon.interiors):
            # Exclusions are subtracted from everything, so they must go round any island.
            islands = shapely.union_all(tree.geometries[tree.query(hole, "intersects")])
            for piece in _without_holes(hole.difference(islands)):
                _add(shapes, name, "Exclusion", piece)
    for group, colour in _COLOURS.items():
        entry = SubElement(groups, "Group", Name=group, PartOfGroup="None", Color=colour)
        SubElement(entry, "Attributes")
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _add(shapes: Element, name: str, group: str, polygon: shapely.Polygon) -> None:
    shape = SubElement(shapes, "Annotation", Name=name, Type="Polygon", PartOfGroup=group)
    shape.set("Color", _COLOURS[group])
    points = SubElement(shape, "Coordinates")
    for order, (x, y) in enumerate(polygon.exterior.coords[:-1]):
        SubElement(points, "Coordinate", Order=str(order), X=repr(x), Y=repr(y))


def _without_holes(area: BaseGeometry) -> Iterator[shapely.Polygon]:
    for polygon in polygons(area):
        pieces = shapely.constrained_delaunay_triangles(polygon) if polygon.interiors else polygon
        yield from polygons(pieces)

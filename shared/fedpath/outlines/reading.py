"""Reading a file of outlines, whatever its format, and finding the tumour in it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.codes import Code
from fedpath.errors import OutlineError
from fedpath.files import read_bytes
from fedpath.outlines import asap, imagescope, qupath
from fedpath.outlines.groups import GROUPS_FILE, Groups
from fedpath.outlines.shapes import MAX_VERTICES, Shape, parse_xml

MAX_FILE_MB = 100
SUFFIXES = (".xml", ".geojson", ".json")


@dataclass(frozen=True)
class Outlines:
    path: Path
    format: str
    areas: dict[str, BaseGeometry]
    """By group, in the file's own coordinates."""
    skipped: list[Shape]
    """Dots, rulers and outlines without an area."""

    def tumour(self, groups: Groups, bounds_origin: tuple[float, float] = (0, 0)) -> BaseGeometry:
        """Every tumour outline less every exclusion, in level-0 pixels."""
        if unknown := [name for name in self.areas if groups.meaning(name) is None]:
            raise OutlineError(
                f"{self.path} has groups whose meaning is unknown: "
                f"{', '.join(map(repr, unknown[:20]))}. List each under tumour, exclusion or "
                f'ignore in a {GROUPS_FILE} beside the manifest, as in: tumour = ["Carcinoma"]',
                Code.UNKNOWN_GROUP,
            )
        tumour, excluded = (
            shapely.union_all([a for name, a in self.areas.items() if groups.meaning(name) == kind])
            for kind in ("tumour", "exclusion")
        )
        origin = bounds_origin if self.format == "qupath" else (0, 0)
        return shapely.transform(tumour.difference(excluded), lambda xy: xy + origin)

    def warnings(self, groups: Groups) -> list[str]:
        return [
            f"{self.path}: {shape.name!r} in {shape.group!r} is a point or a line, and is "
            "skipped. If it marks tumour, outline that."
            for shape in self.skipped
            if groups.meaning(shape.group) != "ignore"
        ]


def read_outlines(path: Path) -> Outlines:
    if not path.exists():
        raise OutlineError(f"{path} does not exist. Check the path.", Code.FILE_MISSING)
    data = read_bytes(path, OutlineError, MAX_FILE_MB)
    try:
        return _assemble(path, *_parse(data))
    except OutlineError as error:
        raise OutlineError(f"{path}: {error}", error.code) from None


def _parse(data: bytes) -> tuple[str, list[Shape]]:
    # Each vertex opens with one of these, so the count needs no parsing.
    if data.count(b"<") + data.count(b"[") > MAX_VERTICES:
        raise OutlineError(
            f"it has over {MAX_VERTICES:,} vertices and elements. Simplify the outlines.",
            Code.OVER_LIMIT,
        )
    if b"<" not in data.split(b"{", 1)[0][:4096]:
        return "qupath", qupath.parse(data)
    root = parse_xml(data)
    if root.tag == asap.ROOT:
        return "asap", list(asap.parse(root))
    # Several programs name their root as ImageScope does; theirs must not pass for empty.
    layers = root.findall("Annotation")
    if root.tag == imagescope.ROOT and all(layer.find("Regions") is not None for layer in layers):
        return "imagescope", list(imagescope.parse(root))
    raise OutlineError(f"it holds <{root.tag}>. Export it from ASAP, ImageScope or QuPath.")


def _assemble(path: Path, kind: str, shapes: list[Shape]) -> Outlines:
    drawn: dict[str, tuple[list[BaseGeometry], list[BaseGeometry]]] = defaultdict(lambda: ([], []))
    skipped = []
    for shape in shapes:
        if shape.is_area and not (area := shape.area()).is_empty:
            drawn[shape.group][shape.negative].append(area)
        else:
            skipped.append(shape)
    areas = {
        group: shapely.union_all(positive).difference(shapely.union_all(negative))
        for group, (positive, negative) in drawn.items()
    }
    return Outlines(path, kind, areas, skipped)

"""Between outlines, masks and points."""

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Mask, Points


def polygons(area: BaseGeometry) -> list[shapely.Polygon]:
    parts = shapely.get_parts(area)
    return [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]


def rasterise(
    area: BaseGeometry, scale: float, shape: tuple[int, ...], origin: tuple[int, int] = (0, 0)
) -> Mask:
    """Marks the cells, `scale` level-0 pixels wide, that the area covers or its edge crosses.

    So a lesion smaller than a cell is still there. `origin` is the first cell's column and row.
    """
    mask = np.zeros(shape, np.uint8)
    for polygon in polygons(area):
        rings = [
            (np.asarray(ring.coords) // scale - origin).astype(np.int32)
            for ring in (polygon.exterior, *polygon.interiors)
        ]
        cv2.fillPoly(mask, rings, 1)
    return mask.view(bool)


def outline_of_cells(cells: Mask, scale: float, origin: tuple[int, int]) -> BaseGeometry:
    """The exact outline of a mask's cells, as the union of its horizontal runs."""
    rows, edges = np.nonzero(np.diff(np.pad(cells, ((0, 0), (1, 1))), axis=1))
    top, left, right = rows[::2] + origin[1], edges[::2] + origin[0], edges[1::2] + origin[0]
    runs = shapely.box(left, top, right, top + 1)
    return shapely.transform(shapely.union_all(runs).simplify(0), lambda xy: xy * scale)


def longest_span(outline: BaseGeometry) -> float:
    """The maximum Feret diameter, which is what a pathologist measures."""
    corners = shapely.get_coordinates(outline.convex_hull)
    return float(np.linalg.norm(corners[:, None] - corners, axis=2).max())


def points_within(area: BaseGeometry, count: int, rng: np.random.Generator) -> Points:
    """Uniformly distributed, however thin or small the area."""
    parts = np.array(polygons(area), dtype=object)
    sizes = shapely.area(parts)
    wanted = rng.multinomial(count, sizes / sizes.sum())
    found = [_points_in_polygon(p, n, rng) for p, n in zip(parts, wanted, strict=True) if n]
    return np.concatenate([np.empty((0, 2)), *found])


def _points_in_polygon(polygon: shapely.Polygon, count: int, rng: np.random.Generator) -> Points:
    left, top, right, bottom = polygon.bounds
    filled = polygon.area / ((right - left) * (bottom - top))
    tries = min(int(2 * count / filled) + 16, 1000 * count)
    points = rng.uniform((left, top), (right, bottom), (tries, 2))
    inside = points[shapely.contains_xy(polygon, points[:, 0], points[:, 1])]
    # A sliver may be missed by every try; one point is always known to lie in it.
    return np.resize(np.vstack([inside, polygon.representative_point().coords]), (count, 2))

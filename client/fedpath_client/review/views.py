"""The worklist, one slide and the gallery, as the page receives them."""

from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from fedpath.bundle import sha256
from fedpath.errors import FedpathError, OutlineError
from fedpath.imaging.geometry import polygons
from fedpath_client.cohort.readers import boxed_area
from fedpath_client.review.desk import Desk, Item
from fedpath_client.review.marks import Mark
from fedpath_client.review.pictures import TILE_PX, can_zoom, coarsest_step, open_picture

Json = dict[str, Any]

GALLERY_PAGE = 60
_URGENCY = {None: 0, "macro": 1, "micro": 2, "positive": 2, "itc": 3}


def region_key(outline: str) -> str:
    """The page names a region by this, so that a mark is on the very outline that was shown."""
    return sha256(outline.encode())[:16]


def worklist(desk: Desk) -> Json:
    """Slides that need review come first; then those without a call, and the positive ones."""
    state, standing = desk.state(), desk.marks.standing()
    results, other = state.results, state.other
    predictions = results.predictions.values() if results else ()
    stages = {stage.patient: str(stage) for stage in results.stages()} if results else {}
    breasts, _ = results.summaries() if results else ([], [])
    by_side = {(one.patient, one.exam, one.laterality): dict(one) for one in breasts}
    earlier = dict(other.predictions) if other else {}
    for path, source in other.sources.items() if other else ():
        earlier[source.content or path] = earlier[path]  # which finds a slide that has moved
    rows: list[Json] = []
    for key, item in state.items.items():
        if row := item.row:
            before = earlier.get(item.content or "") or earlier.get(row.path)
            rows.append(
                row.model_dump(exclude={"files", "mpp", "node"})
                | {"key": key, "name": item.case.path.name, "split": item.case.split}
                | {"stage": stages.get(row.patient or ""), "label": item.case.label}
                | {"breast": by_side.get((row.patient, row.exam, row.laterality or "?"))}
                | {"marks": len(standing.get(item.content or "", ()))}
                | {"before": (before.call or "no call") if before else None}
                | {"changed": bool(before and before.call != row.call)}
            )
    rows.sort(
        key=lambda row: (
            row["triage"] == "ready to report",
            _URGENCY.get(row["call"], len(_URGENCY)),
            -(row["score"] or 0),
        )
    )
    return {
        "model": results and results.title,
        "passed_gate": results and results.passed_gate,
        "against": other and other.title,
        "site": desk.site and desk.site.name,
        "patches": len(predictions) - len(rows),
        "slides": rows,
    }


def slide_view(desk: Desk, item: Item) -> Json:
    content, slide, record = desk.content_of(item), open_picture(item.case), desk.record_of(item)
    try:
        tumour, problem = (
            shapely.union_all([item.case.read_tumour(slide.header), boxed_area(item.case)]),
            None,
        )
    except OutlineError as error:
        tumour, problem = shapely.Polygon(), str(error)
    marks = desk.marks.on(content)
    regions = {lesion.outline: dict(lesion) for lesion in record.lesions} if record else {}
    for kind, outlines in (("mined", item.mined), ("marked earlier", marks)):
        regions |= {outline: {"kind": kind} for outline in outlines if outline not in regions}
    marked = {outline: shapely.from_wkt(outline) for outline in marks}

    def shown(outline: str, fields: Json) -> Json:
        area = shapely.from_wkt(outline)
        beside = {marks[o].judgement for o in marks if o != outline and marked[o].intersects(area)}
        return (
            {name: value for name, value in fields.items() if name != "outline"}
            | {"key": region_key(outline), "rings": _rings(area), "overlaps": sorted(beside)}
            | {"mark": _shown(marks.get(outline)), "on_truth": bool(area.intersects(tumour))}
        )

    ranked = sorted(regions.items(), key=lambda region: region[1]["kind"] == "faint")
    return {
        "name": item.case.path.name,
        "size": {"width": slide.width, "height": slide.height, "mpp": slide.mpp},
        "tiles": {"side": TILE_PX, "steps": coarsest_step(slide)},
        "cell_px": record and record.cell_px,
        "split": item.case.split,
        "label": item.case.label,
        "truth": _rings(tumour),
        "is_mammogram": slide.header is None,
        "problem": problem,
        "regions": [shown(*region) for region in ranked],
    }


def outlines_of(desk: Desk, item: Item) -> dict[str, str]:
    """Those that can be marked, by their keys."""
    record, marks = desk.record_of(item), desk.marks.on(desk.content_of(item))
    lesions = [lesion.outline for lesion in record.lesions] if record else []
    return {region_key(outline): outline for outline in (*lesions, *item.mined, *marks)}


def gallery(desk: Desk, page: int) -> Json:
    mined = [(item, outline) for item in desk.state().items.values() for outline in item.mined]

    def card(item: Item, outline: str) -> Json:
        named = {"slide": item.key, "name": item.case.path.name, "key": region_key(outline)}
        try:
            mark = desk.marks.on(desk.content_of(item)).get(outline)
            return named | {"mark": _shown(mark), "can_zoom": can_zoom(item.case)}
        except FedpathError as error:
            return named | {"problem": str(error)}

    regions = [card(*one) for one in mined[page * GALLERY_PAGE :][:GALLERY_PAGE]]
    return {"total": len(mined), "per_page": GALLERY_PAGE, "regions": regions}


def standing_on(desk: Desk, mark: Mark, replaced: Mark | None = None) -> Json:
    """What now holds for that mark's region."""
    standing = desk.marks.on(mark.content).get(mark.outline)
    return {
        "region": region_key(mark.outline),
        "mark": _shown(standing),
        "replaced": _shown(replaced),
    }


def _shown(mark: Mark | None) -> Json | None:
    fields = {"id", "judgement", "reviewer", "at"}
    return mark.model_dump(mode="json", include=fields) if mark else None


def _rings(area: BaseGeometry) -> list[list[list[float]]]:
    rings = shapely.get_rings(polygons(area)) if not area.is_empty else ()
    return [shapely.get_coordinates(ring).round(1).tolist() for ring in rings]

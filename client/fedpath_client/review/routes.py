"""What the page may ask for. Every address begins with the token."""

import json
from collections.abc import Awaitable, Callable
from importlib.metadata import distribution
from pathlib import Path

import shapely
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from fedpath.codes import Judgement
from fedpath.errors import FedpathError, StateError
from fedpath.records import R, Record, validated
from fedpath_client.review import pictures, views
from fedpath_client.review.desk import Desk, Item
from fedpath_client.review.marks import Mark, Reviewer

MAX_BODY_BYTES = 4096

_Place = tuple[float, float]


class _Marking(Record):
    region: str | tuple[_Place, _Place]
    """Its key, or the ends of a line across a round one that was drawn."""
    judgement: Judgement
    reviewer: Reviewer


class _Undoing(Record):
    reviewer: Reviewer


def viewer_script() -> Path:
    """OpenSeadragon, which the build fetches."""
    path = Path(str(distribution("fedpath").locate_file("fedpath_viewer/openseadragon.min.js")))
    if not path.exists():
        raise StateError(
            "This fedpath was built without its viewer, since npm could not fetch OpenSeadragon. "
            "Install it again where npm's registry can be reached, or from a wheel built there."
        )
    return path


def review_app(desk: Desk, token: str, reviewer: str) -> Starlette:
    script = viewer_script()

    def worklist(_: Request) -> Response:
        return _json(views.worklist(desk) | {"reviewer": reviewer})

    def slide(request: Request) -> Response:
        return _json(views.slide_view(desk, desk.item(request.path_params["key"])))

    def tile(request: Request) -> Response:
        key, *place = request.path_params.values()
        jpeg = pictures.tile_jpeg(pictures.open_picture(desk.item(key).case), *place)
        return Response(jpeg, media_type="image/jpeg")

    def heat(request: Request) -> Response:
        if not (file := desk.file_of(desk.item(request.path_params["key"]), ".heatmap.tif")):
            raise HTTPException(404)
        return Response(pictures.heat_png(file), media_type="image/png")

    def outline_of(key: str, region: str) -> str:
        if not (outline := views.outlines_of(desk, desk.item(key)).get(region)):
            raise StateError("That region is no longer on the slide. Reload the page.")
        return outline

    def region(request: Request) -> Response:
        key, name = request.path_params.values()
        jpeg = pictures.region_jpeg(desk.item(key).case, shapely.from_wkt(outline_of(key, name)))
        return Response(jpeg, media_type="image/jpeg")

    def mark(key: str, said: _Marking) -> views.Json:
        item, results = desk.item(key), desk.state().results
        where = said.region
        new = Mark(
            content=desk.content_of(item),
            path=str(item.case.path),
            outline=outline_of(key, where) if isinstance(where, str) else _drawn(item, *where),
            judgement=said.judgement,
            model=results.model if results and item.row else None,
            reviewer=said.reviewer,
        )
        old = desk.marks.on(new.content).get(new.outline)
        if old and (old.judgement, old.reviewer) == (new.judgement, new.reviewer):
            return views.standing_on(desk, old)
        desk.marks.add([new])
        return views.standing_on(desk, new, old)

    def undo(key: str, said: _Undoing) -> views.Json:
        return views.standing_on(desk, desk.marks.undo(key, said.reviewer))

    routes = [
        Route("/worklist", worklist),
        Route("/gallery/{page:int}", lambda r: _json(views.gallery(desk, r.path_params["page"]))),
        Route("/slides/{key}", slide),
        Route("/slides/{key}/tiles/{step:int}/{column:int}/{row:int}", tile),
        Route("/slides/{key}/heat", heat),
        Route("/slides/{key}/regions/{region}", region),
        Route("/slides/{key}/marks", _taking(_Marking, mark), methods=["POST"]),
        Route("/marks/{key}/undo", _taking(_Undoing, undo), methods=["POST"]),
        Route("/openseadragon.js", lambda _: FileResponse(script)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]

    def explained(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 409)

    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        exception_handlers={FedpathError: explained, OSError: explained},
    )


def _drawn(item: Item, start: _Place, end: _Place) -> str:
    slide, line = pictures.open_picture(item.case), shapely.LineString([start, end])
    frame = shapely.box(0, 0, slide.width, slide.height)
    if not (frame.intersects(line) and 1 <= line.length <= frame.length):
        raise StateError("Nothing was saved. Draw the line across part of the image.")
    disc = line.centroid.buffer(line.length / 2, quad_segs=8)
    return str(shapely.to_wkt(disc.intersection(frame), rounding_precision=1))


def _taking(
    kind: type[R], act: Callable[[str, R], views.Json]
) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
            raise HTTPException(413)
        try:
            said = validated(kind, await request.json(), "The mark", StateError)
        except (ValueError, RecursionError):
            raise HTTPException(400) from None
        return _json(await run_in_threadpool(act, request.path_params["key"], said))

    return answer


def _json(data: object) -> Response:
    """In ASCII, since a file's name need not be valid text."""
    return Response(json.dumps(data), media_type="application/json")

import csv
import json
import tarfile

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedpath.codes import Code
from fedpath.errors import ManifestError, OutlineError
from fedpath.imaging.geometry import outline_of_cells, points_within, rasterise
from fedpath.outlines.asap import asap_xml
from fedpath.outlines.groups import Groups, read_groups
from fedpath.outlines.qupath import qupath_geojson
from fedpath.outlines.reading import read_outlines
from helpers import read_tumour

SQUARE = [(0, 0), (100, 0), (100, 100), (0, 100)]
HOLE = [(10, 10), (20, 10), (20, 20), (10, 20)]


def shape(group, points, kind="Polygon", order=None):
    vertices = "".join(
        f'<Coordinate Order="{index}" X="{x}" Y="{y}"/>'
        for index, (x, y) in zip(order or range(len(points)), points, strict=True)
    )
    return (
        f'<Annotation Name="n" Type="{kind}" PartOfGroup="{group}">'
        f"<Coordinates>{vertices}</Coordinates></Annotation>"
    )


@pytest.fixture
def read(tmp_path):
    def read(*shapes):
        text = f"<ASAP_Annotations><Annotations>{''.join(shapes)}</Annotations></ASAP_Annotations>"
        (tmp_path / "a.xml").write_text(text)
        return read_tumour(tmp_path / "a.xml")

    return read


@pytest.mark.parametrize("tumour", ["_0", "_1", "Tumor", "metastases", "metastasis"])
@pytest.mark.parametrize("exclusion", ["_2", "Exclusion", "normal", "negative"])
def test_exclusions_are_subtracted_whatever_the_order(read, tumour, exclusion):
    assert read(shape(exclusion, HOLE), shape(tumour, SQUARE)).area == 9900


def test_an_unknown_group_is_refused_by_name(read):
    with pytest.raises(OutlineError, match="'stroma'"):
        read(shape("stroma", SQUARE))


def test_only_areas_are_tumour(read, tmp_path):
    others = shape("_0", SQUARE, "Measurement"), shape("_0", SQUARE[:1], "Dot")
    assert read(*others, shape("_0", SQUARE[:2]), shape("_0", HOLE, "Rectangle")).area == 100
    assert len(read_outlines(tmp_path / "a.xml").warnings(Groups())) == 3


def test_vertex_order_and_decimal_commas(read):
    points = [(0, 0), ("10,5", 10), ("10,5", 0), (0, 10)]
    assert read(shape("_0", points, "Spline", order=[0, 2, 1, 3])).area == 105


def test_a_self_crossing_outline_loses_no_area(read):
    assert read(shape("_0", [(0, 0), (10, 10), (10, 0), (0, 10)])).area == 50
    star = [(50 + 50 * np.sin(a), 50 + 50 * np.cos(a)) for a in np.arange(5) * 0.8 * np.pi]
    assert read(shape("_0", star)).contains(shapely.Point(50, 50))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<Annotations><Annotation/></Annotations>",
        "<svg/>",
        '<!DOCTYPE a [<!ENTITY e "x">]><ASAP_Annotations>&e;</ASAP_Annotations>',
        f"<ASAP_Annotations>{shape('_0', [(0, 'nan'), (1, 1), (2, 0)])}</ASAP_Annotations>",
    ],
)
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(OutlineError, match=r"bad\.xml"):
        read_tumour(tmp_path / "bad.xml")


def test_export_survives_a_round_trip_and_names_stay_text(tmp_path):
    area = shapely.Polygon(SQUARE, [HOLE])
    (tmp_path / "a.xml").write_bytes(asap_xml([('<&">', area)]))
    assert read_tumour(tmp_path / "a.xml").equals(area)


def test_geojson_starts_at_the_slides_bounds():
    (feature,) = json.loads(qupath_geojson([("a", shapely.box(50, 70, 60, 80))], (50, 60)))[
        "features"
    ]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (0, 10, 10, 20)


def test_a_lesion_smaller_than_a_cell_is_still_there():
    assert np.argwhere(rasterise(shapely.box(70, 40, 71, 41), 32, (4, 4))).tolist() == [[1, 2]]


@given(arrays(bool, (6, 7)).filter(np.any))
def test_an_outline_holds_exactly_its_cells_and_the_points_drawn_in_it(cells):
    outline = outline_of_cells(cells, 10, (3, 5))
    assert outline.area == 100 * cells.sum()
    points = points_within(outline, 50, np.random.default_rng(0))
    columns, rows = (points // 10 - (3, 5)).astype(int).T
    assert len(points) == 50 and cells[rows, columns].all()


def test_a_site_maps_its_own_groups(read, tmp_path):
    with pytest.raises(OutlineError, match=r"'Ca', 'Fold', 'Note'.*groups\.toml"):
        read(
            shape("Ca", SQUARE), shape("Fold", HOLE), shape("Note", SQUARE), shape("Normal", SQUARE)
        )
    own = {"tumour": ["ca"], "exclusion": ["fold"], "ignore": ["note", "normal"]}
    assert read_tumour(tmp_path / "a.xml", **own).area == 9900
    (tmp_path / "groups.toml").write_text('tumour = ["a"]\nignore = ["A"]')
    with pytest.raises(ManifestError, match="tumour and ignore"):
        read_groups(tmp_path)


def region(points, kind=0, negative=0):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return (
        f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'
    )


def imagescope(**layers):
    body = "".join(
        f'<Annotation Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>'
        for name, regions in layers.items()
    )
    return f"<Annotations>{body}</Annotations>"


def test_imagescope_holes_ellipses_and_rulers(tmp_path):
    ellipse, ruler = region([(200, 0), (400, 100)], 2), region([(0, 0), (900, 900)], 4)
    layer = [region(HOLE, negative=1), region(SQUARE), ellipse, ruler]
    (tmp_path / "a.xml").write_text(imagescope(Tumor=layer, Stroma=[region(SQUARE, negative=1)]))
    area = read_tumour(tmp_path / "a.xml", ignore=["stroma"]).area
    assert area == pytest.approx(9900 + np.pi * 100 * 50, rel=1e-3)


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


HOLED = shapely.Polygon(SQUARE, [HOLE]) | shapely.box(200, 0, 210, 10)
FEATURE = feature(HOLED, classification={"name": "Tumor"}, name="left lobe")


@pytest.mark.parametrize(
    "document",
    [
        FEATURE,
        [FEATURE, feature(shapely.LineString(SQUARE), name="<ruler>")],
        {"type": "FeatureCollection", "features": [feature(HOLED, name="Tumor")]},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_geojson_in_its_forms(tmp_path, document, encoding):
    (tmp_path / "a.json").write_text(json.dumps(document), encoding)
    assert read_tumour(tmp_path / "a.json").equals(HOLED)


NESTED = np.pad(np.pad(np.ones((1, 1), bool), 1), 1, constant_values=True)


@given(arrays(bool, (7, 7)).filter(np.any) | st.just(NESTED))
def test_any_area_survives_both_formats(tmp_path_factory, cells):
    area, folder = outline_of_cells(cells, 8.25, (3, 5)), tmp_path_factory.getbasetemp()
    (folder / "a.xml").write_bytes(asap_xml([("a", area)]))
    (folder / "a.geojson").write_bytes(qupath_geojson([("a", area)], (0, 0)))
    assert read_tumour(folder / "a.xml").equals(area) and read_tumour(folder / "a.geojson").equals(
        area
    )


SOUND = [
    asap_xml([("a", HOLED)]),
    imagescope(Tumor=[region(SQUARE), region(HOLE, negative=1)]).encode(),
    json.dumps([FEATURE]).encode(),
]


@pytest.mark.parametrize("sound", SOUND, ids=["asap", "imagescope", "qupath"])
@given(
    st.floats(0, 1),
    st.integers(0, 30),
    st.sampled_from([b"", b"9", b"-", b"[]", b'"', b"null", b"e9"]),
)
def test_a_mangled_file_gives_a_valid_area_or_an_outline_error(
    tmp_path_factory, sound, where, cut, put
):
    path, at = tmp_path_factory.getbasetemp() / "mangled", int(where * len(sound))
    path.write_bytes(sound[:at] + put + sound[at + cut :])
    try:
        assert read_tumour(path).is_valid
    except OutlineError as error:
        assert "mangled" in str(error)


def scribble():
    points = np.random.default_rng(0).integers(0, 1000, (20_000, 2))
    return f"<ASAP_Annotations>{shape('_0', points)}</ASAP_Annotations>"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "<a>" * 33 + "</a>" * 33, "nests over 32"),
        (lambda: "<a>" + "<b/>" * 1_000_000, "over 1,000,000 vertices"),
        (lambda: " " * (101 << 20), "limit of 100 MB"),
        (lambda: '<!DOCTYPE a [<!ENTITY e "x">]><a/>', "entities"),
        (scribble, "too often"),
    ],
)
def test_limits(tmp_path, make, message):
    (tmp_path / "a.xml").write_text(make())
    with pytest.raises(OutlineError, match=message) as refusal:
        read_outlines(tmp_path / "a.xml")
    assert refusal.value.code == Code.OVER_LIMIT


def test_deeply_nested_json_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("[" * 100_000)
    with pytest.raises(OutlineError, match="nor a list of GeoJSON features"):
        read_outlines(tmp_path / "a.json")


def test_every_real_file_of_outlines_is_read(data):
    files = [p for p in data.glob("annotations/*/*") if p.suffix in (".xml", ".json", ".geojson")]
    read = {file.name: read_outlines(file) for file in files}
    assert len(read) == 12 and all(any(a.area for a in o.areas.values()) for o in read.values())
    assert {o.format for o in read.values()} == {"asap", "imagescope", "qupath"}
    assert "BALT hyperplasia" in read["slideseg_example.xml"].areas
    assert set(read["qupath05.geojson"].areas) == {"UT", "I"}
    with pytest.raises(OutlineError, match="Tumor_vital"):
        read["CMU-1.json"].tumour(Groups())


def test_camelyons_labelled_points(data, tmp_path):
    folder = data / "annotations/camelyon16_polygons"
    with (folder / "labelled_points.csv").open() as file:
        points = list(csv.DictReader(file))
    wrong = []
    with tarfile.open(folder / "polygons_json.tar.gz") as archive:
        sources = {member.name.removesuffix(".json"): member for member in archive}
        for slide in sorted({point["slide"] for point in points}):
            groups = json.load(archive.extractfile(sources[slide])) if slide in sources else {}
            shapes = [
                shape("_0" if kind == "positive" else "_2", outline["vertices"])
                for kind, outlines in groups.items()
                for outline in outlines
            ]
            (tmp_path / "a.xml").write_text(
                f"<ASAP_Annotations>{''.join(shapes)}</ASAP_Annotations>"
            )
            table = [
                [int(p[key]) for key in ("x", "y", "label")] for p in points if p["slide"] == slide
            ]
            x, y, label = np.array(table).T
            inside = shapely.contains_xy(read_tumour(tmp_path / "a.xml"), x, y)
            wrong += [slide] * int((inside != label).sum())
    assert len(points) == 22_465 and wrong == ["Tumor_103"]

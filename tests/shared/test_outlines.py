import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis.extra.numpy import arrays

from fedpath.errors import OutlineError
from fedpath.imaging.geometry import outline_of_cells, points_within, rasterise
from fedpath.imaging.outlines import asap_xml, qupath_geojson, read_asap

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
        return read_asap(tmp_path / "a.xml")

    return read


@pytest.mark.parametrize("tumour", ["_0", "_1", "Tumor", "metastases", "metastasis"])
@pytest.mark.parametrize("exclusion", ["_2", "Exclusion", "normal", "negative"])
def test_exclusions_are_subtracted_whatever_the_order(read, tumour, exclusion):
    assert read(shape(exclusion, HOLE), shape(tumour, SQUARE)).area == 9900


def test_an_unknown_group_is_refused_by_name(read):
    with pytest.raises(OutlineError, match="'stroma'"):
        read(shape("stroma", SQUARE))


def test_only_areas_are_tumour(read, caplog):
    others = shape("_0", SQUARE, "Measurement"), shape("_0", SQUARE[:1], "Dot")
    assert read(*others, shape("_0", SQUARE[:2]), shape("_0", HOLE, "Rectangle")).area == 100
    assert caplog.text.count("skipped") == 3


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
        "<Annotations/>",
        '<!DOCTYPE a [<!ENTITY e "x">]><ASAP_Annotations>&e;</ASAP_Annotations>',
        f"<ASAP_Annotations>{shape('_0', [(0, 'nan'), (1, 1), (2, 0)])}</ASAP_Annotations>",
    ],
)
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(OutlineError, match=r"bad\.xml"):
        read_asap(tmp_path / "bad.xml")


def test_export_survives_a_round_trip_and_names_stay_text(tmp_path):
    area = shapely.Polygon(SQUARE, [HOLE])
    (tmp_path / "a.xml").write_bytes(asap_xml([('<&">', area)]))
    assert read_asap(tmp_path / "a.xml").equals(area)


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

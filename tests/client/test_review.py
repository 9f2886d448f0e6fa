"""The pathologist's page in a real browser, and what its marks do to the next round."""

import csv
import shutil
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest
import shapely
from playwright.sync_api import expect, sync_playwright

from fedpath.codes import Judgement
from fedpath.errors import StateError
from fedpath.outlines.asap import asap_xml
from fedpath.plan.training import Mining, Training
from fedpath_client import local_round
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.readers import boxes_of
from fedpath_client.prediction.predicting import predict
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.review.desk import Desk
from fedpath_client.review.marks import Mark, Marks
from fedpath_client.review.views import slide_view, worklist
from fedpath_client.training.batches import Batches
from fedpath_server.demo.clinics import TRAINING_VENDORS, write_clinic
from fedpath_server.demo.hospitals import write_pyramid
from helpers import (
    SLIDES,
    YELLOW,
    card_of,
    command,
    density_detector,
    run,
    save_bundle,
    scorer_of,
    texture,
    yellow_detector,
)
from hospital import PLAN, TRAIN, Hospital

MARKUP = "<img src=x onerror=alert(1)>"
SPOTS = [shapely.box(64, 64, 224, 224), shapely.box(416, 192, 576, 352)]
"""Yellow, so the model finds them, on slides that are labelled negative."""
TUMOUR = shapely.box(256, 64, 384, 192)
SPLITS = ["train"] * 6 + ["val"]


@pytest.fixture
def site(tmp_path):
    hospital = Hospital(tmp_path, "train", [])
    rows = ["path,label,patient,annotation,split"]
    (tmp_path / "data/t.xml").write_bytes(asap_xml([("", TUMOUR)]))
    for index, split in enumerate(SPLITS):
        pixels, positive = texture(448, 640, index), index == 5
        for left, top, right, bottom in (
            map(int, a.bounds) for a in ([TUMOUR] if positive else SPOTS)
        ):
            pixels[top:bottom, left:right] = YELLOW
        write_pyramid(tmp_path / f"data/{index}.tif", pixels, 2.0)
        rows.append(
            f"{index}.tif,{int(positive)},SECRET {index} {MARKUP},{'t.xml' * positive},{split}"
        )
    hospital.manifest.write_text("\n".join(rows))
    return hospital


@pytest.fixture
def next_round(site, monkeypatch):
    """Runs a round as the hub would ask for it. Gives its update, and the normal samples."""
    drawn = []

    def noting(samples, *others):
        drawn[:] = [sample for sample in samples if not sample.tumour]
        return Batches(samples[:4], *others)

    def ask(mining=False):
        sections = {
            "training": Training(tiles_per_case=400),
            "mining": Mining(enabled=mining, first_round=1),
        }
        plan = PLAN.replace(recipe=SLIDES, **sections)
        update = site.answer(site.task(TRAIN.replace(**sections), [yellow_detector()], plan=plan))
        return update, lambda slide, area: sum(
            s.case.path.stem == str(slide) and area.contains(shapely.Point(s.x, s.y)) for s in drawn
        )

    monkeypatch.setattr(local_round, "Batches", noting)
    return ask


@contextmanager
def reviewing(folder, *options):
    words = command("client", "review", *options, "--no-browser", "--reviewer", "first")
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGKILL)  # marks are saved at once, or not at all


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on(
            "request",
            lambda r: r.url.startswith(("http://127.0.0.1", "blob:")) or faults.append(r.url),
        )
        page.on("console", lambda said: said.type != "error" or faults.append(said.text))
        for event in ("pageerror", "dialog"):
            page.on(event, faults.append)
        yield page
        assert faults == []


def colours_at(page, x, y):
    """Of the slide and of the overlay, at those shares of the viewer's width and height."""
    return page.evaluate(
        """([x, y]) => ["#viewer canvas", "#overlay"].map((name) => {
            const canvas = document.querySelector(name);
            const pen = canvas.getContext("2d");
            return [...pen.getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
        })""",
        [x, y],
    )


def test_marks_made_in_a_browser_survive_a_restart_and_reach_the_next_round(site, next_round, page):
    folder = site.site.folder
    save_bundle(folder / "model", yellow_detector())
    run("client", "predict", "model", site.manifest, "--out", "out", cwd=folder)
    annotation = (folder / "data/t.xml").read_bytes()
    _, before = next_round()
    usual = [before(0, spot) for spot in SPOTS]

    with reviewing(folder, "out") as address:
        page.goto(address)
        page.fill("#search", "secret 0")
        expect(page.locator("#rows li")).to_have_count(1)
        page.click("#rows button")
        expect(page.locator("#facts")).to_contain_text(MARKUP)
        expect(page.locator("#regions li")).to_have_count(2)
        whole = page.inner_text("#scale")
        page.keyboard.press("n")
        page.wait_for_timeout(1200)
        page.mouse.move(640, 380)
        assert page.inner_text("#scale") != whole
        # Along a line through the lesion, the heat lies on the slide's yellow and nowhere else.
        seen = [colours_at(page, x, 0.5) for x in (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)]
        on_lesion = [False, False, True, True, True, False, False]
        assert (
            [slide[2] < 80 for slide, _ in seen] == [over[3] > 80 for _, over in seen] == on_lesion
        )
        page.mouse.wheel(0, -100)
        for key in ("m", "v", "t", "u", "u", "h", "n", "Control+c", "t"):
            page.keyboard.press(key)
        expect(page.locator("#regions .tag")).to_have_text(["histiocytes", "tumour"])
        expect(page.locator("#facts")).to_contain_text("tumour that the manifest does not have")
        assert colours_at(page, 0.5, 0.5)[1][3] == 0
        page.goto("about:blank")

    with reviewing(folder, "out") as address:
        page.goto(address)
        page.select_option("#filter", "Marked")
        page.keyboard.press("j")
        expect(page.locator("#regions .tag")).to_have_text(["histiocytes", "tumour"])
        expect(page.locator("#regions")).to_contain_text("first, ")
        for key in "nhnnv":  # a repeat, and a mark after the last detection
            page.keyboard.press(key)
        expect(page.locator("#saved")).to_contain_text("Nothing was marked")
        page.keyboard.press("j")
        page.select_option("#filter", "All")
        page.click("#rows button[title$='1.tif']")
        expect(page.locator("#name")).to_have_text("1.tif")
        expect(page.locator("#scale")).to_be_visible()
        page.mouse.move(400, 520)
        page.keyboard.down("Shift")
        page.mouse.down()
        page.mouse.move(510, 520, steps=4)
        page.mouse.up()
        page.keyboard.up("Shift")
        expect(page.locator("#regions li").last).to_contain_text("drawn0.20 mm")
        page.keyboard.press("t")
        expect(page.locator("#regions .tag")).to_have_text(["tumour"])
        page.goto("about:blank")
        origin, token, _ = address.rsplit("/", 2)
        assert httpx.get(f"{origin}/{token[::-1]}/worklist").status_code == 404
        assert httpx.post(f"{address}marks/x/undo", content=b" " * 5000).status_code == 413

    history = Marks(folder).history()
    assert [mark.undone_by for mark in history] == ["first", "first", None, None, None]
    benign, tumour, missed = (shapely.from_wkt(mark.outline) for mark in history[2:])
    update, after = next_round()
    assert min(usual) > 5 and after(0, tumour) == 0 and after(0, benign) >= 32 > max(usual)
    assert after(1, missed) == 0 and missed.area == pytest.approx(np.pi * 50**2, rel=0.05)
    assert update.reviewed == {} and (folder / "data/t.xml").read_bytes() == annotation


def test_a_veto_in_the_gallery_keeps_a_region_out_of_training(site, next_round, page):
    mined, _ = next_round(mining=True)
    with reviewing(site.site.folder) as address:
        page.goto(address)
        expect(page.locator("#cards li")).to_have_count(10)
        page.locator("#cards li", has_text="2.tif").first.get_by_text("Veto").dblclick()
        expect(page.locator("#cards .vetoed")).to_have_count(1)
        page.wait_for_load_state("networkidle")
        assert page.locator("#cards img").first.evaluate("image => image.naturalWidth") == 256
        page.goto("about:blank")
    (veto,) = Marks(site.site.folder).history()
    update, count = next_round(mining=True)
    assert (mined.mined_regions, update.mined_regions) == (10, 9)
    assert count(2, shapely.from_wkt(veto.outline)) == 0 < count(1, SPOTS[0])


def mark_on(case, area, judgement=Judgement.VESSEL):
    where = {"content": case.content(), "path": str(case.path), "outline": area.wkt}
    return Mark(**where, judgement=judgement, model=None, reviewer="=first")


def test_only_counts_leave_and_no_mark_overrules_an_outline_or_trains_from_validation(
    site, next_round
):
    cases, marks = site.site.cases(), Marks(site.site.folder)
    marks.add(mark_on(case, SPOTS[0]) for case in (*cases[:5], cases[6]))
    marks.add([mark_on(cases[5], TUMOUR.buffer(8), Judgement.OTHER)])
    (site.site.folder / "data/0.tif").rename(site.site.folder / "data/moved.tif")
    site.manifest.write_text(site.manifest.read_text().replace("0.tif", "moved.tif"))
    update, count = next_round()
    assert update.reviewed == {Judgement.VESSEL: 5}
    assert count("moved", SPOTS[0]) >= 32 and count(6, SPOTS[0]) == count(5, TUMOUR.buffer(8)) == 0


def test_marks_made_without_the_site_join_it_and_can_be_exported(site):
    folder, case = site.site.folder, site.site.cases()[0]
    save_bundle(folder / "model", yellow_detector())
    run("client", "predict", "model", case.path, "--out", "out", cwd=folder)
    kept, undone = mark_on(case, SPOTS[0]), mark_on(case, SPOTS[1])
    Marks(folder / "out").add([kept, undone])
    run("client", "review", "out", "--export", "first.csv", cwd=folder)
    Marks(folder).undo(undone.id, "second")
    run("client", "review", "out", "--export", "marks.csv", cwd=folder)
    with (folder / "marks.csv").open() as file:
        rows = [(row["reviewer"], row["undone_by"]) for row in csv.DictReader(file)]
    assert rows == [("'=first", ""), ("'=first", "second")]
    assert "exists" in run("client", "review", "--export", "marks.csv", cwd=folder, status=1).stderr
    Marks(folder).path.write_bytes(np.random.default_rng(0).bytes(5000))
    with pytest.raises(StateError, match="restore the file"):
        Marks(folder).standing()


def test_the_worklist_puts_doubt_first_and_lists_changed_calls(site):
    folder, cases = site.site.folder, site.site.cases()
    cases[1].path.write_text("lost")
    write_pyramid(cases[0].path, texture(256, 256), 2.0)
    strict = yellow_detector()
    thresholds = strict.spec.thresholds.replace(min_diameter_um=400)
    models = {
        "new": yellow_detector(),
        "old": replace(strict, spec=strict.spec.replace(thresholds=thresholds)),
    }
    for name, model in models.items():
        results = ResultFolder(folder / name, card_of(model))
        predict(cases, scorer_of(model), results)
    desk = Desk(folder / "new", folder / "old", site.site)
    rows = worklist(desk)["slides"]
    assert [row["call"] for row in rows] == [None, *["micro"] * 5, "negative"]
    assert [(row["name"], row["before"]) for row in rows if row["changed"]] == [("5.tif", "itc")]
    cases[5].path.write_bytes(cases[4].path.read_bytes())
    with pytest.raises(StateError, match="changed since it was predicted"):
        slide_view(
            desk, next(i for i in desk.state().items.values() if i.case.path == cases[5].path)
        )


def test_a_mammogram_is_shown_with_its_saliency_and_can_be_marked(tmp_path, page):
    write_clinic(tmp_path / "n", TRAINING_VENDORS["south"], ["test"] * 2, np.random.default_rng(1))
    model, cases = density_detector(), read_manifest(tmp_path / "n/manifest.csv")
    predict(cases, scorer_of(model), ResultFolder(tmp_path / "out", card_of(model)))
    ill = next(case for case in cases if case.positive)
    with reviewing(tmp_path, "out") as address:
        page.goto(address)
        page.click(f"#rows button[title='{ill.path}']")
        expect(page.locator("#facts")).to_contain_text("This breast: positive")
        expect(page.locator("#judgements button:visible")).to_have_count(3)
        page.keyboard.press("n")
        page.wait_for_timeout(1200)
        image, heat = colours_at(page, 0.5, 0.5)
        assert image[0] > 150 and heat[3] > 40 and "mm" in page.inner_text("#scale")
        for key in "ht":
            page.keyboard.press(key)
        expect(page.locator("#regions .tag")).to_have_text(["tumour"])
        page.goto("about:blank")
    (mark,) = Marks(tmp_path / "out").history()
    assert shapely.from_wkt(mark.outline).intersects(shapely.box(*boxes_of(ill.subgroups)[0][0]))

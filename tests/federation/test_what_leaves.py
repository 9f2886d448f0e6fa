"""One full run on marked slides: what the sites send, what the hub keeps, and its report."""

import json
import os
import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from fedpath.messages.replies import Assessment, Reply
from fedpath_server.demo.hospitals import TRAINING_STAINS, write_hospital
from helpers import command, run, wait_for

pytestmark = pytest.mark.federation

MARKUP = "<img src=x onerror=alert(1)> $x^$"
SUBTYPES = ["ductal"] * 12 + [MARKUP] * 10 + ["rare"] * 2
CHANGES = f"""
[participation]
quorum = 1
[evaluation]
bootstrap_samples = 500
permutations = 500
subgroups = {{ subtype = ["ductal", "{MARKUP}", "rare"], note = ["x"] }}
"""


def write_sites(folder):
    """Every site has the same slides, whose files, patients and notes all bear the mark."""
    splits = ["train"] * 14 + ["val"] * 10
    write_hospital(folder / "SECRET", TRAINING_STAINS["north"], splits, np.random.default_rng(0))
    header, *rows = (folder / "SECRET/manifest.csv").read_text().splitlines()
    rows = [f"{row},{subtype},SECRET-note" for row, subtype in zip(rows, SUBTYPES, strict=True)]
    (folder / "SECRET/manifest.csv").write_text("\n".join([f"{header},subtype,note", *rows]))
    for name in ("a", "broken", "h"):
        shutil.copytree(folder / "SECRET", folder / name)
    damaged = folder / "a/SECRET-00.tif"
    damaged.write_bytes(damaged.read_bytes()[:5000])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    write_sites(folder)
    plan = run("server", "plan", "demo").stdout.replace("rounds = 4", "rounds = 1\nmax_tiles = 64")
    (folder / "plan.toml").write_text(plan.replace("stride_px = 16", "stride_px = 48") + CHANGES)
    (folder / "wire").mkdir()
    tap = {"PYTHONPATH": str(Path(__file__).with_name("wiretap")), "WIRETAP": str(folder / "wire")}
    words = shlex.split("server simulate plan.toml --train a broken --holdout h --out out --matrix")
    with (
        (folder / "said").open("w") as said,
        subprocess.Popen(
            command(*words), cwd=folder, env=os.environ | tap, stdout=said, stderr=said
        ) as simulation,
    ):
        wait_for((folder / "out/sites/broken/splits.json").exists)
        (folder / "broken/manifest.csv").write_text("path,label\nSECRET-00.tif,SECRET-label")
    assert simulation.returncode == 0, (folder / "said").read_text()
    return folder


@pytest.fixture(scope="module")
def wire(folder):
    return b"".join(file.read_bytes() for file in (folder / "wire").iterdir())


def replies_in(wire):
    starts = (found.start() for found in re.finditer(rb'{"task_sha256"', wire))
    texts = (wire[start : start + 200_000].decode("latin-1") for start in starts)
    return [Reply.model_validate(json.JSONDecoder().raw_decode(text)[0]).result for text in texts]


def test_no_name_identifier_or_error_is_sent_or_kept_at_the_hub(folder, wire):
    kinds = {result.kind for result in replies_in(wire)}
    assert kinds == {"update", "assessment", "refusal"} and b"/fedpath/v1/enrol" in wire
    assert len(wire) > (folder / "out/model/weights.safetensors").stat().st_size
    assert b"secret" not in wire.lower() and str(folder).encode() not in wire

    said = (folder / "said").read_text()
    assert "cases set aside 1" in said and "[bad-manifest]" in said and "SECRET" not in said
    assert "cases set aside 1" in run("server", "status", cwd=folder / "out/hub").stdout
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    assert {"mlflow.db", "report.html", "forest-auc.svg"} <= {path.name for path in files}
    marked = (p.relative_to(folder / "out") for p in files if b"SECRET" in p.read_bytes())
    outside = sorted(str(path) for path in marked if path.parts[0] != "sites")
    assert outside == ["logs/site-a.log", "logs/site-broken.log"]


def test_a_subgroup_of_two_is_neither_sent_nor_left_over(folder, wire):
    answers = [r for r in replies_in(wire) if isinstance(r, Assessment)]
    held_out = [answer for answer in answers if answer.comparison.figures[0].cases == 24]
    assert len(held_out) == 2  # for the gate, and for the matrix
    counts = set()
    for answer in held_out:
        for title in ("subtype = rare", "note = x"):
            said = answer.subgroups[title].comparison.figures[0].model_dump(exclude_none=True)
            assert {key for key in said if not key.endswith("_reason")} == {"froc_convention"}
        for part in (answer, *answer.subgroups.values()):
            if (figures := part.comparison.figures[0]).cases:
                counts.add((figures.positive_patients, figures.negative_patients))
    assert counts == {(12, 12), (7, 7), (5, 5)}

    # The counts alone would allow 7 - 5, but those two groups lie apart.
    ductal, other, rare = (np.equal(SUBTYPES, word) for word in ("ductal", MARKUP, "rare"))
    groups = np.array([ductal | other | rare, ductal | rare, other], int)
    sizes = {np.count_nonzero(np.dot(signs, groups)) for signs in product((-1, 0, 1), repeat=3)}
    assert min(sizes - {0}) == 10
    result = json.loads((folder / "out/result.json").read_text())
    assert result["sites"]["h"]["subgroups"]["subtype = ductal"]["widened"]
    assert result["sites"]["h"]["subgroups"]["subtype = rare"]["candidate"]["cases"] is None


def test_the_report_in_a_browser(folder):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    run("server", "report", "--dir", "out/hub", cwd=folder)
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto((folder / "demo-v1.html").as_uri())
        assert [event.url for event in events] == [page.url]
        verdict = json.loads((folder / "out/result.json").read_text())
        assert page.inner_text("#summary strong").lower() == f"{verdict['verdict']}."
        assert page.locator("#rules .answer").count() == len(verdict["rulings"])
        widths = page.locator("img").evaluate_all("images => images.map(one => one.naturalWidth)")
        assert len(widths) == 5 and min(widths) > 300
        assert f"AUC in subtype = {MARKUP}" in page.inner_text("#held-out")
        assert "broken: its manifest cannot be read" in page.inner_text("#training")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    refused = run(
        "server", "report", "--dir", "out/hub", "--out", "plan.toml", cwd=folder, status=1
    )
    assert "is not a report" in refused.stderr

"""`client review`: tiles of a slide of 100,000 x 200,000 px, and a worklist of 5,000 slides."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from playwright.sync_api import sync_playwright

from fedpath_client.prediction.results import RECORD_FILE, Results
from measuring import measure
from speed.bench import heading, row
from speed.inputs import trained
from speed.large_slide import HEIGHT, WIDTH, slide_with

SLIDES = 5000


def multiply(folder):
    """The one prediction stands for all of them."""
    results = Results.load(folder / RECORD_FILE)
    (first,) = results.predictions.values()
    for number in range(1, SLIDES):
        copy = first.replace(path=f"{folder}/slide-{number}.svs", patient=f"patient {number // 5}")
        results.predictions[copy.path] = copy
    results.save(folder / RECORD_FILE)


def milliseconds(action):
    started = time.perf_counter()
    action()
    return round(1000 * (time.perf_counter() - started))


def tile_times(address):
    """Of the tissue at every zoom, each asked for once."""
    with httpx.Client(base_url=address, trust_env=False) as client:
        key = client.get("worklist").json()["slides"][0]["key"]
        view = client.get(f"slides/{key}").json()["tiles"]
        places = (
            np.random.default_rng(0).uniform(-4000, 4000, (40, 2)) + np.array([WIDTH, HEIGHT]) / 2
        )
        tiles = {
            f"slides/{key}/tiles/{step}/{column}/{line}": None
            for step in range(view["steps"], -1, -1)
            for column, line in (places // (view["side"] << step)).astype(int)
        }
        return [
            milliseconds(lambda tile=tile: client.get(tile).raise_for_status()) for tile in tiles
        ]


def page_times(address):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def until(action, text):
            return milliseconds(
                lambda: (
                    action(),
                    page.wait_for_function(
                        "(text) => document.getElementById('count').textContent.startsWith(text)",
                        arg=text,
                    ),
                )
            )

        return {
            "Opening the page": until(lambda: page.goto(address), f"{SLIDES} of"),
            "A search": until(lambda: page.fill("#search", "slide-49"), "111 of"),
            "Clearing it": until(lambda: page.fill("#search", ""), f"{SLIDES} of"),
            "A filter": until(lambda: page.select_option("#filter", "Marked"), "0 of"),
        }


def run(bench):
    out, bundle = bench.emptied("viewer"), trained(bench, "densenet-valid", 64)
    measure("client", "predict", bundle, slide_with(bench, 10), "--out", out)
    multiply(out)
    command = [Path(sys.executable).with_name("client"), "review", out, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            address = process.stdout.readline().decode().strip()
            tiles, page = tile_times(address), page_times(address)
        finally:
            process.terminate()
    heading("", "ms")
    row(
        f"A tile: the median and the slowest of {len(tiles)}",
        f"{np.median(tiles):.0f}, {max(tiles)}",
    )
    for action, took in page.items():
        row(action, took)

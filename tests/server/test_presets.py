"""Every preset trains a round at a site, on few tiles, and its update is accepted and scores."""

import numpy as np
import pytest
import shapely
from PIL import Image

from fedpath.outlines.asap import asap_xml
from fedpath.plan.loading import load_plan, preset_names
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.local_round import LocalTraining
from fedpath_server.demo.clinics import TRAINING_VENDORS, write_clinic
from fedpath_server.demo.hospitals import write_pyramid
from fedpath_server.rounds.averaging import Averager
from helpers import CPU, base_of, scorer_of, texture, work_of


def cases_for(recipe, folder):
    if recipe.modality == "mammography":
        write_clinic(folder, TRAINING_VENDORS["north"], ["train"] * 2, np.random.default_rng(0))
        return read_manifest(folder / "manifest.csv")
    if recipe.modality == "patch":
        Image.fromarray(texture(recipe.tile_px, recipe.tile_px)).save(folder / "0.png")
        return [Case(folder / "0.png", label, label) for label in ("negative", "positive")]
    write_pyramid(folder / "0.tif", texture(1024, 1024), recipe.mpp)
    (folder / "0.xml").write_bytes(asap_xml([("", shapely.box(0, 0, 300, 300))]))
    return [Case(folder / "0.tif", "p", "positive", folder / "0.xml")]


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_completes_a_round(tmp_path, name):
    plan = load_plan(name)
    if plan.model.trained_blocks is None:  # only a frozen backbone is downloaded
        plan = plan.replace(model=plan.model.replace(base="random"))
    if name == "mammography":  # its published size is left to the benchmark
        plan = plan.replace(recipe=plan.recipe.replace(size_px=(368, 240)))
    model, work = base_of(plan), work_of(plan.training.replace(tiles_per_case=4, max_tiles=4))
    done = LocalTraining("a", tmp_path, CPU, 0, 1).run_round(
        work, model, cases_for(plan.recipe, tmp_path)
    )
    averager = Averager(model, 4, tmp_path)
    averager.accept("a", done.update, [done.weights])
    averaged = averager.average(plan.aggregation)
    assert done.update.tiles == 4 and averaged != model
    if plan.recipe.modality == "mammography":
        tile = texture(*plan.recipe.shape)[..., :1].astype(np.uint16)
    else:
        tile = texture(plan.recipe.tile_px, plan.recipe.tile_px)
    assert np.isfinite(scorer_of(averaged).tiles(tile[None])).all()

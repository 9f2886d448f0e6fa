import re

import pytest

from fedpath.errors import PlanError
from fedpath.plan.loading import load_plan, plan_file, preset_names
from fedpath.plan.training import Mining


@pytest.mark.parametrize("name", preset_names())
def test_presets_load_by_name(name):
    assert load_plan(name).name == name


def test_a_plan_saved_on_windows_is_the_same_plan(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_bytes(plan_file("pcam").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_plan(str(path)) == load_plan("pcam")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds =", "round =", "training.round: unknown key"),
        ("rounds =", "rounds = 0 #", "training.rounds = 0"),
        ("mpp = 2.0", "mpp = 2,0", "not valid TOML"),
        ("mpp = 2.0", "mpp = nan", "recipe.mpp"),
        ("mpp = 2.0", "", "recipe.mpp: missing"),
        ("tile_px = 96", "tile_px = 128", "patch-cnn needs recipe.tile_px = 96"),
        ("stride_px = 16", "stride_px = 200", "would skip tissue"),
        ('"patch-cnn"', '"local-dir:some/model"', "or hf-hub:OWNER/NAME"),
        ("base =", 'arguments = { checkpoint_path = "x" }\nbase =', "model.arguments"),
        ("base =", "trained_blocks = 0\nbase =", "would freeze random weights"),
        ("[mining]", "[cohort]\nfolds = 3\n[mining]", "give both folds and a fold"),
        ("[mining]", "[aggregation]\nproximal_mu = 1\n[mining]", 'unless method = "fedprox"'),
        ("[mining]", '[aggregation]\nsite_weights = "same"\n[mining]', '"equal", or a table'),
        ('"random"', '"absent.safetensors"', "is not a file"),
        ('"random"', '"pretrained"', "has no pretrained weights"),
        ("[mining]", "[aggregation]\nsite_weights = { a = 0 }\n[mining]", "numbers above 0"),
        ("first_round = 2", 'subgroup = "axillary"', "a column and a quoted word"),
        ("first_round = 2", 'first_round = 9\nsubgroup = { a = "b" }', "before it mines"),
        ("format = 1", "format = 2", "upgrade fedpath"),
        ("seed = 0", "seed = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_plan_names_its_fault(tmp_path, old, new, message):
    path = tmp_path / "plan.toml"
    path.write_text(plan_file("demo").read_text().replace(old, new))
    with pytest.raises(PlanError, match=re.escape(message)):
        load_plan(str(path))


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(PlanError, match="lymph-node-quick"):
        load_plan("lymph")


def test_mining_schedule():
    mining = Mining(first_round=2, every_rounds=3)
    assert [n for n in range(1, 10) if mining.is_due(n)] == [2, 5, 8]
    assert not Mining(enabled=False).is_due(2)

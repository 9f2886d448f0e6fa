"""Networks that are cut short or frozen, and the cache of their features."""

import numpy as np
import pytest
import torch

from fedpath.bundle import Model
from fedpath.errors import PlanError, StateError
from fedpath.inference.features import FeatureCache, FrozenBackbone
from fedpath.inference.scorer import Scorer
from fedpath.models.building import load_network, parse_weights
from fedpath.models.parts import join_weights, split_weights
from fedpath.plan.loading import load_plan
from fedpath.plan.training import Mining, Training
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.local_round import LocalTraining
from helpers import CPU, PATCHES, base_of, random_model, texture, work_of, write_patch_site

TILES = np.stack([texture(96, 96, seed) for seed in range(11)])


def frozen_model(folder, architecture="test_vit", seed=0, recipe=PATCHES, **choice):
    file = folder / "base.safetensors"
    file.write_bytes(random_model(recipe, architecture, seed).weights)
    model = {"architecture": architecture, "base": str(file), "trained_blocks": 0, **choice}
    return base_of(load_plan("demo").replace(model=model, recipe=recipe))


@pytest.fixture
def computed(monkeypatch):
    """How many tiles each pass through a frozen backbone was for."""
    counts, compute = [], FrozenBackbone._compute

    def counting(self, tiles):
        counts.append(len(tiles))
        return compute(self, tiles)

    monkeypatch.setattr(FrozenBackbone, "_compute", counting)
    return counts


@pytest.mark.parametrize(
    ("architecture", "choice", "trains"),
    [
        ("test_vit", {}, {"head"}),
        ("test_vit", {"trained_blocks": 1, "blocks": 3}, {"blocks.2", "norm", "head"}),
        ("test_resnet", {"trained_blocks": 2}, {"layer3", "layer4", "fc"}),
        ("test_resnet", {"trained_blocks": 1, "blocks": 2}, {"layer2", "fc"}),
        ("test_convnext", {}, {"head"}),
        ("test_efficientnet", {}, {"classifier"}),
    ],
)
def test_only_the_last_part_trains_and_the_halves_are_the_network(
    tmp_path, architecture, choice, trains
):
    model = frozen_model(tmp_path, architecture, **choice)
    cases = read_manifest(write_patch_site(tmp_path / "s", ["train"] * 8, 0) / "manifest.csv")
    sent = LocalTraining("a", tmp_path, CPU, 0, 5).run_round(work_of(), model, cases).weights
    frozen, before = split_weights(model)
    parts = [name.split(".") for name in parse_weights(sent)[0]]
    assert {".".join(part[: 1 + (part[0] == "blocks")]) for part in parts} == trains
    assert sent != before and join_weights(frozen, before) == model.weights

    trained = Model.with_weights(model.spec, join_weights(frozen, sent))
    network = load_network(trained.spec, parse_weights(trained.weights)[0]).eval()
    logits = network(CPU.inputs(torch.from_numpy(TILES), trained.spec)).detach().numpy()
    scorer = Scorer.load(trained, CPU, FeatureCache(tmp_path / "features", 10**8))
    assert scorer.tiles(TILES) == pytest.approx(logits[:, 1] - logits[:, 0], abs=1e-5)


def test_later_rounds_use_the_cache_and_it_changes_no_weight(tmp_path, computed):
    model, training = frozen_model(tmp_path), Training(draws=2, tiles_per_case=2)
    cases = read_manifest(write_patch_site(tmp_path / "s", ["train"] * 10, 0) / "manifest.csv")
    cache, new_tiles = FeatureCache(tmp_path / "features", 10**8), []
    for number in (1, 2, 3, 4):
        work = work_of(training, number, Mining(enabled=False))
        plain = LocalTraining("a", tmp_path, CPU, 0, 5).run_round(work, model, cases)
        computed.clear()
        cached = LocalTraining("a", tmp_path, CPU, 0, 5, None, cache).run_round(work, model, cases)
        assert cached.weights == plain.weights
        new_tiles.append(sum(computed))
        model = Model.with_weights(model.spec, join_weights(split_weights(model)[0], plain.weights))
    assert new_tiles[0] == 20 and new_tiles[1] > 10 and new_tiles[2:] == [0, 0]


def test_features_are_not_shared_between_backbones_or_ways_of_feeding_them(tmp_path):
    cache = FeatureCache(tmp_path / "features", 10**8)
    grey = {"mean": [0.1] * 3, "std": [1] * 3}
    for options in ({}, {"seed": 1}, {"normalisation": grey}, {"trained_blocks": 1}):
        model = frozen_model(tmp_path, **options)
        Scorer.load(model, CPU, cache).tiles(TILES[::2])
        cached = Scorer.load(model, CPU, cache).tiles(TILES)
        assert (cached == Scorer.load(model, CPU).tiles(TILES)).all()


def test_the_cache_keeps_to_its_size_and_names_a_damaged_file(tmp_path):
    cache = FeatureCache(tmp_path / "features", 200_000)
    for seed in range(4):
        scorer = Scorer.load(frozen_model(tmp_path, seed=seed, trained_blocks=1), CPU, cache)
        for index in range(40):
            scorer.tiles(texture(96, 96, index)[None])
        assert 150_000 < sum(file.stat().st_size for file in cache.folder.iterdir()) < 220_000
    for file in cache.folder.iterdir():
        file.write_text("damaged" * 99)
    with pytest.raises(StateError, match="delete that file"):
        scorer.tiles(TILES)


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("test_vit", {"trained_blocks": 7}, "the network has 6"),
        ("test_convnext", {"trained_blocks": 1}, "needs a ResNet or a plain vision transformer"),
        ("patch-cnn", {}, "needs a timm network"),
        ("test_vit", {"recipe": PATCHES.replace(tile_px=100)}, "multiple of 16, such as 112"),
    ],
)
def test_a_network_that_cannot_be_split_so_is_refused(tmp_path, architecture, options, message):
    with pytest.raises(PlanError, match=message):
        frozen_model(tmp_path, architecture, **options)


def test_tiles_can_be_resized_for_the_network(tmp_path):
    model = {"architecture": "test_vit", "base": "random"}
    plan = load_plan("demo").replace(model=model, recipe=PATCHES.replace(input_px=160))
    assert len(set(Scorer.load(base_of(plan), CPU).tiles(TILES))) == len(TILES)

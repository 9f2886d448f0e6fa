import numpy as np
import pytest
import torch

from fedpath.bundle import Model, export_bundle, read_bundle
from fedpath.errors import BundleError, PlanError
from fedpath.models.building import build_network, expected_normalisation
from helpers import SLIDES, model_of, random_model, save_bundle, scorer_of, texture


@pytest.mark.parametrize(("name", "count"), [("densenet-valid", 391_234), ("patch-cnn", 606_898)])
def test_parameter_counts(name, count):
    assert sum(p.numel() for p in build_network(name, SLIDES).parameters()) == count


def test_the_tissue_network():
    features = build_network("tissue-cnn", SLIDES).features
    assert sum(p.numel() for p in features.parameters()) == 22_560
    assert features(torch.zeros(1, 3, 360, 360)).numel() == 40_344


@pytest.mark.parametrize(("side", "cells"), [(279, 1), (295, 2), (1287, 64)])
def test_densenet_output_side(side, cells):
    with torch.inference_mode():
        logits = build_network("densenet-valid", SLIDES).eval().dense(torch.zeros(1, 3, side, side))
    assert logits.shape == (1, 2, cells, cells)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "mobilenetv3_small_050", "test_vit"])
def test_timm_backbones_round_trip_and_score(name):
    logits = scorer_of(random_model(SLIDES, name)).tiles(np.stack([texture(96, 96)] * 2))
    assert logits.shape == (2,) and logits[0] == pytest.approx(logits[1], abs=1e-5)


def test_normalisation_follows_the_pretrained_weights():
    assert expected_normalisation(build_network("resnet18", SLIDES)).mean == (0.485, 0.456, 0.406)


@pytest.mark.parametrize("name", ["resnet19", "resnet18.nonsense"])
def test_an_unknown_architecture_is_named(name):
    with pytest.raises(PlanError, match=name):
        build_network(name, SLIDES)


def test_a_model_that_gives_nan_is_an_error_not_a_negative():
    network = build_network("patch-cnn", SLIDES)
    network.window.bias.data.fill_(torch.nan)
    with pytest.raises(BundleError, match="not a number"):
        scorer_of(model_of(network, "patch-cnn", SLIDES)).tiles(texture(96, 96)[None])


def test_weights_of_another_architecture_are_refused():
    model = random_model()
    with pytest.raises(BundleError, match="do not fit resnet18"):
        scorer_of(Model(model.spec.replace(architecture="resnet18"), model.weights))


def test_a_bundle_round_trips_and_a_changed_byte_is_found(tmp_path):
    model = random_model()
    assert read_bundle(save_bundle(tmp_path, model))[1] == model
    (tmp_path / "weights.safetensors").write_bytes(model.weights[:-1] + b"\x01")
    with pytest.raises(BundleError, match="checksum"):
        read_bundle(tmp_path)


def test_pulling_never_overwrites_another_model(tmp_path):
    card, model = read_bundle(save_bundle(tmp_path / "new", random_model(seed=1)))
    with pytest.raises(BundleError, match="holds another model"):
        export_bundle(save_bundle(tmp_path / "old", random_model()), card, model, as_json=False)
    assert read_bundle(tmp_path / "old")[1] == random_model()

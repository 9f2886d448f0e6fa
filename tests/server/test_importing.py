"""What may be imported. A real import, and the gate after it, are among the federation's tests."""

import pytest

from fedpath.bundle import read_bundle
from fedpath.errors import BundleError, PlanError, StateError
from fedpath.models.building import build_network, parse_weights, weights_of
from fedpath.plan.loading import load_plan
from fedpath_server.hub.state import Hub
from fedpath_server.importing import import_model
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import base_model
from fedpath_server.rounds.origin import origin_of
from helpers import PATCHES, SLIDES, base_of, random_model, save_bundle

PLAN = load_plan("demo").replace(model={"architecture": "test_resnet", "base": "random"})


@pytest.fixture
def hub(tmp_path):
    return Hub.create(tmp_path / "hub", "localhost:1", 2, None)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "w.safetensors").write_bytes(random_model(architecture="test_resnet").weights)
    return tmp_path / "w.safetensors"


def test_an_import_names_what_it_lacks(hub, file):
    with pytest.raises(PlanError, match="Add --plan"):
        import_model(hub, None, file, None, None, ["a"])
    with pytest.raises(StateError, match="--trained-at"):
        import_model(hub, None, file, PLAN, None, [" "])
    with pytest.raises(StateError, match="use a short name"):
        import_model(hub, None, file, PLAN, "../up", ["a"])
    with pytest.raises(BundleError, match="cannot be read"):
        import_model(hub, None, file.with_name("absent"), PLAN, None, ["a"])
    assert Registry(hub).cards() == []


def test_a_classifier_for_other_classes_may_be_a_base_but_not_an_incumbent(hub, file):
    network = build_network("test_resnet", SLIDES)
    network.reset_classifier(1000)
    file.write_bytes(weights_of(network.state_dict()))
    base = base_of(PLAN.replace(model=PLAN.model.replace(base=str(file))))
    assert parse_weights(base.weights)[0]["conv1.0.weight"].equal(network.conv1[0].weight)
    with pytest.raises(PlanError, match=r"fc\.weight"):
        import_model(hub, None, file, PLAN, None, ["a"])


def test_weights_keep_their_training_sites_when_given_as_a_file(hub, tmp_path):
    registry, model = Registry(hub), random_model(PATCHES, "test_resnet")
    card, _ = read_bundle(save_bundle(tmp_path / "bundle", model))
    card = card.replace(lineage=card.lineage.replace(run=0, training_sites=["west"]))
    card.save(tmp_path / "bundle/model.json")
    (tmp_path / "loose").write_bytes(model.weights)
    beside, loose = (
        PLAN.replace(model=PLAN.model.replace(base=str(tmp_path / file)))
        for file in ("bundle/weights.safetensors", "loose")
    )
    assert origin_of(beside, registry).training_sites == ("west",)
    assert origin_of(loose, registry).training_sites == ()
    registry.add(card, model)
    assert origin_of(loose, registry).training_sites == ("west",)
    with pytest.raises(PlanError, match="m is a patch model"):
        base_model(loose.replace(name="m"), registry)

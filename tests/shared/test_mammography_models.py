"""The four networks for mammograms: their published shapes, their stages and their maps."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedpath.errors import PlanError
from fedpath.models.building import build_network
from fedpath.models.mammography import pieces
from fedpath.plan.mammography import STAGES, MammogramRecipe
from fedpath.plan.schema import Plan
from fedpath.plan.training import Training
from fedpath.records import validated

PUBLISHED = MammogramRecipe(modality="mammography")
FOUR = PUBLISHED.replace(size_px=(2677, 1942), mlo_size_px=(2974, 1748))


def count(network):
    """End2End's published count is without its patch classifier."""
    return sum(p.numel() for name, p in network.named_parameters() if "patch_head" not in name)


@pytest.mark.parametrize(
    ("name", "recipe", "arguments", "parameters"),
    [
        ("gmic", PUBLISHED, {}, 14_110_322),
        ("gmic", PUBLISHED, {"depth": 34}, 24_218_482),
        ("glam", PUBLISHED, {}, 24_086_128),
        ("four-view", FOUR, {}, 6_132_592),
        ("end2end", PUBLISHED.replace(size_px=(1152, 896)), {}, 19_437_378),
    ],
)
def test_published_sizes(name, recipe, arguments, parameters):
    """Shapes alone are followed here, forwards and backwards. The benchmark computes them."""
    views = 4 if name == "four-view" else 1
    with torch.device("meta"):
        network = build_network(name, recipe, arguments)
        images, targets = (
            torch.empty(2, max(views, 3), *recipe.shape),
            torch.empty(2, max(views, 2)),
        )
        losses = network.losses(images, targets, [None, *STAGES[name]][-1])
        losses.sum().backward()
        assert network(images).shape == (2, 2, views)[: 2 + (views > 1)]
    unused = [name for name, p in network.named_parameters() if p.grad is None]
    assert (count(network), losses.shape) == (parameters, (2,))
    assert all(name.startswith("patch_head") for name in unused)


def test_published_maps_and_crops():
    seen = []
    with torch.device("meta"):
        assert count(pieces.ResNet22(3)) == 2_799_536
        images = torch.empty(1, 3, *PUBLISHED.shape)
        maps = [tuple(own.shape[2:]) for own in pieces.ResNet22(3)(images)]
        views = build_network("four-view", FOUR).features(torch.empty(1, 4, *FOUR.shape))
        for name in ("gmic", "glam"):
            network = build_network(name, PUBLISHED)
            network.local.register_forward_hook(lambda _, x, y: seen.append((x[0].shape, y.shape)))
            network.losses(images, torch.empty(1, 2), "joint")
    assert maps == [(184, 120), (92, 60), (46, 30)]
    assert [tuple(view.shape[2:]) for view in views] == [(42, 31)] * 2 + [(47, 28)] * 2
    assert seen == [((6, 3, 256, 256), (6, 512, 8, 8)), ((1, 3, 512, 512), (1, 512, 128, 128))]


def test_windows_are_taken_in_turn_and_cropped_where_they_lie():
    maps = torch.zeros(2, 2, 12, 8)
    maps[0, 1, 7:9, 5:7], maps[0, 1, 1:3, 2:4] = 0.9, 0.4
    corners = pieces.best_windows(maps, 2, 2)
    assert corners.tolist() == [[[7, 5], [1, 2]], [[0, 0], [0, 0]]]
    crops = pieces.crops_at(maps[:, 1:], corners, 2)
    assert crops.mean((1, 2, 3)).tolist() == pytest.approx([0.9, 0.4, 0, 0])


def test_a_cell_is_drawn_at_the_centre_of_what_it_saw():
    network = pieces.ResNet22(3).eval()
    for parameter in network.parameters():
        parameter.data.fill_(0.01)
    image = torch.rand(1, 1, 1024, 1024, generator=torch.manual_seed(0), requires_grad=True)
    features = network(image)[1]
    features[0, :, 14, 17].sum().backward()
    cell = torch.zeros(1, *features.shape[2:])
    cell[0, 14, 17] = 1

    def centre(weights, step):
        return [
            np.average(np.indices(weights.shape)[i] + 0.5, weights=weights) * step for i in (0, 1)
        ]

    drawn = pieces.aligned(cell, 32, (1024, 1024))[0].numpy()
    assert centre(drawn, 8) == pytest.approx(centre(image.grad[0, 0].numpy(), 1), abs=2)


@given(st.integers(3, 60), st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any))
def test_each_stage_gets_a_round_in_order_and_only_the_last_is_validated(rounds, shares):
    stages = dict(zip(reversed(STAGES["glam"]), shares, strict=True))
    training = Training(rounds=rounds, stages=stages)
    plan = Plan(name="m", model={"architecture": "glam"}, recipe=PUBLISHED, training=training)
    taken = [training.stage(number, "glam") for number in range(1, rounds + 1)]
    assert list(dict.fromkeys(taken)) == [name for name in STAGES["glam"] if stages[name]]
    assert [plan.validates(n) for n in range(1, rounds + 1)] == [s == taken[-1] for s in taken]


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"recipe": {"modality": "mammogram"}}, '"mammography"'),
        ({"recipe": {"modality": "mammography", "mpp": 1}}, "recipe.mpp: unknown key"),
        ({"recipe": FOUR}, "only four-view"),
        ({"training": {"stages": {"patches": 1}}}, "global, local, joint"),
        ({"training": {"rounds": 2}}, "3 stages"),
        ({"model": {"architecture": "four-view"}}, "no pretrained"),
    ],
)
def test_plans_that_cannot_work(changes, advice):
    fields = {"name": "m", "model": {"architecture": "glam"}, "recipe": PUBLISHED}
    with pytest.raises(PlanError, match=advice):
        validated(Plan, fields | changes, "plan", PlanError)


def test_imagenet_fills_the_part_that_it_fits():
    import timm

    network = build_network("gmic", PUBLISHED, download=True)
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    assert all(t.equal(published[name]) for name, t in network.local.state_dict().items())
    with pytest.raises(PlanError, match="no narrowed gmic"):
        build_network("gmic", PUBLISHED, {"width": 0.5}, download=True)
    with pytest.raises(PlanError, match="crops: unknown key"):
        build_network("glam", PUBLISHED, {"crops": 2})

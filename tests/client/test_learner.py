"""One step of training: class weights, FedProx, batch statistics, optimisers and memory."""

import albumentations
import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from fedpath.errors import StateError
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.models.building import parse_weights
from fedpath.plan.training import Augmentation, Training
from fedpath_client.training.augmentation import augmenter, hue_turned, restained
from fedpath_client.training.learner import Learner
from fedpath_client.training.trainer import learning_rate
from helpers import CPU, PATCHES, random_model, scorer_of, texture, work_of

TILES = torch.from_numpy(np.stack([texture(96, 96, seed) - 9 * seed for seed in range(8)]))
LABELS = torch.tensor([0, 0, 0, 0, 0, 1, 1, 1])
WITHOUT_STATISTICS = random_model(PATCHES, "test_vit")
WITH_STATISTICS = random_model(PATCHES, "test_resnet")
SGD = Training(optimiser="sgd", batch_size=8, weight_decay=0)
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(learner, steps=1, rate=0.01):
    for _ in range(steps):
        learner.step(TILES, LABELS, rate)
    return parse_weights(learner.trained_weights())[0]


def distance(tensors, model):
    start = parse_weights(model.weights)[0]
    return sum((tensor - start[name]).square().sum().item() for name, tensor in tensors.items())


def run_out_of_memory_above(network, tiles):
    def check(_, inputs):
        if len(inputs[0]) > tiles:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(check)


def test_class_weights_are_those_of_weighted_cross_entropy():
    work = work_of(SGD.replace(class_weights={"tumour": 4}))
    learner = Learner(WITHOUT_STATISTICS, work, CPU)
    logits = learner.network(CPU.inputs(TILES, WITHOUT_STATISTICS.spec))
    expected = cross_entropy(logits, LABELS, torch.tensor([1.0, 4.0])).item()
    assert expected != pytest.approx(cross_entropy(logits, LABELS).item())
    assert learner.step(TILES, LABELS, 0).item() == pytest.approx(expected)


def test_fedprox_adds_the_gradient_of_its_penalty():
    start = parse_weights(WITHOUT_STATISTICS.weights)[0]
    first = trained(Learner(WITHOUT_STATISTICS, work_of(SGD), CPU))
    plain = trained(Learner(WITHOUT_STATISTICS, work_of(SGD), CPU), 2)
    held = trained(Learner(WITHOUT_STATISTICS, work_of(SGD, proximal_mu=50), CPU), 2)
    for name in start:
        pull = 0.01 * 50 * (first[name] - start[name])
        torch.testing.assert_close(held[name], plain[name] - pull, atol=1e-6, rtol=0)
    assert distance(held, WITHOUT_STATISTICS) < 0.9 * distance(plain, WITHOUT_STATISTICS)


@pytest.mark.parametrize(
    ("batch_norm", "round_number", "moves"),
    [("average", 10, True), ("settle", 8, True), ("settle", 9, False), ("frozen", 1, False)],
)
def test_batch_statistics_move_only_when_the_plan_says(batch_norm, round_number, moves):
    work = work_of(SGD.replace(rounds=10, batch_norm=batch_norm), round_number)
    tensors = trained(Learner(WITH_STATISTICS, work, CPU))
    statistics = {name: t for name, t in tensors.items() if "running" in name or "tracked" in name}
    assert (distance(statistics, WITH_STATISTICS) > 0) == moves
    assert distance(tensors, WITH_STATISTICS) > 0


@pytest.mark.parametrize("optimiser", ["adamw", "adam", "sgd", "rmsprop"])
def test_each_optimiser_lowers_the_loss(optimiser):
    learner = Learner(WITH_STATISTICS, work_of(Training(optimiser=optimiser)), CPU)
    losses = [learner.step(TILES, LABELS, 0.003).item() for _ in range(6)]
    assert losses[-1] < losses[0]


def test_running_out_of_memory_lowers_the_micro_batch_and_keeps_the_step():
    work = work_of(SGD.replace(class_weights={"tumour": 3}))
    cramped = Learner(WITHOUT_STATISTICS, work, CPU)
    run_out_of_memory_above(cramped.network, 3)
    torch.testing.assert_close(
        trained(cramped, 2), trained(Learner(WITHOUT_STATISTICS, work, CPU), 2)
    )
    assert cramped.micro_batch == 2
    run_out_of_memory_above(cramped.network, 1)
    with pytest.raises(StateError, match="too little free memory"):
        trained(cramped)


def test_a_cpu_takes_a_large_batch_in_pieces_from_the_start():
    model = random_model(PATCHES.replace(tile_px=360), "test_resnet")
    assert Learner(model, work_of(Training(batch_size=128)), CPU).micro_batch == 19


def test_scoring_too_goes_on_in_smaller_batches():
    scorer = scorer_of(WITH_STATISTICS)
    expected = scorer.tiles(TILES.numpy())
    run_out_of_memory_above(scorer._network, 3)
    assert scorer.tiles(TILES.numpy()) == pytest.approx(expected, abs=1e-5)


@NO_GPU
def test_a_gpu_repeats_itself_and_survives_a_real_shortage_of_memory():
    model, gpu = random_model(PATCHES, "resnet50"), Hardware.choose("cuda")
    tiles, labels = TILES.repeat(128, 1, 1, 1), LABELS.repeat(128)
    work = work_of(Training(batch_size=len(tiles)))
    torch.testing.assert_close(
        *(trained(Learner(model, work, gpu), 3) for _ in "12"), atol=0, rtol=0
    )
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
    try:
        learner = Learner(model, work, gpu)
        assert learner.step(tiles, labels, 1e-3).isfinite() and learner.micro_batch < len(tiles)
        assert len(Scorer.load(model, gpu).tiles(tiles.numpy())) == len(tiles)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_schedules():
    cosine = Training(rounds=4, learning_rate=0.1)
    assert learning_rate(work_of(cosine, 2), 100, 100) == pytest.approx(0.05)
    plateau = work_of(cosine.replace(schedule="plateau"), 4, rate_scale=0.1)
    assert [learning_rate(plateau, step, 100) for step in (0, 50)] == pytest.approx([0.001, 0.01])


@given(st.integers(0, 99), st.floats(1.05, 1.5))
def test_more_of_a_stain_darkens_tissue_and_leaves_glass(seed, gain):
    tile, none = texture(16, 16, seed), np.zeros(3)
    tile[0] = 255
    assert (restained(tile, np.ones(3), none) == tile).all()
    stronger = restained(tile, np.array([1, gain, 1]), none)
    assert (stronger[0] == 255).all() and (stronger[1:, :, 1] < tile[1:, :, 1]).all()


@pytest.mark.parametrize("name", [name for name in Augmentation.model_fields if name != "flips"])
def test_each_augmentation_acts_alone_and_repeats_with_its_seed(name):
    off = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0))
    tile = texture(96, 96)

    def views(settings):
        augment = augmenter(settings)
        augment.set_random_seed(1)
        return np.stack([augment(image=tile)["image"] for _ in range(8)])

    chosen = off.replace(**{name: 2 if name == "blur_sigma_px" else 0.2})
    assert (views(off) == tile).all() and (views(chosen) != tile).any()
    assert (views(chosen) == views(chosen)).all()


def test_turns_are_albumentations_own():
    tile, off = texture(40, 40), Augmentation(**dict.fromkeys(Augmentation.model_fields, 0))
    ours, theirs = augmenter(off.replace(flips=True)), albumentations.Compose([albumentations.D4()])
    for augment in (ours, theirs):
        augment.set_random_seed(0)
    assert all(
        np.array_equal(ours(image=tile)["image"], theirs(image=tile)["image"]) for _ in range(60)
    )


def test_hue_turns_as_in_hsv_and_noise_has_its_strength():
    tile = texture(64, 64)
    hues = [
        cv2.cvtColor(t, cv2.COLOR_RGB2HSV_FULL)[..., 0].mean() / 256
        for t in (tile, hue_turned(tile, -0.1))
    ]
    assert hues[1] - hues[0] == pytest.approx(-0.1, abs=0.01)
    augment = augmenter(
        Augmentation(**dict.fromkeys(Augmentation.model_fields, 0) | {"noise": 0.1})
    )
    augment.set_random_seed(0)
    grey = np.full((64, 64, 3), 128, np.uint8)
    noisy = np.array([augment(image=grey)["image"] for _ in range(200)])
    assert noisy.std(axis=(1, 2, 3)).max() == pytest.approx(25.5, rel=0.05)
    assert noisy.mean() == pytest.approx(128, abs=0.1)

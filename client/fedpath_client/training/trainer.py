"""Fine-tuning the shared model on one round's samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader

from fedpath.bundle import Model
from fedpath.errors import CohortError
from fedpath.inference.features import FeatureCache
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.terminal import progress
from fedpath_client.cohort.case import SetAside
from fedpath_client.training.batches import Batches
from fedpath_client.training.learner import SMALLEST_BATCH, Learner

_WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Trained:
    weights: bytes
    """Without the frozen ones."""
    loss: float
    tiles: int


def fine_tune(
    model: Model,
    batches: Batches,
    work: Train,
    hardware: Hardware,
    workers: int,
    rng: np.random.Generator,
    set_aside: SetAside,
    features: FeatureCache | None = None,
) -> Trained:
    torch.manual_seed(int(rng.integers(2**31)))
    learner = Learner(model, work, hardware, features)
    order: Sequence[int] = rng.permutation(len(batches)).tolist()
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=order,
        num_workers=workers,
        # Forking would copy the locks of the agent's network threads in whatever state they are.
        multiprocessing_context="spawn" if workers else None,
        pin_memory=hardware.device.type == "cuda",
    )

    loss_sum, seen = torch.zeros((), device=hardware.device), 0
    with progress(f"Training round {work.round}", len(batches)) as advance:
        for step, (tiles, labels, unreadable) in enumerate(loader):
            advance(1)
            for case, reason in unreadable:
                set_aside.add(case, reason)
            if len(labels) >= SMALLEST_BATCH:
                rate = learning_rate(work, step, len(batches))
                loss_sum += learner.step(tiles, labels, rate) * len(labels)
                seen += len(labels)
    if not seen:
        raise CohortError("No training sample could be read. The log names the cases.")
    return Trained(learner.trained_weights(), loss_sum.item() / seen, seen)


def learning_rate(work: Train, step: int, steps: int) -> float:
    """Each round warms up, because the optimiser starts it afresh."""
    training = work.training
    warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, max(1, steps // 4)))
    rate = training.learning_rate * work.rate_scale * warm_up
    if training.schedule != "cosine":
        return rate
    return rate * (1 + math.cos(math.pi * (work.round - 1 + step / steps) / training.rounds)) / 2

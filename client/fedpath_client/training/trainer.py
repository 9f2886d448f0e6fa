"""Fine-tuning the shared model on one round's samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader

from fedpath.bundle import Model
from fedpath.codes import Stage
from fedpath.errors import CohortError
from fedpath.inference.features import FeatureCache
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.terminal import log, progress
from fedpath_client.cohort.case import SetAside
from fedpath_client.training.batches import Batches
from fedpath_client.training.checkpoint import Checkpoint, Position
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
    checkpoint: Checkpoint | None = None,
) -> Trained:
    torch.manual_seed(int(rng.integers(2**31)))
    learner = Learner(model, work, hardware, features)
    order: Sequence[int] = rng.permutation(len(batches)).tolist()
    saved = checkpoint.load() if checkpoint else None
    done, seen = (saved[0].steps, saved[0].tiles) if saved else (0, 0)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=order[done:],
        num_workers=workers,
        # Forking would copy the locks of the agent's network threads in whatever state they are.
        multiprocessing_context="spawn" if workers else None,
        pin_memory=hardware.device.type == "cuda",
    )
    remaining = iter(loader)  # which draws a random number, so the saved state comes after it
    loss_sum = torch.zeros((), device=hardware.device)
    if saved:
        log.info("Resuming round %d after step %d of %d.", work.round, done, len(batches))
        set_aside.update(saved[0].set_aside)
        loss_sum += saved[1]["loss"].item()
        learner.restore(saved[1])

    def save() -> None:
        if checkpoint:
            position = Position(key=checkpoint.key, steps=done, tiles=seen, set_aside=set_aside)
            checkpoint.save(position, {**learner.state(), "loss": loss_sum})

    with progress(f"Training round {work.round}", len(batches), Stage.TRAINING) as advance:
        advance(done)
        for tiles, labels, targets, unreadable in remaining:
            for case, reason in unreadable:
                set_aside.add(case, reason)
            if len(labels) >= SMALLEST_BATCH:
                rate = learning_rate(work, done, len(batches))
                loss_sum += learner.step(tiles, labels, rate, targets) * len(labels)
                seen += len(labels)
            done += 1
            if checkpoint and checkpoint.is_due():
                save()
            try:
                advance(1)
            except Exception:  # an observer has called the work off, between two steps
                save()
                raise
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

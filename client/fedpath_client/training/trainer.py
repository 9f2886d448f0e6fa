"""Fine-tuning the shared model on one round's samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from fedpath.bundle import Model
from fedpath.errors import CohortError
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.models.building import load_network, parse_weights, weights_of
from fedpath.plan.schema import Training
from fedpath.terminal import progress
from fedpath_client.cohort.case import SetAside
from fedpath_client.modalities.interface import Modality
from fedpath_client.training.batches import Batches
from fedpath_client.training.sampling import Sample

_WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Trained:
    weights: bytes
    loss: float
    tiles: int


def fine_tune(
    model: Model,
    samples: Sequence[Sample],
    modality: Modality,
    work: Train,
    hardware: Hardware,
    workers: int,
    rng: np.random.Generator,
    set_aside: SetAside,
) -> Trained:
    training, round_number = work.training, work.round
    seed = int(rng.integers(2**31))
    torch.manual_seed(seed)
    tensors, tissue_model = parse_weights(model.weights)
    network = hardware.place(load_network(model.spec, tensors)).train()
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=training.weight_decay, fused=True
    )
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
    batches = Batches(samples, modality, training.augmentation, training.batch_size, seed)
    loader = DataLoader(
        batches,
        batch_size=None,
        num_workers=workers,
        # Forking would copy the locks of the agent's network threads in whatever state they are.
        multiprocessing_context="spawn" if workers else None,
        pin_memory=hardware.device.type == "cuda",
    )

    loss_sum, seen = torch.zeros((), device=hardware.device), 0
    with progress(f"Training round {round_number}", len(batches)) as advance:
        for step, (tiles, labels, unreadable) in enumerate(loader):
            advance(1)
            for case, reason in unreadable:
                set_aside.add(case, reason)
            if len(labels) < 2:  # batch normalisation needs two
                continue
            optimiser.param_groups[0]["lr"] = _rate(training, round_number, step, len(batches))
            with hardware.autocast():
                logits = network(hardware.inputs(tiles, model.spec.normalisation))
            loss = cross_entropy(logits.float(), labels.to(hardware.device, non_blocking=True))
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            loss_sum += loss.detach() * len(labels)
            seen += len(labels)
    if not seen:
        raise CohortError("No training sample could be read. The log names the cases.")
    return Trained(weights_of(network, tissue_model), loss_sum.item() / seen, seen)


def _rate(training: Training, round_number: int, step: int, steps: int) -> float:
    """A half cosine over the run. Each round warms up, because Adam starts it afresh."""
    done = (round_number - 1 + step / steps) / training.rounds
    warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, max(1, steps // 4)))
    return training.learning_rate * warm_up * (1 + math.cos(math.pi * done)) / 2

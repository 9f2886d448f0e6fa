"""A network and its optimiser: one step for each batch, in as many pieces as memory needs."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from fedpath.bundle import Model
from fedpath.errors import StateError
from fedpath.inference.features import FeatureCache, FrozenBackbone
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.models.building import Tensors, load_network, parse_weights, weights_of
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.training import Training
from fedpath.terminal import log

SMALLEST_BATCH = 2
"""Batch normalisation needs two."""
_CPU_PIXELS = 2_500_000
"""At once. A process that runs out of main memory is killed, and gets no second try."""


class Learner:
    def __init__(
        self, model: Model, work: Train, hardware: Hardware, features: FeatureCache | None = None
    ) -> None:
        spec, training = model.spec, work.training
        self._spec, self._hardware, self._mu = spec, hardware, work.proximal_mu
        self.network = network = hardware.place(load_network(spec, parse_weights(model.weights)[0]))
        self._stage = training.stage(work.round, spec.architecture)
        self._staged = staged = network if isinstance(network, StagedNetwork) else None

        def rests(name: str) -> bool:
            return spec.is_frozen(name) or bool(staged and not staged.trains(name, self._stage))

        for name, module in network.named_modules():
            is_settled = isinstance(module, _BatchNorm) and training.freezes_statistics(work.round)
            module.training = not (is_settled or rests(f"{name}."))
        for name, parameter in network.named_parameters():
            parameter.requires_grad = not rests(name)
        self._backbone = FrozenBackbone(network, spec, hardware, features) if spec.trained else None
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._shared = [p.detach().clone() for p in self._parameters] if self._mu else []
        self._optimiser = _optimiser(self._parameters, training)
        self._scaler = torch.GradScaler(
            hardware.device.type, enabled=hardware.dtype == torch.float16
        )
        weights = training.class_weights
        self._class_weights = torch.tensor([weights.normal, weights.tumour]).float()
        self._class_weights = self._class_weights.to(hardware.device)
        self.micro_batch = training.batch_size
        if hardware.device.type == "cpu":
            fitting = max(_CPU_PIXELS // math.prod(spec.recipe.shape), SMALLEST_BATCH)
            self.micro_batch = min(self.micro_batch, fitting)

    def step(
        self, tiles: Tensor, labels: Tensor, rate: float, targets: Tensor | None = None
    ) -> Tensor:
        """Returns the batch's mean loss."""
        labels = labels.to(self._hardware.device, non_blocking=True)
        targets = labels if targets is None else targets.to(labels.device, non_blocking=True)
        rate *= self._staged.rate_share(self._stage) if self._staged else 1
        while (loss := self._gradients(tiles, labels, targets)) is None:
            if self.micro_batch <= SMALLEST_BATCH:
                raise StateError(
                    f"{self._hardware.device} has too little free memory for {SMALLEST_BATCH} "
                    "tiles. Free some, or ask for a smaller network."
                )
            self.micro_batch = max(self.micro_batch // 2, SMALLEST_BATCH)
            log.warning("Out of memory. Going on with %d tiles at a time.", self.micro_batch)
        if self._mu:
            self._scaler.unscale_(self._optimiser)
            for parameter, shared in zip(self._parameters, self._shared, strict=True):
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - shared, alpha=self._mu)
        self._optimiser.param_groups[0]["lr"] = rate
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss

    def trained_weights(self) -> bytes:
        tensors = self.network.state_dict().items()
        return weights_of({name: t for name, t in tensors if not self._spec.is_frozen(name)})

    def state(self) -> Tensors:
        """All that the next step depends on."""
        state = {
            f"network/{n}": t
            for n, t in self.network.state_dict().items()
            if not self._spec.is_frozen(n)
        }
        for index, parameter in enumerate(self._parameters):
            for name, value in self._optimiser.state.get(parameter, {}).items():
                state[f"optimiser {index}/{name}"] = torch.as_tensor(value)
        for name, value in self._scaler.state_dict().items():
            state[f"scaler/{name}"] = torch.from_numpy(np.array(value))
        state["other/micro_batch"] = torch.tensor(self.micro_batch)
        state["other/random"] = torch.get_rng_state()
        if self._hardware.device.type == "cuda":
            state["other/gpu_random"] = torch.cuda.get_rng_state(self._hardware.device)
        return state

    def restore(self, state: Tensors) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in state.items():
            part, _, own = name.partition("/")
            parts[part][own] = tensor
        self.network.load_state_dict(parts["network"], strict=False)
        # A fused optimiser takes its moments to be laid out in memory as the parameters are.
        moments = {
            index: {
                name: torch.empty_like(parameter).copy_(t) if t.shape == parameter.shape else t
                for name, t in parts[f"optimiser {index}"].items()
            }
            for index, parameter in enumerate(self._parameters)
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        if parts["scaler"]:
            self._scaler.load_state_dict({name: t.item() for name, t in parts["scaler"].items()})
        self.micro_batch = int(parts["other"]["micro_batch"])
        torch.set_rng_state(parts["other"]["random"])
        if self._hardware.device.type == "cuda" and "gpu_random" in parts["other"]:
            torch.cuda.set_rng_state(parts["other"]["gpu_random"], self._hardware.device)

    def _gradients(self, tiles: Tensor, labels: Tensor, targets: Tensor) -> Tensor | None:
        """None if memory ran out. Leaving this frame frees what the attempt held."""
        self._optimiser.zero_grad()
        pieces = min(math.ceil(len(labels) / self.micro_batch), len(labels) // SMALLEST_BATCH)
        whole = self._class_weights[labels].sum()
        total = torch.zeros_like(whole)
        try:
            parts = (tensor.tensor_split(pieces) for tensor in (tiles, labels, targets))
            for some, truth, known in zip(*parts, strict=True):
                loss = (self._losses(some, truth, known) * self._class_weights[truth]).sum() / whole
                self._scaler.scale(loss).backward()
                total += loss.detach()
        except torch.OutOfMemoryError:
            return None
        return total

    def _losses(self, tiles: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        hardware, spec = self._hardware, self._spec
        with hardware.autocast():
            if self._staged:
                return self._staged.losses(hardware.inputs(tiles, spec), targets, self._stage)
            if self._backbone:
                logits = self._backbone.head(self._backbone.features(tiles))
            else:
                logits = self.network(hardware.inputs(tiles, spec))
        return cross_entropy(logits.float(), labels, reduction="none")


def _optimiser(parameters: Iterable[nn.Parameter], training: Training) -> torch.optim.Optimizer:
    decay = training.weight_decay
    match training.optimiser:
        case "adamw":
            return torch.optim.AdamW(parameters, weight_decay=decay, fused=True)
        case "adam":
            return torch.optim.Adam(parameters, weight_decay=decay, fused=True)
        case "sgd":
            return torch.optim.SGD(parameters, momentum=0.9, weight_decay=decay)
        case "rmsprop":
            from timm.optim import RMSpropTF  # TensorFlow's, with epsilon inside the root

            return RMSpropTF(list(parameters), alpha=0.9, eps=1.0, momentum=0.9, weight_decay=decay)

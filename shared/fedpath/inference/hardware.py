"""Where and at what precision a network runs."""

import os
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fedpath.errors import StateError
from fedpath.models.mammography.pieces import standardised
from fedpath.plan.mammography import MammogramRecipe
from fedpath.plan.recipe import NetworkSpec


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The type that autocast computes in; weights stay float32."""

    @classmethod
    def choose(cls, device: str = "auto", mixed_precision: bool = True) -> Self:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        if ("cuda:0" if device == "cuda" else device) not in present:
            raise StateError(f"Device {device!r} is not present. Use auto, {', '.join(present)}.")
        chosen = torch.device(device)
        if chosen.type == "cuda":
            _prefer_repeatable_kernels()
            torch.backends.cudnn.allow_tf32 = mixed_precision  # which keeps only 10 bits
        return cls(chosen, _native_half_type(chosen) if mixed_precision else torch.float32)

    def try_out(self) -> None:
        """A GPU can be listed and still fail, with a wrong driver or too old a chip."""
        try:
            (torch.ones(1, device=self.device) + 1).item()
        except RuntimeError as cause:
            raise StateError(
                f"{self.device} cannot compute ({cause}). Install a PyTorch that fits its driver."
            ) from None

    def place(self, network: nn.Module) -> nn.Module:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def inputs(self, images: Tensor, spec: NetworkSpec) -> Tensor:
        """From batch x height x width x RGB bytes, which is already the channels-last layout."""
        if isinstance(spec.recipe, MammogramRecipe):
            return self._grey_inputs(images, None if spec.recipe.standardise else spec)
        levels = [spec.normalisation.mean, spec.normalisation.std]
        # A whole row of each, since broadcasting over three values at a time is slow.
        rows = (torch.tensor(levels) * 255).unsqueeze(1).repeat(1, images.shape[2], 1)
        mean, std = rows.to(self.device, non_blocking=True)
        pixels = images.to(self.device, non_blocking=True).float()
        pixels = pixels.sub_(mean).div_(std).permute(0, 3, 1, 2)
        if (side := spec.recipe.input_px) is None:
            return pixels
        resized: Tensor = interpolate(pixels, side, mode="bilinear", antialias=True)
        return resized

    def _grey_inputs(self, images: Tensor, spec: NetworkSpec | None) -> Tensor:
        """From 16 bits, with a channel for each view. A single view serves as all three colours."""
        pixels = images.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float().div_(65535)
        if spec is None:
            pixels = standardised(pixels)
        else:
            pixels = pixels.sub_(fmean(spec.normalisation.mean)).div_(fmean(spec.normalisation.std))
        return pixels.expand(-1, 3, -1, -1) if pixels.shape[1] == 1 else pixels

    @property
    def arithmetic(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        return f"{self.device}, {self.arithmetic}"


def _prefer_repeatable_kernels() -> None:
    """PyTorch warns of any operation that has no such kernel."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def _native_half_type(device: torch.device) -> torch.dtype:
    """Emulated bfloat16 is slower than float32, so only real support counts."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

"""A plan's augmentation in albumentations' own transforms, and MONAI's training loop."""

import albumentations
import cv2
import torch


def augmenter(settings):
    steps = [albumentations.D4(p=1)] if settings.flips else []
    if settings.scale:
        scale, mirror = (1 - settings.scale, 1 + settings.scale), cv2.BORDER_REFLECT_101
        steps.append(albumentations.Affine(scale, keep_ratio=True, border_mode=mirror, p=1))
    if settings.stain:
        shifts = {"intensity_shift_range": (-settings.stain / 4, settings.stain / 4)}
        gains = {"intensity_scale_range": (1 - settings.stain, 1 + settings.stain)}
        steps.append(albumentations.HEStain("preset", "ruifrok", **gains, **shifts, p=1))
    colour = settings.model_dump(include={"brightness", "contrast", "saturation", "hue"})
    steps.append(albumentations.ColorJitter(**colour, p=0.8))
    if settings.noise:
        steps.append(albumentations.GaussNoise(std_range=(0, settings.noise), p=0.5))
    if settings.blur_sigma_px:
        sigma = (settings.blur_sigma_px / 10, settings.blur_sigma_px)
        steps.append(albumentations.GaussianBlur(sigma_limit=sigma, p=0.5))
    return albumentations.Compose(steps)


def fit(network, batches, training, rate_at):
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=training.weight_decay, fused=True
    )
    network.train()
    for step, (tiles, labels) in enumerate(batches):
        optimiser.zero_grad()
        labels = labels.to(network.device, non_blocking=True)
        torch.nn.functional.cross_entropy(network(tiles), labels).backward()
        optimiser.param_groups[0]["lr"] = rate_at(step, len(batches))
        optimiser.step()

"""Reading and augmenting samples, a batch at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from fedpath.errors import CaseError
from fedpath.plan.training import Augmentation
from fedpath_client.cohort.case import Case
from fedpath_client.modalities.interface import Modality
from fedpath_client.training.sampling import Sample


class Batch(NamedTuple):
    tiles: Tensor
    labels: Tensor
    targets: Tensor
    unreadable: list[tuple[Case, str]]


class Batches(Dataset[Batch]):
    """Each batch has its own seed, so it is the same whichever process makes it."""

    def __init__(
        self,
        samples: Sequence[Sample],
        modality: Modality,
        augmentation: Augmentation,
        batch_size: int,
        seed: int,
    ) -> None:
        self._samples, self._modality, self._seed = samples, modality, seed
        self._count = math.ceil(len(samples) / batch_size)
        self._augment = modality.augmenter(augmentation)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        self._augment.set_random_seed(self._seed + index)
        tiles, labels, targets, unreadable = [], [], [], []
        # Dealt like cards, so there is no small last batch to upset batch normalisation.
        for case, x, y, tumour in self._samples[index :: self._count]:
            try:
                tiles.append(self._augment(image=self._modality.read_tile(case, x, y))["image"])
                labels.append(int(tumour))
                targets.append(self._modality.targets(case, x, y))
            except CaseError as error:
                unreadable.append((case, str(error)))
        pixels, known = (torch.from_numpy(np.array(arrays)) for arrays in (tiles, targets))
        return Batch(pixels, torch.tensor(labels), known, unreadable)

"""Loose patch images: each case is one tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from fedpath.arrays import Pixels, Points
from fedpath.errors import CaseError
from fedpath.imaging.patch import read_patch
from fedpath.inference.scorer import Scorer, threshold_logit
from fedpath.metrics.statistics import Outcome
from fedpath.plan.recipe import Recipe
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.interface import Finding


@dataclass(frozen=True)
class Patches:
    recipe: Recipe

    def offers(self, case: Case, tumour: bool) -> bool:
        return case.positive == tumour

    def locate(
        self, case: Case, normal: int, tumour: int, rng: np.random.Generator
    ) -> tuple[Points, Points]:
        return np.zeros((normal, 2)), np.zeros((tumour, 2))

    def read_tile(self, case: Case, x: float = 0, y: float = 0) -> Pixels:
        return read_patch(case.path, self.recipe, case.mpp)

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        threshold = threshold_logit(scorer.spec.thresholds)
        whole = [shapely.box(0, 0, self.recipe.tile_px, self.recipe.tile_px)]
        size = scorer.batch_size  # which falls if memory runs out
        for start in range(0, len(cases), size):
            tiles = {}
            for case in cases[start : start + size]:
                try:
                    tiles[case] = self.read_tile(case)
                except CaseError as error:
                    set_aside.add(case, error)
            logits = scorer.tiles(np.stack(list(tiles.values()))).tolist() if tiles else []
            for case, logit in zip(tiles, logits, strict=True):
                wrong = logit >= threshold and not case.positive
                outcome = Outcome(case.patient, case.positive, logit)
                yield Finding(case, outcome, 1, whole if wrong else ())

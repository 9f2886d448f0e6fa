"""Loose patch images: each case is one tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from fedpath.arrays import Pixels
from fedpath.errors import CaseError
from fedpath.imaging.patch import read_patch
from fedpath.inference.lanes import in_lanes
from fedpath.inference.scorer import Scorer
from fedpath.logits import logit_of
from fedpath.plan.recipe import Recipe
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.evaluation.outcomes import case_outcome
from fedpath_client.modalities.interface import Finding, OneSample, Stained


@dataclass(frozen=True)
class Patches(OneSample, Stained):
    recipe: Recipe

    def read_tile(self, case: Case, x: float = 0, y: float = 0) -> Pixels:
        return read_patch(case.path, self.recipe, case.mpp)

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        threshold = logit_of(scorer.spec.thresholds.calling_probability)
        whole = [shapely.box(0, 0, self.recipe.tile_px, self.recipe.tile_px)]
        size = scorer.batch_size  # which falls if memory runs out
        batches = [cases[start : start + size] for start in range(0, len(cases), size)]
        for scored in in_lanes(partial(self._score, scorer), batches):
            for case, logit in scored.items():
                if isinstance(logit, CaseError):
                    set_aside.add(case, logit)
                    continue
                outcome = case_outcome(case, logit, threshold)
                wrong = outcome.called and not case.positive
                yield Finding(case, outcome, 1, whole if wrong else ())

    def _score(self, scorer: Scorer, cases: Sequence[Case]) -> dict[Case, float | CaseError]:
        tiles = {}
        failed: dict[Case, float | CaseError] = {}
        for case in cases:
            try:
                tiles[case] = self.read_tile(case)
            except CaseError as error:
                failed[case] = error
        logits = scorer.tiles(np.stack(list(tiles.values()))).tolist() if tiles else []
        return failed | dict(zip(tiles, logits, strict=True))

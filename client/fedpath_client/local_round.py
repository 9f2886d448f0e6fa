"""A site's share of one round: mine if it is due, draw samples, and fine-tune."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpath.bundle import Model, sha256
from fedpath.imaging.cache import TileCache
from fedpath.inference.features import FeatureCache
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.messages.replies import Update
from fedpath.messages.tasks import Train
from fedpath.terminal import log
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.selection import in_subgroup
from fedpath_client.hard_negatives import HardNegatives
from fedpath_client.mining import mine, mining_model
from fedpath_client.modalities.choice import modality_for
from fedpath_client.modalities.interface import Modality
from fedpath_client.review.corrections import Standing, benign_regions, with_doubts
from fedpath_client.training.batches import Batches
from fedpath_client.training.checkpoint import Checkpoint
from fedpath_client.training.sampling import draw_samples, with_mined
from fedpath_client.training.trainer import fine_tune


@dataclass(frozen=True)
class Outcome:
    update: Update
    weights: bytes
    used: list[Case]
    """The cases that the weights rest on."""
    minable: list[Case]


@dataclass(frozen=True)
class LocalTraining:
    site: str
    mined_folder: Path
    hardware: Hardware
    workers: int
    min_patients: int
    tiles: TileCache | None = None
    features: FeatureCache | None = None

    def run_round(
        self,
        work: Train,
        model: Model,
        cases: Sequence[Case],
        checkpoint: Checkpoint | None = None,
        marks: Standing | None = None,
    ) -> Outcome:
        spec, training, set_aside = model.spec, work.training, SetAside()
        cases = with_doubts(cases, marks or {})
        modality = modality_for(
            *(spec.recipe, spec.architecture, cases, self.tiles),
            stage=training.stage(work.round, spec.architecture),
            tissue_model=Scorer.load_tissue_model(model, self.hardware),
            slide_labels=training.slide_labels,
        )
        draw = (work.round - 1) % training.draws + 1 if spec.trained else work.round
        mining_rng, rng, _ = self._generators(work, work.round)
        *_, draw_rng = self._generators(work, draw)

        minable = [case for case in self._to_mine(work, cases) if modality.offers(case, False)]
        mined = self._mined(work, model, minable, modality, mining_rng, checkpoint)
        if mined.round == work.round:
            set_aside.update(dict.fromkeys(mined.failed, "it could not be mined"))
        regions = [
            (case, region)
            for case in minable
            for region in mined.regions(case)
            if not region.intersects(case.doubted)
        ]
        benign = benign_regions(cases, marks or {}, modality, set_aside)
        ordinary = draw_samples(cases, modality, training, draw_rng, set_aside)
        samples = with_mined(ordinary, regions, training, work.mining.share, rng, benign)
        seed = int(draw_rng.integers(2**31))
        batches = Batches(samples, modality, training.augmentation, training.batch_size, seed)
        trained = fine_tune(
            model,
            batches,
            work,
            self.hardware,
            self.workers,
            rng,
            set_aside,
            self.features,
            checkpoint,
        )
        hard = sum(new is not old for new, old in zip(samples, ordinary, strict=True))
        log.info(
            "Round %d: loss %.4f on %d tiles, %d of them from %d mined and %d marked regions.",
            *(work.round, trained.loss, trained.tiles, hard, len(regions), len(benign)),
        )
        update = Update(
            weights_sha256=sha256(trained.weights),
            tiles=trained.tiles,
            loss=trained.loss if math.isfinite(trained.loss) else None,
            mined_regions=len(regions),
            set_aside=len(set_aside),
            can_mine=bool(minable),
        )
        used = [sample.case for sample in samples if sample.case.path not in set_aside]
        return Outcome(update, trained.weights, used, minable)

    def _generators(self, work: Train, number: int) -> list[np.random.Generator]:
        return np.random.default_rng([work.seed, number, *self.site.encode()]).spawn(3)

    def _to_mine(self, work: Train, cases: Sequence[Case]) -> list[Case]:
        """None of a small subgroup, or naming one would show whether some patient is here."""
        if not work.mining.enabled:
            return []
        chosen = in_subgroup(cases, work.mining.subgroup)
        patients = len({case.patient for case in chosen})
        if patients >= self.min_patients:
            return chosen
        log.info(
            "Not mining: %d training patients have %s, and min_patients is %d.",
            *(patients, work.mining.subgroup, self.min_patients),
        )
        return []

    def _mined(
        self,
        work: Train,
        model: Model,
        cases: Sequence[Case],
        modality: Modality,
        rng: np.random.Generator,
        checkpoint: Checkpoint | None,
    ) -> HardNegatives:
        record = self.mined_folder / f"{work.run}.json"
        mined = HardNegatives.load(record) if record.exists() else HardNegatives()
        if cases and work.mining.is_due(work.round) and mined.round < work.round:
            scorer = Scorer.load(mining_model(model, work.mining), self.hardware, self.features)
            budget = work.mining.max_tiles

            def pause(so_far: Callable[[], HardNegatives]) -> None:
                if checkpoint and checkpoint.is_due():
                    so_far().save(record)

            failed = SetAside()
            mined = mine(mined, work.round, cases, modality, scorer, budget, rng, failed, pause)
            mined = mined.replace(failed=tuple(failed))
            mined.save(record)
        return mined

"""The three things that a site does when asked: train, validate, and judge a candidate."""

import math
from collections.abc import Sequence

import numpy as np

from fedpath.bundle import Model, sha256
from fedpath.errors import FedpathError
from fedpath.imaging.cache import TileCache
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.inference.screen import screen_for
from fedpath.messages.replies import Assessment, Reason, Update
from fedpath.messages.tasks import Compare, Train, Validate
from fedpath.metrics.bootstrap import compare
from fedpath.metrics.figures import Undefined
from fedpath.plan.schema import Evaluation
from fedpath.terminal import log
from fedpath_client.agent.disclosure import Disclosures, Look, suppressed, withheld
from fedpath_client.cohort.case import Case, SetAside, Split
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.evaluation.models import outcomes_on_same_cases
from fedpath_client.mining import HardNegatives, mine
from fedpath_client.modalities.choice import modality_for
from fedpath_client.site import Site
from fedpath_client.training.sampling import draw_samples
from fedpath_client.training.trainer import fine_tune


class DeclinedError(FedpathError):
    """The site will not do a task. The message stays in its log; the reason is sent."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Duties:
    def __init__(self, site: Site) -> None:
        self._site, self._settings = site, site.settings
        self._cache = TileCache(site.folder / "cache", int(site.settings.cache_gb * 1e9))
        self._disclosures = site.disclosures_file
        self.hardware = Hardware.choose(site.settings.device, site.settings.precision == "mixed")

    def train(self, work: Train, model: Model) -> tuple[Update, bytes]:
        cases, set_aside = self._cases("train"), SetAside()
        self._require_patients(cases)
        recipe = model.spec.recipe
        screen = screen_for(recipe, Scorer.load_tissue_model(model, self.hardware))
        modality = modality_for(
            recipe, self._cache, screen, slide_labels=work.training.slide_labels
        )
        seed = [work.seed, work.round, *self._site.name.encode()]
        mining_rng, rng = np.random.default_rng(seed).spawn(2)

        record = self._site.folder / "mined" / f"{work.run}.json"
        mined = HardNegatives.load(record) if record.exists() else HardNegatives()
        if work.mining.is_due(work.round) and mined.round < work.round:
            scorer, budget = Scorer.load(model, self.hardware), work.mining.max_tiles
            mined = mine(mined, work.round, cases, modality, scorer, budget, mining_rng, set_aside)
            mined.save(record)
            del scorer  # training needs the memory

        draw = draw_samples(
            cases, modality, work.training, mined, work.mining.share, rng, set_aside
        )
        workers = self._settings.workers(on_gpu=self.hardware.device.type == "cuda")
        trained = fine_tune(
            model, draw.samples, modality, work, self.hardware, workers, rng, set_aside
        )
        self._require_patients([s.case for s in draw.samples if s.case.path not in set_aside])
        log.info(
            "Round %d: loss %.4f on %d tiles, %d of them from %d mined regions.",
            *(work.round, trained.loss, trained.tiles, draw.mined_samples, draw.mined_regions),
        )
        update = Update(
            weights_sha256=sha256(trained.weights),
            tiles=trained.tiles,
            loss=trained.loss if math.isfinite(trained.loss) else None,
            mined_regions=draw.mined_regions,
            set_aside=len(set_aside),
        )
        return update, trained.weights

    def validate(self, work: Validate, models: Sequence[Model]) -> Assessment:
        return self._assess(self._cases("val"), models, work.evaluation)

    def compare(self, work: Compare, models: Sequence[Model]) -> Assessment:
        """The same question on the same cases gets the stored answer, and costs no look."""
        cases = self._cases("test")
        question = sha256("".join([work.digest(), *(m.spec.digest() for m in models)]).encode())
        cohort = sha256(repr([(case.patient, case.revision()) for case in cases]).encode())
        disclosures = Disclosures.open(self._disclosures)
        if answer := disclosures.earlier_answer(question, cohort):
            return answer
        if len(disclosures.looks) >= self._settings.look_budget:
            raise DeclinedError(
                Reason.LOOKS_SPENT,
                f"All {self._settings.look_budget} looks are spent. To allow more, "
                "raise look_budget in site.toml.",
            )
        answer = self._assess(cases, models, work.evaluation)
        disclosures = Disclosures.open(self._disclosures)
        look = Look(question=question, cohort=cohort, answer=answer)
        disclosures.replace(looks=(*disclosures.looks, look)).save(self._disclosures)
        return answer

    def _assess(
        self, cases: Sequence[Case], models: Sequence[Model], evaluation: Evaluation
    ) -> Assessment:
        set_aside, minimum = SetAside(), self._settings.min_patients
        scorers = (Scorer.load(model, self.hardware) for model in models)
        outcomes = outcomes_on_same_cases(scorers, cases, set_aside, self._cache)
        comparison = compare(outcomes, evaluation)
        log.info("Scored %d cases: %s", len(outcomes[0]), comparison.figures[0].summary())

        hashes = [model.spec.weights_sha256 for model in models]
        patients = {outcome.patient for outcome in outcomes[0]}
        disclosures = Disclosures.open(self._disclosures)
        comparison = suppressed(comparison, minimum)
        if disclosures.reveals_few(hashes, patients, minimum):
            comparison = withheld(comparison, Undefined.SMALL_CHANGE)
        if comparison.figures[0].auc:
            disclosures.after_disclosing(hashes, patients).save(self._disclosures)
        return Assessment(comparison=comparison, set_aside=len(set_aside))

    def _cases(self, split: Split) -> list[Case]:
        """Read afresh for each task, so that a corrected manifest needs no restart."""
        cases = self._site.split(read_manifest(self._site.manifest))
        return [case for case in cases if case.split == split]

    def _require_patients(self, cases: Sequence[Case]) -> None:
        patients = len({case.patient for case in cases})
        if patients < self._settings.min_patients:
            raise DeclinedError(
                Reason.FEW_PATIENTS,
                f"Training would rest on {patients} patients, and min_patients is "
                f"{self._settings.min_patients}. Add cases to the train split.",
            )

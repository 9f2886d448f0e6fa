"""What a site does when asked: train, validate, judge a candidate, and score for the matrix."""

from collections.abc import Sequence

from fedpath.appearance import Appearance
from fedpath.bundle import Model, sha256
from fedpath.imaging.cache import TileCache
from fedpath.inference.features import FeatureCache
from fedpath.inference.heatmap_cache import HeatmapCache
from fedpath.inference.scorer import Scorer
from fedpath.messages.replies import Assessment, Reason, Result, Update
from fedpath.messages.tasks import Job, Score, Survey, Train, Validate
from fedpath.metrics.calls import sweep
from fedpath.metrics.outcome import Outcome
from fedpath.plan.schema import Evaluation
from fedpath.terminal import log
from fedpath_client.agent.assessing import Assessor
from fedpath_client.agent.disclosure import Disclosures, Look, may_disclose
from fedpath_client.agent.outbox import Outbox
from fedpath_client.agent.policy import DeclinedError
from fedpath_client.agent.resources import claim_hardware
from fedpath_client.agent.survey import survey
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.selection import validation_cases
from fedpath_client.evaluation.models import outcomes_on_same_cases
from fedpath_client.evaluation.outcomes import case_outcome
from fedpath_client.local_round import LocalTraining
from fedpath_client.review.corrections import Standing, marks_on, patients_by_judgement
from fedpath_client.review.marks import Marks
from fedpath_client.site import Site
from fedpath_client.training.checkpoint import Checkpoint


class Duties:
    def __init__(self, site: Site) -> None:
        self._site, self._settings = site, site.settings
        self._cache = TileCache(site.folder / "cache", int(site.settings.cache_gb * 1e9))
        self._features = FeatureCache(
            site.folder / "features", int(site.settings.features_gb * 1e9)
        )
        self._heatmaps = HeatmapCache(site.folder / "heatmaps")
        self._disclosures = site.disclosures_file
        self.hardware = claim_hardware(site.settings)
        self._outbox = Outbox(site.folder / "work")
        self._training = LocalTraining(
            site=site.name,
            mined_folder=site.mined_folder,
            hardware=self.hardware,
            workers=site.settings.workers(on_gpu=self.hardware.device.type == "cuda"),
            min_patients=site.settings.min_patients,
            tiles=self._cache,
            features=self._features,
        )

    def perform(self, job: Job, models: Sequence[Model]) -> tuple[Result, bytes]:
        """With an update's weights. The policy has already matched the work to the role."""
        work, site = job.work, self._site
        if isinstance(work, Survey):
            return survey(site, work, self.hardware), b""
        marks: Standing = {}
        if isinstance(work, Train):
            cases = site.training_cases(work.cohort, work.seed)
            marks = marks_on(cases, Marks(site.folder))
        elif isinstance(work, Validate):
            cases = validation_cases(site.cases(), work.cohort)
        elif isinstance(work, Score) and self._settings.role == "train":
            cases = [case for case in site.cases() if work.cases in ("all", case.split)]
        else:
            return self._look(work.evaluation, models), b""

        marked = [mark.id for own in marks.values() for mark in own]
        key = sha256(f"{job.digest()} {self._circumstances(cases)} {marked}".encode())
        if done := self._outbox.recall(work.kind, key):
            return done
        seconds = 60 * self._settings.checkpoint_minutes
        checkpoint = Checkpoint(site.folder / "work/checkpoint.safetensors", key, seconds)
        if isinstance(work, Train):
            done = self._train(work, models[0], cases, marks, checkpoint)
        elif isinstance(work, Validate):
            done = self._validate(work, models, cases), b""
        else:
            done = self._assess(cases, work.cases, models, work.evaluation)[0], b""
        self._outbox.keep(work.kind, key, *done)
        if isinstance(work, Train):
            checkpoint.discard()
        return done

    def _circumstances(self, cases: Sequence[Case]) -> str:
        """A digest of all at this site on which an answer depends."""
        rows = [(case.patient, case.revision(), case.size, case.subgroups) for case in cases]
        policy = self._settings.min_patients, self._settings.subgroups, self.hardware.arithmetic
        return sha256(repr((rows, policy)).encode())

    def _train(
        self,
        work: Train,
        model: Model,
        cases: Sequence[Case],
        marks: Standing,
        checkpoint: Checkpoint,
    ) -> tuple[Update, bytes]:
        self._require_patients(cases)
        self._site.note_training(cases)
        outcome = self._training.run_round(work, model, cases, checkpoint, marks)
        self._require_patients(outcome.used)
        update, patients = outcome.update, {case.patient for case in outcome.minable}
        minimum = self._settings.min_patients
        if patients and not may_disclose(self._disclosures, "mined regions", patients, minimum):
            update = update.replace(mined_regions=None)
        reviewed = {
            judgement: len(whose)
            for judgement, whose in patients_by_judgement(marks).items()
            if may_disclose(self._disclosures, f"marked {judgement}", whose, minimum)
        }
        return update.replace(reviewed=reviewed), outcome.weights

    def _validate(
        self, work: Validate, models: Sequence[Model], cases: Sequence[Case]
    ) -> Assessment:
        split = f"fold {work.cohort.fold} of {work.cohort.folds}" if work.cohort.folds else "val"
        answer, outcomes = self._assess(cases, split, models, work.evaluation.replace(subgroups={}))
        return answer.replace(sweep=sweep(outcomes)) if answer.comparison.figures[0].auc else answer

    def _look(self, evaluation: Evaluation, models: Sequence[Model]) -> Assessment:
        """At a held-out site. The same question on the same cases gets the stored answer, free."""
        cases = self._site.cases()
        question, cohort = _question(evaluation, models), self._circumstances(cases)
        disclosures = Disclosures.open(self._disclosures)
        if answer := disclosures.earlier_answer(question, cohort):
            return answer
        if len(disclosures.looks) >= self._settings.look_budget:
            raise DeclinedError(
                Reason.LOOKS_SPENT,
                f"All {self._settings.look_budget} looks are spent. To allow more, "
                "raise look_budget in site.toml.",
            )
        answer, _ = self._assess(cases, "test", models, evaluation)
        disclosures = Disclosures.open(self._disclosures)
        opening = _question(evaluation, models[:1])
        look = Look(question=question, cohort=cohort, answer=answer, opening=opening)
        disclosures.replace(looks=(*disclosures.looks, look)).save(self._disclosures)
        return answer

    def _assess(
        self, cases: Sequence[Case], split: str, models: Sequence[Model], evaluation: Evaluation
    ) -> tuple[Assessment, list[Outcome]]:
        """With the first model's outcomes."""
        set_aside, disclosures = SetAside(), Disclosures.open(self._disclosures)
        assessor = Assessor(disclosures, self._settings.min_patients, self._settings.subgroups)
        # Counts are the same for any weights, so a split's changes are watched across all of them.
        listed = assessor.vet([*map(case_outcome, cases)], evaluation.subgroups, [split])
        chosen = [case for case in cases if case.patient in listed.patients]
        scorers = (Scorer.load(model, self.hardware, self._features) for model in models)
        outcomes = outcomes_on_same_cases(scorers, chosen, set_aside, self._cache, self._heatmaps)
        hashes = [model.spec.weights_sha256 for model in models]
        outcomes, comparison, subgroups = assessor.assess(outcomes, hashes, evaluation, listed)
        disclosures.save(self._disclosures)
        counted = {outcome.patient for outcome in outcomes[0]}
        held_back = [c for c in cases if c.patient not in counted and c.path not in set_aside]
        for case in held_back:
            log.info("Held back until more patients have changed: row %s, %s", case.row, case.path)
        slides = [(o.patient, o.appearance) for o in outcomes[0] if o.appearance]
        minimum = self._settings.min_patients
        answer = Assessment(
            comparison=comparison,
            set_aside=len(set_aside),
            held_back=len(held_back),
            subgroups=subgroups,
            arithmetic=self.hardware.arithmetic,
            appearance=Appearance.of(slides, minimum) if comparison.figures[0].cases else None,
        )
        return answer, outcomes[0]

    def _require_patients(self, cases: Sequence[Case]) -> None:
        patients = len({case.patient for case in cases})
        if patients < self._settings.min_patients:
            raise DeclinedError(
                Reason.FEW_PATIENTS,
                f"Training would rest on {patients} patients, and min_patients is "
                f"{self._settings.min_patients}. Add cases to the train split.",
            )


def _question(evaluation: Evaluation, models: Sequence[Model]) -> str:
    return sha256("".join([evaluation.digest(), *(m.spec.digest() for m in models)]).encode())

"""What a site does when asked: train, validate, judge a candidate, and score for the matrix."""

from collections.abc import Sequence

from fedpath.bundle import Model, sha256
from fedpath.errors import FedpathError
from fedpath.imaging.cache import TileCache
from fedpath.inference.features import FeatureCache
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.messages.replies import Assessment, Reason, Update
from fedpath.messages.tasks import Score, Train, Validate
from fedpath.metrics.calls import sweep
from fedpath.metrics.outcome import Outcome
from fedpath.plan.schema import Evaluation
from fedpath_client.agent.assessing import Assessor
from fedpath_client.agent.disclosure import Disclosures, Look, may_disclose
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.selection import validation_cases
from fedpath_client.evaluation.models import outcomes_on_same_cases
from fedpath_client.local_round import LocalTraining
from fedpath_client.site import Site


class DeclinedError(FedpathError):
    """The site will not do a task. The message stays in its log; the reason is sent."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Duties:
    def __init__(self, site: Site) -> None:
        self._site, self._settings = site, site.settings
        self._cache = TileCache(site.folder / "cache", int(site.settings.cache_gb * 1e9))
        self._features = FeatureCache(
            site.folder / "features", int(site.settings.features_gb * 1e9)
        )
        self._disclosures = site.disclosures_file
        self.hardware = Hardware.choose(site.settings.device, site.settings.precision == "mixed")
        self._training = LocalTraining(
            site=site.name,
            mined_folder=site.folder / "mined",
            hardware=self.hardware,
            workers=site.settings.workers(on_gpu=self.hardware.device.type == "cuda"),
            min_patients=site.settings.min_patients,
            tiles=self._cache,
            features=self._features,
        )

    def train(self, work: Train, model: Model) -> tuple[Update, bytes]:
        cases = self._site.training_cases(work.cohort, work.seed)
        self._require_patients(cases)
        outcome = self._training.run_round(work, model, cases)
        self._require_patients(outcome.used)
        update, patients = outcome.update, {case.patient for case in outcome.minable}
        minimum = self._settings.min_patients
        if patients and not may_disclose(self._disclosures, "mined regions", patients, minimum):
            update = update.replace(mined_regions=None)
        return update, outcome.weights

    def validate(self, work: Validate, models: Sequence[Model]) -> Assessment:
        cases = validation_cases(self._site.cases(), work.cohort)
        answer, outcomes = self._assess(cases, models, work.evaluation.replace(subgroups={}))
        return answer.replace(sweep=sweep(outcomes)) if answer.comparison.figures[0].auc else answer

    def score(self, work: Score, models: Sequence[Model]) -> Assessment:
        """At a training site."""
        cases = [case for case in self._site.cases() if work.cases in ("all", case.split)]
        return self._assess(cases, models, work.evaluation)[0]

    def look(self, evaluation: Evaluation, models: Sequence[Model]) -> Assessment:
        """At a held-out site. The same question on the same cases gets the stored answer, free."""
        cases = self._site.cases()
        question = _question(evaluation, models)
        rows = [(case.patient, case.revision(), case.size, case.subgroups) for case in cases]
        policy = self._settings.min_patients, self._settings.subgroups
        cohort = sha256(repr((rows, policy)).encode())
        disclosures = Disclosures.open(self._disclosures)
        if answer := disclosures.earlier_answer(question, cohort):
            return answer
        if len(disclosures.looks) >= self._settings.look_budget:
            raise DeclinedError(
                Reason.LOOKS_SPENT,
                f"All {self._settings.look_budget} looks are spent. To allow more, "
                "raise look_budget in site.toml.",
            )
        answer, _ = self._assess(cases, models, evaluation)
        disclosures = Disclosures.open(self._disclosures)
        opening = _question(evaluation, models[:1])
        look = Look(question=question, cohort=cohort, answer=answer, opening=opening)
        disclosures.replace(looks=(*disclosures.looks, look)).save(self._disclosures)
        return answer

    def _assess(
        self, cases: Sequence[Case], models: Sequence[Model], evaluation: Evaluation
    ) -> tuple[Assessment, list[Outcome]]:
        """With the first model's outcomes."""
        set_aside = SetAside()
        scorers = (Scorer.load(model, self.hardware, self._features) for model in models)
        outcomes = outcomes_on_same_cases(scorers, cases, set_aside, self._cache)
        disclosures = Disclosures.open(self._disclosures)
        assessor = Assessor(disclosures, self._settings.min_patients, self._settings.subgroups)
        hashes = [model.spec.weights_sha256 for model in models]
        comparison, subgroups = assessor.assess(outcomes, hashes, evaluation)
        disclosures.save(self._disclosures)
        answer = Assessment(
            comparison=comparison,
            set_aside=len(set_aside),
            subgroups=subgroups,
            arithmetic=self.hardware.arithmetic,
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

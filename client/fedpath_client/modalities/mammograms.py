"""Mammograms: a sample is an image, or an exam's four, and a finding is of a breast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import shapely

from fedpath.arrays import Floats, Pixels
from fedpath.codes import Code
from fedpath.errors import CaseError, ImageError
from fedpath.files import fingerprint
from fedpath.inference.lanes import in_lanes
from fedpath.inference.scorer import Scorer
from fedpath.logits import logit_of, probability
from fedpath.mammography.breast import Breast, fitted_breast
from fedpath.mammography.cache import BreastCache
from fedpath.mammography.reading import read_mammogram
from fedpath.mammography.tags import has_lost_its_tags
from fedpath.metrics.outcome import Outcome
from fedpath.plan.mammography import MammogramRecipe
from fedpath.plan.training import Augmentation
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.columns import FLAGS
from fedpath_client.cohort.exams import (
    STANDARD_VIEWS,
    Strays,
    View,
    breast_mean,
    breasts_of,
    exams_of,
)
from fedpath_client.cohort.table import parse_number
from fedpath_client.evaluation.outcomes import case_outcome
from fedpath_client.modalities.interface import Finding, OneSample

if TYPE_CHECKING:
    from albumentations import Compose

Hanging = Sequence[View | None]
"""What a network sees at once, in the order of its channels."""

_PREPARATION = 1
"""Raised when the same recipe would prepare an image differently, so that no cache is stale."""


@dataclass(frozen=True)
class Scored:
    logit: float
    breast: Breast
    saliency: Floats | None


@dataclass(frozen=True)
class Mammograms(OneSample):
    recipe: MammogramRecipe
    cohort: Sequence[Case]
    """Among which a case's other views are found."""
    cache: BreastCache | None = None

    def read_tile(self, case: Case, x: float = 0, y: float = 0) -> Pixels:
        hanging = self.hanging_of(self.views[case])
        return self._together([self.breast(view) if view else None for view in hanging])

    def targets(self, case: Case, x: float, y: float) -> Floats:
        """Whether it has a benign finding, and whether a malignant one."""
        cell = case.subgroups.get("benign", "").lower()
        benign = FLAGS.get(cell, parse_number(cell))
        benign = benign if benign in (0, 1) else np.nan
        is_known = case.positive or not case.doubted
        return np.array([benign, case.positive if is_known else np.nan], np.float32)

    def augmenter(self, settings: Augmentation) -> "Compose":
        from fedpath_client.training.grey_augmentation import grey_augmenter  # slow to import

        return grey_augmenter(settings)

    def examine(
        self, cases: Sequence[Case], scorer: Scorer, set_aside: SetAside
    ) -> Iterator[Finding]:
        """A breast is set aside whole, since its lesion may show only in the view that failed."""
        threshold = logit_of(scorer.spec.thresholds.calling_probability)
        strays = Strays(v for v in self.views.values() if has_lost_its_tags(v.case.path))
        for exam in self.scored(cases, scorer):
            doubted = strays.sides_in_doubt(exam)
            for views in breasts_of(exam):
                found = {v: one for v in views if isinstance(one := exam[v], Scored)}
                if len(found) < len(views) or views[0].laterality in doubted:
                    for view in views:
                        cause, other = exam[view], "another view of this breast cannot be used"
                        set_aside.add(view.case, cause if isinstance(cause, CaseError) else other)
                    continue
                outcome = _breast_outcome(found, threshold)
                for view, one in found.items():
                    whole = shapely.box(0, 0, *one.breast.original_shape[::-1])
                    wrong = [whole] if one.logit >= threshold and not outcome.positive else []
                    yield Finding(view.case, outcome if view is views[0] else None, 1, wrong)

    def scored(
        self, cases: Sequence[Case], scorer: Scorer, saliency: bool = False
    ) -> Iterator[dict[View, Scored | CaseError]]:
        """An exam at a time."""
        exams = exams_of(cases)
        hangings = [list(dict.fromkeys(tuple(self.hanging_of(v)) for v in exam)) for exam in exams]
        every = [hanging for own in hangings for hanging in own]
        results = zip(every, in_lanes(partial(self._score, scorer, saliency), every), strict=True)
        for exam, own in zip(exams, hangings, strict=True):
            found = dict(islice(results, len(own)))
            yield {view: found[tuple(self.hanging_of(view))][view] for view in exam}

    @cached_property
    def views(self) -> dict[Case, View]:
        return {case: View.of(case) for case in self.cohort}

    def hanging_of(self, view: View) -> Hanging:
        return [view]

    def breast(self, view: View) -> Breast:
        path, size, clahe = view.case.path, self._size_of(view), self.recipe.clahe or None

        def prepare() -> Breast:
            return fitted_breast(path, read_mammogram(path), size, clahe)

        key = f"{_PREPARATION}|{fingerprint(path)}|{size}|{clahe}"
        return self.cache.fetch(key, prepare) if self.cache else prepare()

    def _size_of(self, view: View) -> tuple[int, int]:
        return self.recipe.size_px

    def _together(self, breasts: Sequence[Breast | None]) -> Pixels:
        pixels = np.zeros((*self.recipe.shape, len(breasts)), np.uint16)
        for channel, breast in enumerate(breasts):
            if breast:
                height, width = breast.pixels.shape
                pixels[:height, :width, channel] = breast.pixels
        return pixels

    def _score(
        self, scorer: Scorer, saliency: bool, hanging: Hanging
    ) -> dict[View, Scored | CaseError]:
        found: dict[View, Scored | CaseError] = {}
        breasts: dict[View, Breast] = {}
        for view in filter(None, hanging):
            try:
                breasts[view] = self.breast(view)
            except CaseError as error:
                found[view] = error
        if breasts:
            images = self._together([breasts.get(v) if v else None for v in hanging])[None]
            logits, maps = scorer.explained(images) if saliency else (scorer.tiles(images), None)
            for view, breast in breasts.items():
                at = hanging.index(view)
                found[view] = Scored(float(logits.flat[at]), breast, maps[at][0] if maps else None)
        return found


@dataclass(frozen=True)
class FourViews(Mammograms):
    def hanging_of(self, view: View) -> Hanging:
        """It takes its own place, and the exam's first image of each other view takes that one."""
        if view.place is None:
            return [view]  # to be refused when it is read
        others = self._firsts.get((view.case.patient, view.exam), {})
        return [view if at == view.place else others.get(at) for at in range(len(STANDARD_VIEWS))]

    def targets(self, case: Case, x: float, y: float) -> Floats:
        """Left and right benign, then left and right malignant."""
        sides, hanging = np.full((2, 2), np.nan, np.float32), self.hanging_of(self.views[case])
        for view in filter(None, hanging):
            side = sides[:, int(view.laterality == "R")]
            np.fmax(side, super().targets(view.case, x, y), out=side)
        return sides.ravel()

    @cached_property
    def _firsts(self) -> dict[tuple[str, str], dict[int | None, View]]:
        """A standard view comes before one that stands in for it."""
        firsts: dict[tuple[str, str], dict[int | None, View]] = {}
        for view in sorted(self.views.values(), key=lambda v: v.title not in STANDARD_VIEWS):
            firsts.setdefault((view.case.patient, view.exam), {}).setdefault(view.place, view)
        return firsts

    def _size_of(self, view: View) -> tuple[int, int]:
        if view.place is None:
            raise ImageError(
                f"{view.case.path} is view {view.title}, and this model must know each image's "
                "side and view. Give them in the manifest's `laterality` and `view` columns.",
                Code.BAD_CELL,
            )
        return (view.place >= 2 and self.recipe.mlo_size_px) or self.recipe.size_px


def _breast_outcome(found: dict[View, Scored], threshold: float) -> Outcome:
    """Of the mean probability. It is positive if any of its views is labelled so."""
    for_, against = (
        breast_mean({view: float(probability(sign * one.logit)) for view, one in found.items()})
        for sign in (1, -1)
    )
    cases = sorted((view.case for view in found), key=lambda case: case.positive)
    columns = {name: cell for case in cases for name, cell in case.subgroups.items() if cell}
    logit = np.log(max(for_, 1e-300)) - np.log(max(against, 1e-300))
    return case_outcome(replace(cases[-1], subgroups=columns), float(logit), threshold)

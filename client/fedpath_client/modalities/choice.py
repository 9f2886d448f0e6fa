"""The one place where a model's recipe picks an implementation."""

from collections.abc import Sequence

from fedpath.imaging.cache import TileCache
from fedpath.inference.heatmap_cache import HeatmapCache
from fedpath.inference.scorer import Scorer
from fedpath.inference.screen import screen_for
from fedpath.mammography.cache import BreastCache
from fedpath.plan.mammography import FOUR_VIEW, PATCH_STAGE, MammogramRecipe
from fedpath.plan.recipe import AnyRecipe
from fedpath_client.cohort.case import Case
from fedpath_client.modalities.interface import Modality
from fedpath_client.modalities.lesion_patches import LesionPatches
from fedpath_client.modalities.mammograms import FourViews, Mammograms
from fedpath_client.modalities.patches import Patches
from fedpath_client.modalities.slides import Slides


def modality_for(
    recipe: AnyRecipe,
    architecture: str,
    cohort: Sequence[Case],
    cache: TileCache | None = None,
    *,
    stage: str | None = None,
    tissue_model: Scorer | None = None,
    slide_labels: bool = False,
    heatmaps: HeatmapCache | None = None,
) -> Modality:
    if isinstance(recipe, MammogramRecipe):
        return mammograms_for(recipe, architecture, cohort, cache, stage)
    if recipe.modality == "slide":
        return Slides(recipe, cache, screen_for(recipe, tissue_model), slide_labels, heatmaps)
    return Patches(recipe)


def mammograms_for(
    recipe: MammogramRecipe,
    architecture: str,
    cohort: Sequence[Case],
    cache: TileCache | None = None,
    stage: str | None = None,
) -> Mammograms:
    single = LesionPatches if stage == PATCH_STAGE else Mammograms
    breasts = BreastCache(cache.folder / "breasts", cache.max_bytes) if cache else None
    return (FourViews if architecture == FOUR_VIEW else single)(recipe, cohort, breasts)

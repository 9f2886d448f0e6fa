"""The one place where a recipe's modality picks an implementation."""

from fedpath.imaging.cache import TileCache
from fedpath.inference.heatmap_cache import HeatmapCache
from fedpath.inference.screen import Screen
from fedpath.plan.recipe import Recipe
from fedpath_client.modalities.interface import Modality
from fedpath_client.modalities.patches import Patches
from fedpath_client.modalities.slides import Slides


def modality_for(
    recipe: Recipe,
    cache: TileCache | None = None,
    screen: Screen | None = None,
    *,
    slide_labels: bool = False,
    heatmaps: HeatmapCache | None = None,
) -> Modality:
    if recipe.modality == "slide":
        return Slides(recipe, cache, screen, slide_labels, heatmaps)
    return Patches(recipe)

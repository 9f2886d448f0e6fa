"""Running models over labelled cases."""

from collections.abc import Iterable, Sequence

from fedpath.codes import Stage
from fedpath.imaging.cache import TileCache
from fedpath.inference.heatmap_cache import HeatmapCache
from fedpath.inference.scorer import Scorer
from fedpath.metrics.outcome import Outcome
from fedpath.terminal import progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.choice import modality_for


def outcomes_on_same_cases(
    scorers: Iterable[Scorer],
    cases: Sequence[Case],
    set_aside: SetAside,
    cache: TileCache | None = None,
    heatmaps: HeatmapCache | None = None,
) -> list[list[Outcome]]:
    """For each model, its outcomes on the cases that every model could read."""
    results = []
    for scorer in scorers:
        outcomes = {}
        with progress("Scoring cases", len(cases), Stage.SCORING) as advance:
            spec = scorer.spec
            modality = modality_for(spec.recipe, spec.architecture, cases, cache, heatmaps=heatmaps)
            for finding in modality.examine(cases, scorer, set_aside):
                if finding.outcome:
                    outcomes[finding.case.path] = finding.outcome
                advance(1)
        results.append(outcomes)
    readable = [case.path for case in cases if case.path not in set_aside]
    return [[outcomes[path] for path in readable if path in outcomes] for outcomes in results]

"""Hard-negative mining: regions that the model calls tumour and the site knows are not."""

from collections.abc import Callable, Sequence

import numpy as np

from fedpath.bundle import Model
from fedpath.codes import Stage
from fedpath.inference.scorer import Scorer
from fedpath.plan.training import Mining
from fedpath.terminal import progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.hard_negatives import HardNegatives, MinedCase
from fedpath_client.modalities.interface import Modality

MAX_REGIONS_PER_CASE = 100


def mining_model(model: Model, mining: Mining) -> Model:
    """The same weights, read with the thresholds that the plan sets for mining."""
    own = mining.model_dump(include={"probability", "min_diameter_um"}, exclude_none=True)
    unused = {"faint_probability": None, "operating_probability": None}
    thresholds = model.spec.thresholds.replace(**own, **unused)
    return Model(model.spec.replace(thresholds=thresholds), model.weights)


def mine(
    known: HardNegatives,
    round_number: int,
    cases: Sequence[Case],
    modality: Modality,
    scorer: Scorer,
    max_tiles: int,
    rng: np.random.Generator,
    set_aside: SetAside,
    pause: Callable[[Callable[[], HardNegatives]], None] = lambda _: None,
) -> HardNegatives:
    """Adds to `known`, starting with the cases mined longest ago, until the tiles are spent.

    After each case, `pause` may ask for what has been found so far, from which this resumes.
    """

    def last_mined(case: Case) -> int:
        return earlier.round if (earlier := known.of(case)) else 0

    eligible = [case for case in cases if modality.offers(case, tumour=False)]
    shuffled = (eligible[index] for index in rng.permutation(len(eligible)))
    queue = sorted((case for case in shuffled if last_mined(case) < round_number), key=last_mined)
    mined = dict(known.cases)
    spent = known.spent if len(queue) < len(eligible) else 0

    def so_far() -> HardNegatives:
        return known.replace(cases=mined, spent=spent)

    with progress("Mining", len(queue), Stage.MINING) as advance:
        for finding in modality.examine(queue, scorer, set_aside):
            regions = dict.fromkeys([*finding.false_regions, *known.regions(finding.case)])
            mined[str(finding.case.path)] = MinedCase(
                round=round_number,
                revision=finding.case.revision(),
                regions=tuple(region.wkt for region in list(regions)[:MAX_REGIONS_PER_CASE]),
            )
            spent += finding.tiles
            if spent >= max_tiles:
                break
            pause(so_far)
            advance(1)
    return so_far().replace(round=round_number, spent=0)

"""One site's rounds with the `foundation` preset's frozen backbone, on 2,160 tiles of slides."""

from statistics import median

from fedpath.plan.loading import load_plan
from speed.bench import heading, row
from speed.federations import run_fedpath
from speed.inputs import training_site


def plan_with(side, tiles, rounds):
    plan = load_plan("foundation")
    return plan.replace(
        training=plan.training.replace(rounds=rounds, tiles_per_case=1000, max_tiles=tiles),
        recipe=plan.recipe.replace(modality="slide", input_px=side),
    )


def run(bench):
    # The first plan pays for the site's start.
    plans = [plan_with(98, 24, 1), plan_with(98, 2160, 4), plan_with(224, 2160, 4)]
    _, *results = run_fedpath(bench.emptied("own"), plans, [training_site(bench)[0].path.parent])
    heading("Input, px", "First round, s", "Later rounds, s", "Ratio")
    for _, record in results:
        first, *later = (entry.seconds for entry in record.rounds)
        row(record.plan.recipe.input_px, first, median(later), first / median(later))

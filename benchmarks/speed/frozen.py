"""One site's rounds with the `foundation` preset's frozen backbone, on 2,160 tiles of slides."""

from fedpath.plan.loading import load_plan
from speed.bench import heading, row
from speed.federations import run_fedpath, typical_interval
from speed.inputs import training_site


def run(bench):
    site = training_site(bench)[0].path.parent
    heading("Input, px", "New tiles, s", "Later rounds, s", "Ratio")
    for side in (98, 224):
        plan = load_plan("foundation")
        # The second round's tiles are as new as the first's, and it does not pay for starting.
        training = plan.training.replace(
            rounds=7, draws=2, tiles_per_case=1000, max_tiles=2160, validate_every_rounds=100
        )
        recipe = plan.recipe.replace(modality="slide", input_px=side)
        plan = plan.replace(training=training, recipe=recipe)
        _, record = run_fedpath(bench.emptied("own"), plan, [site])
        ends = [entry.finished_at.timestamp() for entry in record.rounds]
        uncached, cached = ends[1] - ends[0], typical_interval(ends[1:-1])
        row(side, uncached, cached, uncached / cached)

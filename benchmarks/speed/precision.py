"""The retrained model at the held-out sites, with and without each shortcut in its arithmetic."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from fedpath.bundle import read_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from speed.bench import heading, row
from speed.retraining import RETRAINED, held_out, mean_figures

WAYS = {
    "plain float32": (False, False),
    "mixed precision": (True, False),
    "mixed precision, folded (the default)": (True, True),
}


def run(bench):
    card, model = read_bundle(bench.out / RETRAINED)
    heading("", "AUC", "FROC", "Lesions called", "Of float32's, lost")
    plain = None
    for title, (mixed, folded) in WAYS.items():
        with nullcontext() if folded else patch("fedpath.inference.scorer.fold"):
            sites = held_out(bench, Scorer.load(model, Hardware.choose(mixed_precision=mixed)))
        called = np.concatenate(
            [o.matches.lesion_scores >= o.called_from for site in sites for o in site]
        )
        plain = called if plain is None else plain
        figures = (f"{value:.4f}" for value in mean_figures(sites, card.evaluation))
        row(title, *figures, f"{called.sum()} of {len(called)}", (plain & ~called).sum())

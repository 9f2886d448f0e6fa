"""Scores are ranked as logits, because probabilities saturate, and shown as probabilities."""

import math

import numpy as np

from fedpath.arrays import Floats


def logit_of(chance: float) -> float:
    return math.log(chance / (1 - chance))


def probability(logit: float | Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -np.asarray(logit, np.float64)))

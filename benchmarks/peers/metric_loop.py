"""CASES COUNT OUT: resamples patients in a loop over scikit-learn's AUC and MONAI's FROC."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from monai.metrics import compute_froc_curve_data, compute_froc_score
from sklearn.metrics import roc_auc_score

cases = json.loads(Path(sys.argv[1]).read_text())
labels, scores = (np.array([case[name] for case in cases]) for name in ("positive", "score"))
hits, false = ([np.array(case[name]) for case in cases] for name in ("hits", "false"))
strata, rng = [np.flatnonzero(labels), np.flatnonzero(~labels)], np.random.default_rng(0)
replicates, started = [], time.perf_counter()
for _ in range(int(sys.argv[2])):
    drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
    found, wrong = (np.concatenate([events[case] for case in drawn]) for events in (hits, false))
    curve = compute_froc_curve_data(wrong, found, len(found), len(drawn))
    replicates.append((roc_auc_score(labels[drawn], scores[drawn]), compute_froc_score(*curve)))
seconds = time.perf_counter() - started
Path(sys.argv[3]).write_text(json.dumps([seconds, *np.mean(replicates, axis=0)]))

"""A hospital's training, mining and validation, on MONAI. It is a modality to fedpath's sampler."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely
import torch
from flwr.app import ConfigRecord
from monai.metrics import (
    compute_fp_tp_probs,
    compute_froc_curve_data,
    compute_froc_score,
    compute_roc_auc,
)

from fedpath.imaging.geometry import points_within, rasterise
from fedpath.messages.tasks import Train
from fedpath.metrics.lesions import CELL_UM, label_lesions
from fedpath.plan.loading import load_plan
from fedpath.plan.recipe import ModelSpec
from fedpath_client.cohort.case import SetAside
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.training.sampling import draw_samples, with_mined
from fedpath_client.training.trainer import learning_rate
from peers.common import Network, detections_of
from peers.monai_slides import heatmap_of, resolution, tile_loader, tissue_of
from peers.monai_training import augmenter, fit


class Site:
    def __init__(self, message, context):
        out, self.state = Path(context.run_config["out"]), context.state
        self.plan = load_plan(str(out / "plan.toml"))
        spec = ModelSpec.model_validate_json((out / "spec.json").read_text())
        self.network = Network(spec, message.content["arrays"].to_torch_state_dict()).eval()
        self.cases = read_manifest(Path(context.node_config["site"]) / "manifest.csv")

    def offers(self, case, tumour):
        return case.positive or not tumour

    def locate(self, case, normal, tumour, rng):
        (mask, scale), outlined = tissue_of(case.path), case.read_tumour()
        near = cv2.dilate(rasterise(outlined, scale, mask.shape).view(np.uint8), np.ones((3, 3)))
        corners = rng.choice(np.argwhere(mask > near), normal)[:, ::-1]
        inside = points_within(outlined, tumour, rng) if tumour else np.empty((0, 2))
        return rng.uniform(corners, corners + 1) * scale, inside

    def detect(self, case, thresholds):
        logits, cell_px = heatmap_of(case.path, self.network, self.plan.recipe, workers=0)
        return detections_of(logits, cell_px, resolution(case.path), thresholds)

    def train(self, number):
        plan, rng = self.plan, np.random.default_rng(number)
        training, cases = plan.training, [case for case in self.cases if case.split == "train"]
        mined = self.state.config_records.get("mined", ConfigRecord())
        if plan.mining.is_due(number):
            smallest = plan.mining.model_dump(include={"min_diameter_um"}, exclude_none=True)
            thresholds = plan.thresholds.replace(faint_probability=None, **smallest)
            for case in cases:
                tumour, found = case.read_tumour(), self.detect(case, thresholds)
                false = [d.outline.wkt for d in found if not d.outline.intersects(tumour)]
                mined[case.path.name] = [*false, *mined.get(case.path.name, [])][:100]
            self.state["mined"] = mined
        regions = [
            (c, shapely.from_wkt(text)) for c in cases for text in mined.get(c.path.name, [])
        ]
        samples = draw_samples(cases, self, training, rng, SetAside())
        samples = with_mined(samples, regions, training, plan.mining.share, rng)
        plain = [(case.path, x, y, int(tumour)) for case, x, y, tumour in samples]
        augment = augmenter(training.augmentation)
        work = Train(run="0" * 32, round=number, seed=0, training=training, mining=plan.mining)
        batches = tile_loader(plain, plan.recipe, training.batch_size, 0, augment)
        fit(self.network, batches, training, partial(learning_rate, work))
        return len(samples)

    def validate(self):
        cases = [case for case in self.cases if case.split == "val"]
        peaks, false, hits, lesions = [], [], [], 0
        for case in cases:
            found, cell_px = (
                self.detect(case, self.plan.thresholds),
                CELL_UM / resolution(case.path),
            )
            logits, x, y = np.array([(d.logit, d.x, d.y) for d in found]).reshape(-1, 3).T
            chances = 1 / (1 + np.exp(-logits))
            mask, scale = tissue_of(case.path)
            shape = [int(side * scale / cell_px) + 32 for side in mask.shape]
            labels, _ = label_lesions(rasterise(case.read_tumour(), cell_px, shape))
            wrong, right, count = compute_fp_tp_probs(chances, y / cell_px, x / cell_px, labels)
            peaks.append(chances.max(initial=0))
            false, hits, lesions = [*false, *wrong], [*hits, *right], lesions + count
        curve = compute_froc_curve_data(np.array(false), np.array(hits), lesions, len(cases))
        auc = compute_roc_auc(torch.tensor(peaks), torch.tensor([c.positive for c in cases]).int())
        froc = compute_froc_score(*curve)
        return {"auc": float(auc), "froc": float(froc), "num-examples": len(cases)}

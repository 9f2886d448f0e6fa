"""Small models, images and commands that several tests use."""

import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pydicom
import tifffile
import torch
from PIL import Image

from fedpath.bundle import Lineage, Model, ModelCard, sha256, write_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.messages.replies import Assessment
from fedpath.messages.tasks import Train
from fedpath.metrics.figures import Comparison, Figures, Metric
from fedpath.models.building import build_network, weights_of
from fedpath.outlines.groups import Groups
from fedpath.outlines.reading import read_outlines
from fedpath.plan.mammography import MammogramRecipe
from fedpath.plan.recipe import ModelSpec, Normalisation, Recipe, Thresholds
from fedpath.plan.schema import Evaluation
from fedpath.plan.training import Mining, Training
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import base_model
from fedpath_server.rounds.ledger import Round
from launching import launch

CPU = Hardware.choose("cpu", mixed_precision=False)
SLIDES = Recipe(modality="slide", mpp=2.0, tile_px=96, stride_px=16)
PATCHES = SLIDES.replace(modality="patch")
PINK, YELLOW = (230, 150, 200), (250, 250, 40)
PLAN = """
name = "spots"
[model]
architecture = "patch-cnn"
base = "random"
[recipe]
modality = "patch"
mpp = 2.0
tile_px = 96
stride_px = 16
[training]
rounds = 3
tiles_per_case = 12
batch_size = 16
[evaluation]
bootstrap_samples = 500
permutations = 500
"""


def texture(height, width, seed=0):
    """Pink and nowhere the same, so that a shift shows."""
    noise = np.random.default_rng(seed).integers(-60, 25, (height, width, 3)).astype(np.float32)
    return (cv2.GaussianBlur(noise, (0, 0), 0.8) + PINK).clip(0, 255).astype(np.uint8)


def model_of(network, architecture, recipe, **others):
    weights = weights_of(network.state_dict())
    spec = ModelSpec(
        architecture=architecture,
        recipe=recipe,
        normalisation=Normalisation(),
        thresholds=Thresholds(),
        weights_sha256=sha256(weights),
        **others,
    )
    return Model(spec, weights)


def random_model(recipe=SLIDES, architecture="patch-cnn", seed=0):
    torch.manual_seed(seed)
    return model_of(build_network(architecture, recipe), architecture, recipe)


def yellow_detector(recipe=SLIDES):
    """A real patch-cnn, wired by hand to call tumour where a tile's centre is yellow."""
    network = build_network("patch-cnn", SLIDES)
    convolutions = [m for m in network.modules() if isinstance(m, torch.nn.Conv2d)]
    with torch.no_grad():
        for layer in convolutions:
            layer.weight.zero_()
            middle = layer.kernel_size[0] // 2
            layer.weight[0, 0, middle, middle] = 1
        convolutions[0].weight[0, :, 1, 1] = torch.tensor([0.0, 1.0, -1.0])
        convolutions[-1].weight[:, 0, 0, 0] = torch.tensor([0.0, 2.0])
        convolutions[-1].bias[1] = -3
    return model_of(network, "patch-cnn", recipe)


def density_detector(bias=-1):
    """A real End2End, wired by hand to score a mammogram by its brightest region."""
    recipe = MammogramRecipe(modality="mammography", size_px=(736, 480), clahe=False)
    network = build_network("end2end", recipe, {"width": 0.01})
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                layer.weight.zero_(), layer.bias.zero_()
        for layer in (*network.features, *network.top):
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight[0, 0] = 1 / 9
        network.features[0].bias[0] = -2
        network.top_head.weight[1, 0], network.top_head.bias[1] = 1000, bias
    return model_of(network, "end2end", recipe, arguments={"width": 0.01})


def work_of(training=None, round_number=1, mining=None, **options):
    sections = {"training": training or Training(), "mining": mining or Mining()}
    return Train(run="0" * 32, round=round_number, seed=0, **sections, **options)


def base_of(plan):
    return base_model(plan, Registry(SimpleNamespace(folder=Path("/nowhere"))))


def rounds_of(history):
    """From each round's validation AUC by site."""

    def answer(auc):
        figures = Figures(auc=Metric(value=auc, low=0, high=1), froc_convention="camelyon16")
        return Assessment(
            comparison=Comparison(figures=[figures], paired_variances=[]), set_aside=0
        )

    common = {"weights_sha256": "0" * 64, "seconds": 1, "updates": {}, "absent": {}}
    return [
        Round(number=number, validation={s: answer(auc) for s, auc in sites.items()}, **common)
        for number, sites in enumerate(history, start=1)
    ]


def read_tumour(path, **groups):
    return read_outlines(path).tumour(Groups(**groups))


def scorer_of(model):
    return Scorer.load(model, CPU)


def card_of(model, version=1):
    lineage = Lineage(
        run=1, round=1, plan_sha256="0" * 64, base="random", base_sha256="0" * 64, training_sites=()
    )
    return ModelCard(
        name="m", version=version, spec=model.spec, evaluation=Evaluation(), lineage=lineage
    )


def save_bundle(folder, model):
    write_bundle(folder, card_of(model), model)
    return folder


def write_patch_site(folder, splits, seed):
    """Tumour patches have dark spots. Names and patients are marked, to trace any leak."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    rows = ["path,label,patient,split"]
    for index, split in enumerate(splits):
        pixels = texture(96, 96, seed * 1000 + index)
        for x, y in rng.integers(0, 96, (40 * (index % 2), 2)).tolist():
            cv2.circle(pixels, (x, y), 4, (70, 30, 120), cv2.FILLED)
        Image.fromarray(pixels).save(folder / f"SECRET-{index}.png")
        rows.append(f"SECRET-{index}.png,{index % 2},SECRET-patient-{index},{split}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder


def command(program, *arguments):
    return [str(Path(sys.executable).with_name(program)), *map(str, arguments)]


def run(program, *arguments, status=0, cwd=None, cold=False):
    """If `cold`, it is the installed script that starts, and imports all that it needs."""
    words = command(program, *arguments)
    if cold:
        done = subprocess.run(words, capture_output=True, text=True, cwd=cwd, timeout=600)
    else:
        done = launch(words, cwd, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def run_json(program, *arguments, **options):
    return json.loads(run(program, *arguments, "--json", **options).stdout)


def wait_for(condition, seconds=180):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.1)


def write_dicom(folder, pixels, mpp):
    """A DICOM whole slide: a file for each of two levels."""
    folder.mkdir(parents=True, exist_ok=True)
    series = pydicom.uid.generate_uid()
    for step in (1, 2):
        level = np.ascontiguousarray(pixels[::step, ::step])
        height, width = level.shape[:2]
        tiles = level.reshape(height // 64, 64, width // 64, 64, 3).swapaxes(1, 2)
        image, measures, shared = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        image.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
        image.SeriesInstanceUID = series
        image.set_pixel_data(tiles.reshape(-1, 64, 64, 3), "RGB", 8)
        image.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
        image.TotalPixelMatrixRows, image.TotalPixelMatrixColumns = height, width
        image.TotalPixelMatrixFocalPlanes, image.DimensionOrganizationType = 1, "TILED_FULL"
        measures.PixelSpacing = [mpp * step / 1000] * 2
        shared.PixelMeasuresSequence = [measures]
        image.SharedFunctionalGroupsSequence = [shared]
        image.save_as(folder / f"{series}.{step}", enforce_file_format=True)
    return folder


def corrupt_tile(path, index=0):
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[index])
        file.write(b"\xff" * 64)

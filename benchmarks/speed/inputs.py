"""Slides at scanners' resolutions, made from a cohort's, and models trained on them."""

import cv2
import numpy as np
import shapely
import tifffile

from fedpath.bundle import Lineage, Model, ModelCard, sha256, write_bundle
from fedpath.imaging.slide import Slide
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.models.building import build_network, expected_normalisation, weights_of
from fedpath.outlines.asap import asap_xml
from fedpath.plan.recipe import ModelSpec, Recipe, Thresholds
from fedpath.plan.schema import Evaluation
from fedpath.plan.training import Augmentation, Mining, Training
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.local_round import LocalTraining
from fedpath_server.demo.hospitals import write_hospitals

SLIDES = ((1, 0.25), (2, 0.5), (3, 0.25))
"""How many of the cohort's slides lie side by side in each direction, and the µm/px."""
NETWORKS = {"densenet-valid": (279, 3200), "resnet18.a1_in1k": (224, 1280)}
"""The side of a tile at 0.5 µm/px, and how many it trains on."""
COHORT_MPP = 0.97


def cohort(bench):
    def draw(folder):
        training, held_out = write_hospitals(bench.out / "drawn")
        for name, site in zip("abcde", [*training, *held_out], strict=True):
            write_site(folder / name, read_manifest(site / "manifest.csv"), COHORT_MPP)

    return bench.cohort or bench.kept("cohort", draw)


def cases_at(bench, site, split):
    return [c for c in read_manifest(cohort(bench) / site / "manifest.csv") if c.split == split]


def scanned(bench, across, mpp):
    """One positive slide in Aperio's format, as a case."""
    cases = [case for site in "de" for case in cases_at(bench, site, "test")][1:]
    folder = bench.kept(f"slide-{across}-{mpp}", lambda f: write_site(f, cases, mpp, across, 1))
    return read_manifest(folder / "manifest.csv")[0]


def write_site(folder, cases, mpp, across=1, slides=None):
    folder.mkdir(parents=True)
    rows = ["path,label,annotation,split"]
    for number in range(slides or len(cases)):
        group = cases[number * across**2 :][: across**2]
        path = folder / f"{number}.{'svs' if slides else 'tif'}"
        tumour = write_mosaic(path, group, across, mpp)
        outlines = "" if tumour.is_empty else f"{number}.xml"
        if outlines:
            (folder / outlines).write_bytes(asap_xml([("Metastasis", tumour)]))
        rows.append(f"{path.name},{int(bool(outlines))},{outlines},{group[0].split}")
    (folder / "manifest.csv").write_text("\n".join(rows))


def write_mosaic(path, cases, across, mpp):
    """Returns the tumour's outline."""
    slides = [Slide(case.path, case.mpp) for case in cases]
    side, zoom = slides[0].width, slides[0].mpp / mpp
    pieces = np.stack([slide.read(0, 0, 0, side, side) for slide in slides])
    pixels = pieces.reshape(across, across, side, side, 3).swapaxes(1, 2)
    pixels = pixels.reshape(across * side, across * side, 3)
    whole = round(across * side * zoom / 16) * 16
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4, 16):
            method = cv2.INTER_CUBIC if zoom > step else cv2.INTER_AREA
            if path.suffix == ".svs":
                tags = {
                    "description": f"Aperio Image Library\n|AppMag = {10 / mpp:.0f}|MPP = {mpp}"
                }
            else:
                tags = {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"}
                tags["subfiletype"] = int(step > 1)
            level = cv2.resize(pixels, (whole // step,) * 2, interpolation=method)
            jpeg = {"compression": "jpeg", "compressionargs": {"level": 85}}
            tiff.write(level, tile=(256, 256), metadata=None, **jpeg, **tags)
            if path.suffix == ".svs" and step == 1:  # the format has a thumbnail here
                tiff.write(cv2.resize(pixels, (512, 512)), metadata=None, **jpeg, **tags)
    corners = [np.array(divmod(index, across)[::-1]) * side for index in range(len(cases))]
    return shapely.union_all(
        [
            shapely.transform(case.read_tumour(), lambda xy, at=at: (xy + at) * zoom)
            for case, at in zip(cases, corners, strict=True)
        ]
    )


def training_site(bench):
    cases = cases_at(bench, "a", "train")
    folder = bench.kept("site-0.5", lambda folder: write_site(folder, cases, 0.5))
    return read_manifest(folder / "manifest.csv")


def untrained(architecture, download=False):
    side, _ = NETWORKS[architecture]
    recipe = Recipe(modality="slide", mpp=0.5, tile_px=side, stride_px=128)
    network = build_network(architecture, recipe, download=download)
    weights = weights_of(network.state_dict())
    spec = ModelSpec(
        architecture=architecture,
        recipe=recipe,
        normalisation=expected_normalisation(network),
        thresholds=Thresholds(),
        weights_sha256=sha256(weights),
    )
    return Model(spec, weights)


def trained(bench, architecture, stride):
    """A bundle's folder."""

    def train(path):
        cases, tiles = training_site(bench), NETWORKS[architecture][1]
        flips = Augmentation(hue=0, saturation=0, brightness=0, contrast=0)
        training = Training(
            rounds=1, tiles_per_case=tiles / len(cases), batch_size=16, augmentation=flips
        )
        work = Train(run="0" * 32, round=1, seed=0, training=training, mining=Mining(enabled=False))
        site = LocalTraining("a", path.parent, Hardware.choose(), workers=0, min_patients=1)
        path.write_bytes(site.run_round(work, untrained(architecture, True), cases).weights)

    spec = untrained(architecture).spec
    spec = spec.replace(recipe=spec.recipe.replace(stride_px=stride))
    model = Model.with_weights(spec, bench.kept(f"{architecture}.safetensors", train).read_bytes())
    nothing = "0" * 64
    lineage = Lineage(
        run=1, round=1, plan_sha256=nothing, base="", base_sha256=nothing, training_sites=()
    )
    card = ModelCard(
        name="bench", version=1, spec=model.spec, evaluation=Evaluation(), lineage=lineage
    )
    folder = bench.emptied(f"{architecture}-{stride}")
    write_bundle(folder, card, model)
    return folder

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

from fedpath.bundle import read_bundle
from fedpath.plan.loading import load_plan
from fedpath_server.demo.clinics import TRAINING_VENDORS, write_clinic
from helpers import PLAN, run, run_json, wait_for, write_patch_site

pytestmark = pytest.mark.federation


def test_ctrl_c_leaves_no_process_and_the_same_command_resumes(terminals):
    folder = terminals.folder
    for seed, name in enumerate("abh"):
        write_patch_site(folder / name, ["train"] * 8 + ["val"] * 10, seed)
    before = sorted((folder / "a").iterdir())
    simulate = shlex.split("server simulate plan.toml --train a b --holdout h --out out")
    terminals.start("simulate", *simulate)
    wait_for(lambda: "Round 2" in terminals.output("simulate"))
    terminals.stop("simulate")
    assert not (folder / "out/result.json").exists()

    result = run_json(*simulate, cwd=folder)
    assert result == json.loads((folder / "out/result.json").read_text())
    assert result["verdict"] == "insufficient"  # nine patients in each class
    roles = {name: site["role"] for name, site in result["sites"].items()}
    assert roles == {"a": "train", "b": "train", "h": "holdout"}
    assert set(result["sites"]["h"]["incumbent"]["auc"]) == {"value", "low", "high"}
    assert read_bundle(folder / "out/model")[0].lineage.run == 1
    assert sorted((folder / "a").iterdir()) == before
    other = shlex.split("server simulate plan.toml --train a --holdout h --out out")
    assert "other sites" in run(*other, cwd=folder, status=1).stderr


def test_the_demo_earns_a_promotion_and_finds_the_metastasis_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("wiretap")))
    monkeypatch.setenv("ADDRESSES", str(tmp_path / "addresses"))
    assert "It is the champion" in run("server", "demo", cwd=tmp_path, cold=True).stdout
    assert set((tmp_path / "addresses").read_text().split()) - {"::1"} == {"127.0.0.1"}
    out = tmp_path / "fedpath-demo"
    for name in ("west", "central"):
        site = json.loads((out / "result.json").read_text())["sites"][name]
        assert site["candidate"]["froc"]["value"] > 0.8 > site["incumbent"]["froc"]["value"]
    with (out / "predictions/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["call"] in ("micro", "macro") for row in rows] == [False, True]
    assert [row["outside_scope"] for row in rows] == ["", ""]


def test_a_comparison_ranks_variants_beside_the_pooled_and_local_baselines(tmp_path):
    for seed, name in enumerate("ab"):
        write_patch_site(tmp_path / name, ["train"] * (10 + 6 * seed) + ["val"] * 10, seed)
    (tmp_path / "plan.toml").write_text(PLAN.replace("rounds = 3", "rounds = 2"))
    variant = "[idle]\ntraining.learning_rate = 1e-9\ncohort.train_share = 0.6\n"
    variant += 'aggregation.method = "fedprox"\n[starved]\ncohort.train_share = 0.1'
    variant += "\n[untrained]\ntraining.rounds = 0"
    (tmp_path / "variants.toml").write_text(variant)
    compare = shlex.split("server compare plan.toml --variants variants.toml --train a b --out out")
    ranking = run_json(*compare, cwd=tmp_path, status=3)
    assert "few-patients" in ranking["failed"]["starved"]
    runs = {arm["name"]: arm["runs"][0] for arm in ranking["arms"]}
    tiles = {name: result["tiles"] / 24 for name, result in runs.items()}
    assert tiles.pop("untrained") == 0 and len(ranking["pairs"]) == 3
    assert tiles == {"as planned": 26, "pooled": 26, "only a": 10, "only b": 16, "idle": 16}
    assert all(list(result["validation"]["auc"]) == ["a", "b"] for result in runs.values())
    assert read_bundle(Path(runs["only b"]["bundle"]))[0].lineage.training_sites == ("b",)
    assert (runs["idle"]["score"] < runs["as planned"]["score"]) and ranking["best"] == "as planned"
    assert load_plan(f"{ranking['folder']}/best.toml") == load_plan(str(tmp_path / "plan.toml"))

    assert not (tmp_path / "out/hub/models").exists()
    mlflow = MlflowClient(f"sqlite:///{tmp_path}/out/hub/mlflow.db")
    logged = mlflow.search_runs([mlflow.get_experiment_by_name("spots").experiment_id])
    (parent,) = [r.info.run_id for r in logged if "mlflow.parentRunId" not in r.data.tags]
    assert [r.data.tags.get("mlflow.parentRunId") for r in logged].count(parent) == 7


def test_mammograms_pass_through_the_same_rounds_and_gate(tmp_path):
    rng, splits = np.random.default_rng(0), {"a": ["train"] * 6 + ["val"] * 10, "h": ["test"] * 20}
    for name, own in splits.items():
        write_clinic(tmp_path / name, TRAINING_VENDORS["north"], own, rng)
    plan = (Path(__file__).parents[2] / "examples/mammography/end2end.toml").read_text()
    plan = plan.replace("rounds = 10", "rounds = 3").replace("[384, 256]", "[192, 128]")
    (tmp_path / "plan.toml").write_text(plan)
    simulate = shlex.split("server simulate plan.toml --train a --holdout h --out out")
    result = run_json(*simulate, cwd=tmp_path)
    figures = result["sites"]["h"]["candidate"]
    assert (result["round"], figures["cases"], figures["positive_patients"]) == (3, 40, 10)
    assert figures["sensitivity"] and figures["specificity"] and figures["froc"] is None
    assert "a case is a breast" in (tmp_path / "out/report.html").read_text()
    assert len(list((tmp_path / "out/sites/h/cache/breasts").glob("*/*"))) == 80
    for file in (tmp_path / "out/hub").rglob("*.json"):
        assert not re.search(r"\b[ah]-\d\d\b", file.read_text()), file

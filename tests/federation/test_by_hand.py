"""The README's flow with real processes. The federation is shared, and the tests build on it."""

import shutil
import socket
import ssl
import time
from dataclasses import replace
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient, pyfunc

from chaos import Chaos
from fedpath.bundle import read_bundle, sha256, write_bundle
from fedpath.errors import FederationError
from fedpath.messages import calls
from fedpath.messages.signing import create_key
from fedpath.models.parts import split_weights
from fedpath.plan.loading import load_plan
from fedpath_client.agent.link import Link
from fedpath_client.checking.machine import check_hub
from fedpath_client.site import Site
from fedpath_server.hub.federation import open_federation
from fedpath_server.hub.state import Hub
from fedpath_server.hub.transfers import Ticket, Transfers
from fedpath_server.rounds.ledger import Ledger
from helpers import PATCHES, random_model, run, run_json, wait_for, work_of
from rig import Federation

pytestmark = pytest.mark.federation

TRAINING = ["train"] * 16 + ["val"] * 10
SITES = {
    "a": ("train", TRAINING * 2 + ["test"] * 10),
    "St Olav": ("train", TRAINING),
    "h": ("holdout", ["val"] * 120),
}


@pytest.fixture(scope="module")
def federation(terminals):
    return Federation(terminals, SITES)


@pytest.fixture(scope="module")
def promoted(federation):
    assert federation.server("run", "plan.toml")["version"] == 1
    assert federation.server("gate")["verdict"] == "pass"
    assert not federation.mlflow.get_registered_model("spots").aliases
    early = run("client", "pull", cwd=federation.folder / "a", status=1)
    assert "No model has been promoted" in early.stderr
    assert federation.server("promote", "--by", "the board")["verdict"] == "pass"
    return federation


def test_a_site_pulls_the_champion_and_predicts(promoted):
    site = promoted.folder / "h"
    assert run_json("client", "pull", cwd=site)["path"] == "spots-v1"
    inputs = [f"../data/h/SECRET-{index}.png" for index in (0, 1)]
    result = run_json("client", "predict", "spots-v1", *inputs, "--out", "out", cwd=site)
    assert [row["call"] for row in result["predictions"]] == ["negative", "positive"]
    promoted.server("pull", "--out", "copy")
    card, model = read_bundle(site / "spots-v1")
    assert (card, model) == read_bundle(promoted.folder / "copy")
    assert card.lineage.training_sites == card.operating_point.sites == ("St Olav", "a")
    assert card.spec.thresholds.operating_probability and card.scope.sites == ("h",)
    local = run_json("client", "evaluate", "spots-v1", "../data/h/manifest.csv", cwd=site)
    assert local["cases"] == 120 and local["auc"] == card.gate.sites["h"].candidate.auc.model_dump()


def test_mlflow_has_the_plan_each_sites_curves_and_the_champion(promoted, tmp_path):
    mlflow = promoted.mlflow
    version = mlflow.get_model_version_by_alias("spots", "champion")
    assert version.tags["gate"] == "pass"
    logged = mlflow.get_run(version.run_id)
    assert (logged.info.status, logged.data.params["training.rounds"]) == ("FINISHED", "3")
    for key in ("loss/a", "auc/a", "loss/St Olav", "auc/St Olav"):
        assert [point.step for point in mlflow.get_metric_history(version.run_id, key)] == [1, 2, 3]
    assert "auc/h" not in logged.data.metrics and logged.data.metrics["held_out_auc/h"] > 0.9
    artifacts = promoted.hub.folder / "mlflow-artifacts"
    (bundle,) = artifacts.glob(f"*/{version.run_id}/artifacts/model")
    assert read_bundle(bundle)[0].gate.verdict == "pass"
    plots = {path.stem for path in bundle.parent.glob("plots/*.svg")}
    assert (
        plots == {"forest-auc", "curves", "learning"} and (bundle.parent / "report.html").exists()
    )
    assert version.tags["training_sites"] == "St Olav, a" and "site h" in version.tags["scope"]
    assert version.tags["release"].startswith("promoted by the board on")


def test_the_champion_loads_as_a_pyfunc(promoted, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", promoted.hub.settings.mlflow_uri)
    model = pyfunc.load_model("models:/spots@champion")
    paths = [str(promoted.folder / f"data/h/SECRET-{index}.png") for index in (1, 0, "none")]
    for given in ({"path": paths}, pd.DataFrame({"path": paths})):
        table = model.predict(given)
        assert list(table.path) == paths and list(table.status) == ["ok", "ok", "failed"]
        assert list(table.call.fillna("")) == ["positive", "negative", ""]


def test_status(promoted):
    status = promoted.server("status")
    assert {site["state"] for site in status["sites"].values()} == {"online"}
    tiles = {name: u["tiles"] for name, u in status["run"]["rounds"][0]["updates"].items()}
    assert (status["run"]["state"], tiles) == ("finished", {"a": 384, "St Olav": 192})
    assert "champion" in run("server", "status", cwd=promoted.hub.folder).stdout


def test_what_the_hub_refuses_during_a_run_that_goes_on_and_is_then_stopped(promoted, tmp_path):
    terminals, site = promoted.terminals, Site.open(promoted.folder / "a")
    plan = promoted.plan("long.toml", "tiles_per_case = 12", "tiles_per_case = 160")
    terminals.start("long", "server", "run", plan, "--dir", "hub")
    transfers = Transfers(promoted.hub)
    wait_for(lambda: (progress := transfers.progress("a")) and progress.percent)
    url, trust = f"https://{site.coordinator.address}", site.coordinator.trust()

    def proven(path, key=site.key, body=b""):
        return calls.versions() | calls.proof(key, path, sha256(body))

    def post(path, headers=None, body=b""):
        headers = headers or proven(path, body=body)
        return httpx.post(url + path, headers=headers, content=body, verify=trust).status_code

    for path in ("/v1/control/start-run", "/v1/runtime/acquire-task", "/v1/fleet/get-fab", "/docs"):
        assert post(path) == 404
    pull, asked = calls.CHAMPION_PATH, b'{"name": null}'
    assert post(pull, proven(pull, create_key(tmp_path / "stranger"))) == 410
    assert post(pull, proven(pull) | {calls.PROOF_HEADER: ""}) == 401
    assert post(pull, proven(calls.WEIGHTS_PATH, body=asked), asked) == 401
    assert post(pull, proven(pull), asked) == 401
    once = proven(pull, body=asked)
    assert [post(pull, once, asked) for _ in range(2)] == [200, 401]
    assert post(pull, proven(pull) | {calls.PROTOCOL_HEADER: "0"}) == 426
    assert post(calls.ENROL_PATH, body=b"x" * 20_000) == 413
    assert post("/v1/fleet/push-object", body=b"x" * (2**20 + 1)) == 413
    assert post(f"{calls.FETCH_PATH}/{'0' * 64}") == 403
    held_out, wanted = Site.open(promoted.folder / "h"), transfers.ticket("a").may_fetch[0]
    for path in (f"{calls.FETCH_PATH}/{wanted}", f"{calls.SEND_PATH}/{wanted}?start=0"):
        assert post(path, proven(path, held_out.key)) == 403
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.post(url, verify=ssl.create_default_context())
    with pytest.raises(httpx.TransportError):
        httpx.post(url.replace("https", "http"))
    assert "has been used" in promoted.enrol("impostor", "a", status=1).stderr

    assert promoted.server("status")["sites"]["a"]["stage"] == "training"
    assert "round 1: training" in run_json("client", "status", cwd=site.folder)["doing"]
    assert terminals.open["long"].poll() is None
    run("server", "stop", cwd=promoted.hub.folder)
    assert terminals.open["long"].wait(30) == 1 and "same command resumes" in terminals.output(
        "long"
    )
    wait_for(lambda: "no longer wants" in terminals.output("a"))
    assert (
        promoted.mlflow.get_run(Ledger(promoted.hub).latest().mlflow_run_id).info.status == "KILLED"
    )


def test_sites_refuse_an_unsigned_task_and_one_for_another_role(promoted):
    forger = replace(promoted.hub, key=create_key(promoted.folder / "forged.key"))
    plan, model = load_plan(str(promoted.folder / "plan.toml")), random_model(PATCHES)
    for hub, site, code in ((forger, "a", "bad-task"), (promoted.hub, "h", "wrong-role")):
        with open_federation(hub) as federation:
            failures = federation.ask([site], plan, work_of(), [model], accept=None)
        assert f"[{code}]" in failures[site]
    audit = run_json("client", "audit", "--last", 2, cwd=promoted.folder / "h")
    assert [entry["event"] for entry in audit["entries"]] == ["task", "reply"]
    assert audit["entries"][1]["fields"]["result"] == {"kind": "refusal", "reason": "wrong-role"}


def test_transfers_resume(promoted, tmp_path):
    weights, transfers = random_model().weights, Transfers(promoted.hub)
    digest, link = sha256(weights), Link.of(Site.open(promoted.folder / "a"))
    ticket = Ticket(
        job=digest, expires_at=time.time() + 60, may_fetch=[digest], may_send_bytes=len(weights)
    )
    transfers.issue(["a"], ticket, {digest: weights})
    for held in (weights[:1000], weights, b"damaged"):
        (tmp_path / "w.partial").write_bytes(held)
        link.fetch(digest, tmp_path / "w")
        assert (tmp_path / "w").read_bytes() == weights
    transfers.incoming("a", digest).write_bytes(b"kept")
    link.send(digest, weights)
    assert transfers.received("a", digest) == b"kept" + weights[4:]
    with pytest.raises(FederationError, match="over the limit"):
        link.send(digest, weights + b"more")
    transfers.close_all()


def test_a_site_listens_on_no_port_and_a_folder_serves_one_process(promoted):
    connections = psutil.Process(promoted.terminals.open["a"].pid).net_connections()
    assert {c.raddr and tuple(c.raddr) for c in connections} == {promoted.proxy.server_address}
    for program, folder in (("client", "a"), ("server", "hub")):
        assert (
            "already runs" in run(program, "start", cwd=promoted.folder / folder, status=1).stderr
        )


def test_both_sides_check_before_a_run(federation):
    report = run_json("client", "check", cwd=federation.folder / "a")
    assert (report["cases"], report["problems"]) == (62, [])
    readiness = federation.server("check", "plan.toml")
    sites = {name: site["report"]["splits"] for name, site in readiness["sites"].items()}
    assert sites["a"]["train"] == {"cases": 32, "positive_patients": 16, "negative_patients": 16}
    assert list(sites["h"]) == ["test"]
    unfit = federation.server("check", "lymph-node-quick", status=1)["sites"]["a"]
    assert "no-samples" in unfit["obstacle"] and unfit["report"]["problems"] == {
        "bad-resolution": 52
    }


def test_check_names_a_wrong_clock_certificate_or_address(federation, tmp_path, monkeypatch):
    site = Site.open(federation.folder / "a")
    site = replace(site, settings=site.settings.replace(proxy=None))

    def codes(site):
        return [problem.code for problem in check_hub(site)]

    stranger = Hub.create(tmp_path, site.coordinator.address, 1, None).coordinator
    assert codes(replace(site, coordinator=stranger)) == ["bad-certificate"]
    assert codes(replace(site, key=create_key(tmp_path / "key"))) == ["not-enrolled"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = site.coordinator.replace(address=f"127.0.0.1:{closed.getsockname()[1]}")
        assert codes(replace(site, coordinator=nowhere)) == ["hub-unreachable"]
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 30)
    assert codes(site) == ["clock-wrong"]


def test_a_worse_model_is_not_promoted(promoted):
    plan = promoted.plan("blind.toml", "[evaluation]", "[gate]\nauc_floor = 0\n[evaluation]")
    text = (promoted.folder / plan).read_text().replace("rounds = 3", "rounds = 1\nmax_tiles = 16")
    (promoted.folder / plan).write_text(
        "seed = 2\n" + text.replace("batch", "learning_rate = 1e-9\nbatch")
    )
    version = promoted.server("run", plan)["version"]
    verdict = promoted.server("promote", status=1)
    assert (verdict["verdict"], verdict["incumbent_version"]) == ("fail", 1)
    assert promoted.mlflow.get_model_version("spots", version).tags["gate"] == "fail"
    assert (
        promoted.champion() == 1 == run_json("client", "pull", cwd=promoted.folder / "a")["version"]
    )


def test_a_sites_error_stops_the_round_and_the_run_resumes_once_it_is_mended(promoted):
    manifest = promoted.folder / "data/a/manifest.csv"
    shutil.copy(manifest, promoted.folder / "kept.csv")
    manifest.write_text("path,label\nSECRET.png,SECRET")
    plan = promoted.plan("more.toml", '"random"', '"champion"')
    error = run("server", "run", plan, "--dir", "hub", cwd=promoted.folder, status=1).stderr
    assert "site a: its manifest cannot be read" in error and "SECRET" not in error
    stopped = promoted.server("status")["run"]
    assert stopped["state"] == "stopped" and "bad-manifest" in stopped["halts"][0]["absent"]["a"]
    shutil.copy(promoted.folder / "kept.csv", manifest)
    version = promoted.server("run", plan)["version"]
    assert promoted.server("promote")["incumbent_version"] == 1
    assert promoted.champion() == version
    logged = promoted.mlflow.get_run(promoted.mlflow.get_model_version("spots", version).run_id)
    assert "bad-manifest" in logged.data.tags["halted/round 1/a"]
    assert "Round 1 halted" in (promoted.hub.folder / f"reports/spots-v{version}.html").read_text()


def test_the_matrix_and_a_rollback(promoted):
    champion = promoted.champion()
    scores = promoted.server("matrix", f"spots:{champion}", "spots:2")["models"]
    good, blind = (model["sites"] for model in scores)
    assert [cell["trained_here"] for cell in good.values()] == [True, True, False]
    assert [cell["figures"]["cases"] for cell in good.values()] == [None, 10, 120]
    assert good["h"]["figures"]["auc"]["value"] > blind["h"]["figures"]["auc"]["value"]

    undone = promoted.server("rollback", "--version", champion, "--reason", "a drill")
    assert undone == {"name": "spots", "withdrawn": champion, "champion": 1}
    pulled = run_json("client", "pull", cwd=promoted.folder / "a")
    assert promoted.champion() == pulled["version"] == 1
    assert promoted.mlflow.get_model_version("spots", champion).tags["release"].endswith("a drill")


def test_the_gate_refuses_changed_weights_even_with_a_matching_checksum(promoted):
    bundle = promoted.hub.folder / "models/spots/2"
    (card, model), other = read_bundle(bundle), read_bundle(bundle.with_name("1"))[1]
    (bundle / "weights.safetensors").write_bytes(other.weights)
    promote = "server", "promote", "spots", "--version", 2
    assert "does not match its checksum" in run(*promote, cwd=promoted.hub.folder, status=1).stderr
    write_bundle(bundle, card.replace(spec=other.spec, gate=None), other)
    assert "does not hold the weights" in run(*promote, cwd=promoted.hub.folder, status=1).stderr
    write_bundle(bundle, card, model)
    assert promoted.champion() == 1


def test_each_training_site_is_left_out_in_turn(promoted):
    plan = promoted.plan("turns.toml", "rounds = 3", "rounds = 1")
    looks = (promoted.folder / "h/disclosures.json").read_bytes()
    result = promoted.server("run", plan, "--leave-one-out")
    without = {model["title"]: model["sites"] for model in result["leave_one_out"]["models"]}
    assert list(without) == ["without St Olav", "without a"]
    cells = without["without a"]
    assert [(c["trained_here"], c["figures"]["cases"]) for c in cells.values()] == [
        (True, 10),
        (False, 62),
    ]
    assert list(Ledger(promoted.hub).latest().best_round.updates) == ["St Olav"]
    assert (promoted.folder / "h/disclosures.json").read_bytes() == looks
    assert "Leaving out each training site" in Path(result["report"]).read_text()


def test_kills_and_cuts_change_no_weight_and_lose_no_curve(promoted):
    faults = [
        ("kill_site_in_checkpoint",),
        ("kill_coordinator_in_checkpoint",),
        ("kill_child", "mlflow"),
        ("cut", 2, False),
        ("kill_hub",),
    ]
    for site in ("a", "St Olav"):
        with (promoted.folder / site / "site.toml").open("a") as file:
            file.write("checkpoint_minutes = 0.002")
    before = {site: len(promoted.terminals.output(site)) for site in SITES}
    assert list(Chaos(promoted, "plan.toml", seed=0).run(faults, rounds=3)) == faults
    said = "".join(promoted.terminals.output(site)[start:] for site, start in before.items())
    done = Ledger(promoted.hub).latest()
    assert done.version > 1 and promoted.weights(done.version) == promoted.weights(1)
    assert "Resuming round" in said and "sent again" in said and not done.absences
    points = promoted.mlflow.get_metric_history(done.mlflow_run_id, "auc/a")
    assert [point.step for point in points] == [1, 2, 3]
    assert not [*promoted.folder.glob("*/work/.*"), *promoted.hub.folder.glob("runs/*/.*")]


RETRAINING = """
name = "older"
[model]
architecture = "test_resnet"
base = "champion"
trained_blocks = 2
[recipe]
modality = "patch"
mpp = 2.0
tile_px = 96
stride_px = 16
[training]
rounds = 9
tiles_per_case = 4
batch_size = 16
learning_rate = 0.01
schedule = "plateau"
plateau_patience = 1
stopping_patience = 2
[mining]
first_round = 1
[aggregation]
method = "momentum"
site_weights = { a = 1, "St Olav" = 3 }
[evaluation]
bootstrap_samples = 500
"""


def test_an_imported_model_is_retrained_in_part_and_is_the_incumbent(promoted):
    folder = promoted.folder
    (folder / "older.toml").write_text(RETRAINING)
    (folder / "older.safetensors").write_bytes(random_model(PATCHES, "test_resnet").weights)
    importing = "import", "older.safetensors", "--plan", "older.toml", "--trained-at", "far away"
    assert promoted.server(*importing, "b")["training_sites"] == ["b", "far away"]

    said = run("server", "run", "older.toml", "--dir", "hub", cwd=folder).stderr
    assert "Stopping early" in said
    (_, before), (card, after) = (read_bundle(folder / f"hub/models/older/{n}") for n in (1, 2))
    assert split_weights(before)[0] == split_weights(after)[0] and before != after
    assert (folder / f"a/weights/{sha256(split_weights(after)[0])}.safetensors").exists()
    assert card.lineage.training_sites == ("St Olav", "a", "b", "far away")
    run_id = promoted.mlflow.get_model_version("older", 2).run_id
    rates = [point.value for point in promoted.mlflow.get_metric_history(run_id, "learning_rate")]
    assert len(rates) < 9 and rates[-1] < rates[0] == 0.01

    early = run("client", "pull", "older", cwd=folder / "a", status=1)
    assert "promoted models: spots" in early.stderr
    verdict = promoted.server("gate")
    assert verdict["incumbent_version"] == 1
    assert verdict["incumbent_sha256"] == before.spec.weights_sha256


def test_a_site_that_trained_an_imported_model_cannot_judge_its_descendant(promoted):
    promoted.server("import", "hub/models/older/2", "--name", "seen", "--trained-at", "H")
    plan = RETRAINING.replace('"older"', '"seen"').replace("rounds = 9", "rounds = 1")
    (promoted.folder / "seen.toml").write_text(plan)
    promoted.server("run", "seen.toml")
    verdict = promoted.server("promote", status=1)
    assert verdict["verdict"] == "insufficient" and "it trained this model" in str(verdict)


def test_a_comparison_resumes_only_from_the_same_base_and_its_winner_is_not_retrained(promoted):
    folder = promoted.folder
    plan = RETRAINING.replace('"champion"', '"start.safetensors"').replace("s = 9", "s = 1")
    (folder / "tried.toml").write_text(plan.replace('"older"', '"tried"'))
    rankings = []
    for seed, repeats in ((1, 1), (2, 2)):
        weights = random_model(PATCHES, "test_resnet", seed).weights
        (folder / "start.safetensors").write_bytes(weights)
        options = "--no-baselines", "--repeats", repeats
        rankings.append(promoted.server("compare", "tried.toml", *options))
    (stale,), (fresh, _) = (ranking["arms"][0]["runs"] for ranking in rankings)
    assert stale["run"] != fresh["run"] and rankings[0]["folder"] != rankings[1]["folder"]
    assert promoted.server("run", f"{rankings[1]['folder']}/best.toml")["run"] == fresh["run"]


def test_a_quorum_goes_on_without_a_site_but_the_gate_does_not(promoted):
    champion = promoted.champion()
    for name, role in (("late", "train"), ("away", "holdout")):
        run("server", "invite", name, "--role", role, cwd=promoted.hub.folder)
    waiting = "rounds = 1\ntiles_per_case = 1\n[participation]\nquorum = 2\ngrace_minutes = 0.01"
    waiting += "\ndeadline_minutes = 0.2"
    plan = promoted.plan("quorum.toml", "rounds = 3\ntiles_per_case = 12\nbatch_size = 16", waiting)
    assert promoted.server("run", plan, status=3)["absences"] == {"late": [1]}
    assert "was not connected" in promoted.server("status")["run"]["rounds"][0]["absent"]["late"]
    verdict = promoted.server("promote", status=1)
    assert verdict["verdict"] == "insufficient" and promoted.champion() == champion


def test_revoking_stopping_and_what_the_hub_is_left_with(promoted):
    terminals = promoted.terminals
    run("server", "revoke", "h", cwd=promoted.hub.folder)
    assert terminals.open["h"].wait(60) == 1 and "revoked" in terminals.output("h")
    trained = run_json("client", "withdraw", "--yes", cwd=promoted.folder / "a")["models"]
    assert terminals.open["a"].wait(60) == 1 and {"spots version 1", "seen version 2"} < set(
        trained
    )
    former = promoted.server("status")["former_sites"]
    assert (former["a"]["state"], former["a"]["trained"]) == ("withdrew", trained)
    assert former["h"]["state"] == "revoked"
    assert former["h"]["trained"] == ["seen version 1", "seen version 2"]  # by --trained-at
    run("server", "backup", "../hub.tar", cwd=promoted.hub.folder)
    run("server", "restore", "hub.tar", "restored", cwd=promoted.folder)
    assert (
        run_json("server", "status", cwd=promoted.folder / "restored")["models"]
        == promoted.server("status")["models"]
    )
    store = f"sqlite:///{promoted.folder}/restored/mlflow.db"
    assert MlflowClient(store, store).get_registered_model("spots").aliases == {"champion": 1}
    run("server", "revoke", "away", cwd=promoted.hub.folder)
    assert promoted.server("gate", "spots", "--version", 2, status=1)["verdict"] == "fail"
    same_weights = promoted.weights(1)
    (twin,) = [n for n in range(2, 7) if promoted.weights(n) == same_weights]
    rulings = promoted.server("gate", "spots", "--version", twin, status=1)["rulings"]
    assert [r["detail"] for r in rulings] == ["it scored these weights, and has since left"]
    for name in list(terminals.open):
        terminals.stop(name)
    down = run("server", "run", "../plan.toml", cwd=promoted.hub.folder, status=1)
    assert "The hub is not running" in down.stderr
    assert promoted.server("rollback")["champion"] is None
    store = f"sqlite:///{promoted.hub.folder}/mlflow.db"
    assert not MlflowClient(store, store).get_registered_model("spots").aliases
    for file in filter(lambda path: path.is_file(), promoted.hub.folder.rglob("*")):
        assert b"SECRET" not in file.read_bytes(), file

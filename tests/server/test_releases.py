"""Promotions and rollbacks in the hub's record, and what a verdict is bound to."""

import json

import pytest

from answers import GOOD, about, site
from fedpath.bundle import CARD_FILE, read_bundle
from fedpath.errors import BundleError, StateError
from fedpath.plan.schema import GateRules
from fedpath_server.gate.rivals import Rival, registered_rivals
from fedpath_server.gate.verdicts import with_verdict
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from helpers import card_of, random_model


@pytest.fixture
def registry(tmp_path):
    return Registry(Hub.create(tmp_path / "hub", "localhost:1", 2, None))


def judged(registry, version, own=GOOD, **options):
    model = random_model(seed=version)
    rivals = registered_rivals(registry, "m") or [Rival("the base model", None, random_model())]
    answer = site(own, *[GOOD] * len(rivals), **options)
    validation = answer.comparison.figures[:1]
    card, _ = with_verdict(
        card_of(model, version), GateRules(), rivals, {"d": answer}, {}, validation
    )
    registry.add(card, model)
    return card


def test_rollbacks_go_back_through_the_champions_and_are_on_record(registry):
    for version in (1, 2):
        registry.promote(judged(registry, version), "the board")
    with pytest.raises(StateError, match="Nothing was changed"):
        registry.roll_back(None, 1, None, None)
    assert registry.roll_back(None, 2, "on call", "misses at d").version == 2
    assert registry.require_champion(None).version == 1
    assert [(e.version, e.action, e.by, e.reason) for e in registry.history("m")] == [
        (1, "promoted", "the board", None),
        (2, "promoted", "the board", None),
        (2, "rolled back", "on call", "misses at d"),
    ]
    registry.roll_back("m", None, None, None)
    assert registry.incumbent("m") is None
    with pytest.raises(StateError, match="was rolled back"):
        registry.require_champion(None)


def test_a_withdrawn_model_is_no_rival(registry):
    for version, auc in ((1, 0.95), (2, 0.99), (3, 0.96)):
        registry.promote(judged(registry, version, (auc, 0.85)))
    assert [rival.version for rival in registered_rivals(registry, "m")] == [3, 2]
    for _ in range(2):
        registry.roll_back(None, None, None, None)
    assert [rival.version for rival in registered_rivals(registry, "m")] == [1]


def test_a_pass_against_another_incumbent_promotes_nothing(registry):
    first, second = judged(registry, 1), judged(registry, 2)
    registry.promote(first)
    for card in (second, judged(registry, 3, (0.5, 0.1))):
        with pytest.raises(StateError, match="has not passed against the present incumbent"):
            registry.promote(card)
    assert registry.champion("m").version == 1


def test_a_verdict_does_not_go_with_other_weights(registry):
    judged(registry, 1)
    folder, other = registry.folder("m", 1), random_model(seed=9)
    (folder / "weights.safetensors").write_bytes(other.weights)
    with pytest.raises(BundleError, match="does not match its checksum"):
        read_bundle(folder)
    card = json.loads((folder / CARD_FILE).read_text())
    card["spec"]["weights_sha256"] = other.spec.weights_sha256
    (folder / CARD_FILE).write_text(json.dumps(card))
    with pytest.raises(BundleError, match="given on other weights"):
        read_bundle(folder)


def test_the_scope_has_only_what_enough_patients_showed_to_work(registry):
    weak = (0.79, 0.85)
    subgroups = {
        "ductal": site(GOOD, GOOD),
        "rare": site(GOOD, GOOD, patients=6),
        "lobular": site(weak, weak),
        "pale": site(GOOD, GOOD, specificity=about(0.1)),
    }
    scope = judged(registry, 1, subgroups=subgroups).scope
    assert (scope.sites, scope.subgroups, scope.not_shown) == (
        ("d",),
        ("ductal",),
        ("rare", "lobular", "pale"),
    )
    assert judged(registry, 2, patients=9).scope is None

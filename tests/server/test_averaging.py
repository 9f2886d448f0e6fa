import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from fedpath.bundle import Model, sha256
from fedpath.errors import MessageError
from fedpath.messages.replies import Reply, Update
from fedpath.messages.signing import Signed, create_key, public_pem
from fedpath.messages.tasks import Job, Task
from fedpath.plan.loading import load_plan
from fedpath.plan.training import Aggregation
from fedpath_server.hub.asking import verified_result
from fedpath_server.rounds.averaging import Averager, looked_ahead
from helpers import random_model, work_of


def weights(value=0.0, variance=1.0, steps=0, size=3, dtype=np.float32):
    return safetensors.numpy.save(
        {
            "weight": np.full(size, value, dtype),
            "bn.running_var": np.full(2, variance, np.float32),
            "bn.num_batches_tracked": np.array(steps, np.int64),
        }
    )


def update(blob, tiles=1):
    return Update(weights_sha256=sha256(blob), tiles=tiles, loss=1, mined_regions=0, set_aside=0)


def model(blob):
    return Model.with_weights(random_model().spec, blob)


CURRENT = model(weights())


def average(folder, sites, **settings):
    averager = Averager(CURRENT, 1000, folder)
    for name, (blob, tiles) in sites:
        averager.accept(name, update(blob, tiles), [blob])
    return averager.average(Aggregation(**settings)).weights


def test_the_average_is_weighted_and_keeps_types(tmp_path):
    sites = {"a": (weights(1, 2, 10), 300), "b": (weights(5, 6, 21), 100)}
    assert average(tmp_path, sites.items()) == weights(2, 3, 13)


@pytest.mark.parametrize(
    ("site_weights", "expected"),
    [("equal", weights(3, 4, 15)), ({"a": 1, "b": 3, "gone": 9}, weights(4, 5, 18))],
    ids=["equal", "chosen"],
)
def test_sites_can_be_weighted_otherwise(tmp_path, site_weights, expected):
    sites = {"a": (weights(1, 2, 10), 300), "b": (weights(5, 6, 20), 100)}
    assert average(tmp_path, sites.items(), site_weights=site_weights) == expected


@given(st.lists(st.floats(0, 9, width=32), min_size=2, max_size=9), st.floats(-1e30, 1e30))
def test_one_wild_site_cannot_move_a_trimmed_mean_past_the_others(tmp_path_factory, values, wild):
    sites = [(str(i), (weights(value, value, 7), 1)) for i, value in enumerate(values)]
    sites.append(("wild", (weights(wild, abs(wild), 10**15), 1000)))
    blob = average(tmp_path_factory.mktemp("spool"), sites, method="trimmed-mean")
    tensors = safetensors.numpy.load(blob)
    for name in ("weight", "bn.running_var"):
        assert min(values) <= tensors[name][0] <= max(values)
    assert tensors["bn.num_batches_tracked"] == 7
    assert tensors["bn.num_batches_tracked"].dtype == np.int64


def test_momentum_carries_weights_on_but_no_statistic_or_counter():
    previous, current = model(weights(1, 9, 10)), model(weights(3, 0.5, 20))
    assert looked_ahead(previous, current, 0.5).weights == weights(4, 0.5, 20)


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.integers(1, 1000)), min_size=1), st.randoms())
def test_the_order_of_arrival_changes_no_bit(tmp_path_factory, values, random):
    sites = [(str(i), (weights(value), tiles)) for i, (value, tiles) in enumerate(values)]
    folder = tmp_path_factory.mktemp("spool")
    assert average(folder, random.sample(sites, len(sites))) == average(folder, sites)


@pytest.mark.parametrize(
    ("blob", "tiles", "message"),
    [
        (weights(np.nan), 1, "NaN or infinity in weight"),
        (weights(np.inf), 1, "NaN or infinity in weight"),
        (weights(variance=-1), 1, "negative variance"),
        (weights(size=4), 1, "name, shape or type"),
        (weights(dtype=np.float16), 1, "name, shape or type"),
        (b"junk", 1, "not a safetensors"),
        (weights(), 0, "claims 0 tiles"),
        (weights(), 1001, "claims 1001 tiles"),
    ],
    ids=range(8),
)
def test_a_bad_update_is_rejected_and_leaves_no_trace(tmp_path, blob, tiles, message):
    averager = Averager(CURRENT, 1000, tmp_path)
    averager.accept("good", update(weights(2)), [weights(2)])
    with pytest.raises(MessageError, match=message):
        averager.accept("bad", update(blob, tiles), [blob])
    assert averager.average(Aggregation()).weights == weights(2)


def test_weights_other_than_the_signed_ones_are_rejected(tmp_path):
    with pytest.raises(MessageError, match="that it signed"):
        Averager(CURRENT, 9, tmp_path).accept("a", update(weights(1)), [weights(2)])


def test_a_reply_counts_only_from_its_own_site_and_for_its_own_asking(tmp_path):
    key, other = create_key(tmp_path / "a"), create_key(tmp_path / "b")
    job = Job(plan=load_plan("demo"), work=work_of(), models=[], parts=[])
    task = Task(site="a", job=job, issued_at=1, expires_at=9)
    reply = Signed.seal(Reply(task_sha256=task.digest(), result=update(b"")), key)
    assert verified_result(reply, task, public_pem(key)) == update(b"")
    for change in (
        {"job": job.replace(work=work_of(round_number=2))},
        {"issued_at": 2},
        {"site": "b"},
    ):
        with pytest.raises(MessageError, match="another round"):
            verified_result(reply, task.replace(**change), public_pem(key))
    with pytest.raises(MessageError, match="not signed"):
        verified_result(reply, task, public_pem(other))

"""Every way to write a scalar or a histogram, against the protobuf library's own parsing."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reading import point, simple, table, write
from support.synthetic import event, frame, histogram_value, scalar_value, tensor_value
from tensorboard.compat.proto import types_pb2 as types
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from tfsummaries._read import DAMAGE, FORMAT, find_runs
from tfsummaries._read.events import framing

BUCKETS = ("tag", "step", "left", "right", "count")


def tensor(tag, dtype, plugin="scalars", **fields):
    value = Summary.Value(tag=tag, tensor={"dtype": dtype, **fields})
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    return value


@pytest.mark.parametrize("repeats", [1, 200], ids=["alone", "in bulk"])
@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        (types.DT_FLOAT, {"tensor_content": np.float32(0.1).tobytes()}, float(np.float32(0.1))),
        (types.DT_FLOAT, {"float_val": [2.5]}, 2.5),
        (types.DT_FLOAT, {}, 0.0),
        (types.DT_DOUBLE, {"tensor_content": np.float64(1e-300).tobytes()}, 1e-300),
        (types.DT_DOUBLE, {"double_val": [0.1]}, 0.1),
        (types.DT_INT32, {"int_val": [-7]}, -7),
        (types.DT_INT32, {"tensor_content": np.int32(-7).tobytes()}, -7),
        (types.DT_UINT8, {"int_val": [200]}, 200),
        (types.DT_INT64, {"int64_val": [2**40]}, 2**40),
        (types.DT_INT64, {"tensor_content": np.int64(-(2**40)).tobytes()}, -(2**40)),
        (types.DT_UINT64, {"uint64_val": [2**63]}, 2**63),
        (types.DT_BOOL, {"bool_val": [True]}, 1),
        (types.DT_HALF, {"half_val": [0xC100]}, -2.5),
        (types.DT_HALF, {"tensor_content": np.float16(-2.5).tobytes()}, -2.5),
        (types.DT_BFLOAT16, {"half_val": [0xC020]}, -2.5),
        (types.DT_BFLOAT16, {"tensor_content": b"\x20\xc0"}, -2.5),
        (types.DT_FLOAT, {"float_val": [3], "tensor_shape": {"dim": [{"size": 1}]}}, 3),
    ],
)
def test_scalar_tensors(tmp_path, dtype, fields, expected, repeats):
    write(tmp_path, [event(step, [tensor("x", dtype, **fields)]) for step in range(repeats)])
    assert table(tmp_path) == [("x", step, expected) for step in range(repeats)]


def test_what_is_no_scalar_stays_out(tmp_path):
    pair = {"float_val": [1, 2], "tensor_shape": {"dim": [{"size": 2}]}}
    values = [
        tensor("other plugin", types.DT_FLOAT, "hparams", float_val=[1]),
        tensor("no metadata", types.DT_FLOAT, "", float_val=[1]),
        tensor("pair", types.DT_FLOAT, **pair),
        tensor("text", types.DT_STRING, string_val=[b"1"]),
        tensor("huge", types.DT_FLOAT, tensor_shape={"dim": [{"size": 2**50}]}),
        Summary.Value(tag="no value", metadata={"plugin_data": {"plugin_name": "scalars"}}),
    ]
    records = [event(step, [value]) for step in range(100) for value in values]
    write(tmp_path, [*records, point("kept", 0, 1)])
    assert table(tmp_path) == [("kept", 0, 1)]


def test_metadata_given_once_holds_for_later_files(tmp_path):
    def record(step, plugin):
        return event(step, [tensor("x", types.DT_FLOAT, plugin, float_val=[step])], step + 1)

    write(tmp_path, [record(0, "scalars"), record(1, "")], "a.tfevents")
    write(tmp_path, [record(step, "") for step in range(2, 300)], "b.tfevents")
    assert table(tmp_path) == [("x", step, step) for step in range(300)]


def test_losing_the_only_metadata_does_not_lose_the_tag(tmp_path):
    plugins = ["scalars", "", ""]
    values = [tensor("x", types.DT_FLOAT, plugin, float_val=[1]) for plugin in plugins]
    records = [event(step, [value]) for step, value in enumerate(values)]
    write(tmp_path, [point("y", 0, 2), bytes(len(records[0])), *records[1:]])
    assert table(tmp_path) == [("y", 0, 2), ("x", 1, 1), ("x", 2, 1)]


def test_a_tag_may_be_both_a_scalar_and_a_histogram(tmp_path):
    values = [histogram_value("x", [1, 2], 1), scalar_value("x", 5)]
    write(tmp_path, [event(step, [value]) for step in range(3) for value in values])
    assert table(tmp_path) == [("x", step, 5) for step in range(3)]
    assert table(tmp_path, "histograms", BUCKETS) == [("x", step, 1, 2, 2) for step in range(3)]


def test_of_a_repeated_histogram_the_last_stands_where_it_was_written(tmp_path):
    values = [histogram_value(tag, [left, 9], 1) for left, tag in enumerate("aba")]
    write(tmp_path, [event(0, values)])
    assert table(tmp_path, "histograms", ("tag", "left"), restarts="latest") == [("b", 1), ("a", 2)]


def test_a_tag_that_is_not_utf8_is_kept(tmp_path):
    payload = Event(summary=Summary(value=[simple("a?", 1)])).SerializeToString()
    write(tmp_path, [frame(payload.replace(b"a?", b"a\xff"))] * 50)
    assert table(tmp_path) == [("a\\xff", 0, 1)] * 50


def test_a_valid_record_that_is_no_event_is_damage(tmp_path):
    half = Event(summary=Summary(value=[simple("lost", 1)])).SerializeToString() + b"\x2a\x01\xff"
    write(tmp_path, [point("a", 0, 1), frame(half), point("a", 1, 2)])
    assert table(tmp_path) == [("a", 0, 1), ("a", 1, 2)]
    assert [notice.kind for notice in find_runs(tmp_path)["."].notices()] == [DAMAGE]


BIG = sys.float_info.max


@pytest.mark.parametrize(
    ("limits", "counts", "extremes", "expected"),
    [
        ([0, 1, BIG], [2, 3, 1], (-4, 9), [(-4, 0, 2), (0, 1, 3), (1, 9, 1)]),
        ([0, 1, BIG], [0, 3, 0], (0.2, 0.7), [(0, 0, 0), (0, 1, 3), (1, 1, 0)]),
        ([-1, 0, 2], [0, 3, 1], (-0.5, 1.5), [(-1, -1, 0), (-1, 0, 3), (0, 2, 1)]),
        ([-BIG, 0, BIG], [0, 1, 1], (-3, 3), [(-3, -3, 0), (-3, 0, 1), (0, 3, 1)]),
        ([BIG], [0], (BIG, -BIG), [(0, 0, 0)]),
        ([], [], (0, 0), []),
    ],
    ids=["outer counts", "outer zeros", "finite", "both unbounded", "of nothing", "no buckets"],
)
def test_histogram_protos(tmp_path, limits, counts, extremes, expected):
    histo = {"bucket_limit": limits, "bucket": counts, "min": extremes[0], "max": extremes[1]}
    write(tmp_path, [event(3, [Summary.Value(tag="h", histo=histo)])])
    assert table(tmp_path, "histograms", BUCKETS[2:]) == expected


def test_a_malformed_histogram_draws_a_notice(tmp_path):
    values = [tensor_value("bad", np.ones((2, 2)), "histograms"), histogram_value("ok", [1, 2], 1)]
    write(tmp_path, [event(0, values)])
    run = find_runs(tmp_path)["."]
    assert (len(run.histograms("bad")), len(run.histograms("ok"))) == (0, 1)
    assert [notice.kind for notice in run.notices()] == [FORMAT]


def random_events(rng):
    """Events that repeat a few forms, with the small changes that must defeat a template."""
    makers = [
        lambda tag: simple(tag, rng.random()),
        lambda tag: scalar_value(tag, rng.random()),
        lambda tag: tensor(tag, types.DT_DOUBLE, double_val=[rng.random()]),
        lambda tag: tensor(tag, types.DT_FLOAT, "scalarz", float_val=[1]),
        lambda tag: tensor_value(tag, np.full((rng.choice([1, 9]), 3), rng.random()), "histograms"),
        lambda tag: tensor_value(tag, np.ones((1, 3)), "histogramz"),
    ]
    tags = [f"t{n}" for n in range(rng.choice([2, 300]))] + ["long" * 40]
    forms = [
        [(rng.choice(tags), maker) for maker in rng.sample(makers, sorts) for _ in range(length)]
        for sorts, length in [(1, 1)] * 4 + [(2, 14), (2, 35)]
    ]
    for _ in range(150):
        form = list(rng.choices(forms, [8, 8, 8, 8, 2, 1])[0])
        if rng.random() < 0.3:
            at = rng.randrange(len(form))
            form[at] = rng.choice(
                [(rng.choice(tags), form[at][1]), (form[at][0], rng.choice(makers))]
            )
        step = rng.choice([0, 5, 127, 128, 300, 301, 302, 2**62, -1])
        summary = Summary(value=[maker(tag) for tag, maker in form])
        yield Event(step=step, wall_time=rng.choice([0, 1.5, 2.5, 3.5]), summary=summary)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from([5000, 1 << 20]))
def test_templates_read_what_protobuf_reads(tmp_path_factory, seed, chunk_bytes):
    events, scalars, buckets = list(random_events(random.Random(seed))), [], []
    for message in events:
        for value in message.summary.value:
            where, held = (value.tag, message.step, message.wall_time), value.tensor
            if value.HasField("simple_value"):
                scalars.append((*where, value.simple_value))
            elif value.metadata.plugin_data.plugin_name == "scalars":
                numbers = held.double_val or np.frombuffer(held.tensor_content, "<f4")
                scalars.append((*where, float(numbers[0])))
            elif value.metadata.plugin_data.plugin_name == "histograms":
                buckets += [(*where, left) for left in np.frombuffer(held.tensor_content)[::3]]
    path = write(tmp_path_factory.mktemp("log"), [frame(e.SerializeToString()) for e in events])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "CHUNK_BYTES", chunk_bytes)
        assert table(path, "scalars", ("tag", "step", "wall_time", "value")) == scalars
        assert table(path, "histograms", ("tag", "step", "wall_time", "left")) == buckets


def test_thousands_of_tags_of_one_length_stay_apart(tmp_path):
    expected = [(f"layer{n:05}", step, n) for step in (1, 2) for n in range(4000)]
    write(tmp_path, [point(*entry) for entry in expected])
    assert table(tmp_path) == expected
    assert find_runs(tmp_path)["."].scalar_tags() == [tag for tag, _, _ in expected[:4000]]

"""Segments, from the changes that a monitor writes and from the marks of earlier releases."""

import json

import pytest
from support.reading import NAME, point, table, write
from support.synthetic import START_TIME, event, scalar_value, tensor_value

from tfsummaries._core.tags import segment_starts
from tfsummaries._read import Run, find_runs


def value(frozen="aa", occasion="notice", count=None, takes_over=False):
    """`frozen` has a letter for the frozen weights before, if they are known, and one for now."""
    record = {"occasion": occasion, "frozen": frozen[-1], "frozen_before": frozen[:-1]}
    record |= {"optimizers": {"sgd": count} if count else {}, "takes_over": takes_over}
    text = json.dumps(record | {"of_a_later_release": 1}).encode()
    return tensor_value("tfsummaries/change", text, "tfsummaries")


def change(step, *args, **kwargs):
    return event(step, [value(*args, **kwargs)], START_TIME)


def monitors_files(folder, *files):
    for number, records in enumerate(files):
        header = event(0, [], START_TIME + number)
        write(folder, [header, *records], f"{NAME}.{number}.tfsummaries")


def starts(folder):
    """As the views and the diagnosis get them, checked against the export."""
    marks = find_runs(folder)["."].scalars("segment")
    exported = table(folder, restarts="latest")
    assert [row[1:] for row in exported if row[0] == "segment"] == list(
        zip(marks.steps, marks.values, strict=True)
    )
    return segment_starts(marks.steps, marks.values)


TURNS = [change(5, "ab"), change(6, "ba")]
CASES = {
    "compiled again": ([change(3, occasion="begin", count=1)], [3]),
    "unfrozen": ([change(5, "ab")], [5]),
    "frozen again much later": ([change(5, "ab"), change(21, "ba")], [5, 21]),
    "frozen again in time for a turn": ([change(5, "ab"), change(20, "ba")], []),
    "unfrozen by degrees": ([change(5, "ab"), change(6, "bc")], [5, 6]),
    "three parts take turns": ([change(1, "ab"), change(2, "bc"), change(3, "ca")], []),
    "turns, then fine-tuning": ([*TURNS, change(90, "ac"), change(200, "ca")], [90, 200]),
    "a rare third turn": ([*TURNS, change(90, "ac"), change(91, "cb")], []),
    "fits are no turns": ([change(5, "ab", "begin"), change(6, "ba", "begin")], [5, 6]),
    "a fit that goes on in turns": ([change(5, "ab", "begin"), change(6, "ba")], [5]),
    "a second optimizer joins early": ([change(3, count=1)], []),
    "it joins late, and takes turns": ([change(50, "ab", count=1), change(51, "ba")], [50]),
    "it takes over unannounced": ([change(8, occasion="", count=3, takes_over=True)], [6]),
    "a loaded model carries on": ([change(9, "a", "restore", count=10)], []),
    "a loaded model is compiled again": ([change(9, "a", "restore", count=1)], [9]),
    "a checkpoint abandons a segment": (
        [change(5, "ab"), change(50, "bc"), change(30, "c", "restore", count=31)],
        [5],
    ),
}


@pytest.mark.parametrize(("records", "expected"), CASES.values(), ids=CASES)
def test_segments_follow_from_changes(tmp_path, records, expected):
    monitors_files(tmp_path, [point("loss", 0, 1), *records])
    assert starts(tmp_path) == expected


def test_a_turn_cancels_a_start_that_was_already_read(tmp_path):
    monitors_files(tmp_path, TURNS[:1])
    run = find_runs(tmp_path)["."]
    assert list(run.scalars("segment").steps) == [5]
    monitors_files(tmp_path, TURNS)
    run.refresh()
    assert run.scalar_tags() == []


def test_the_marks_of_earlier_releases_read_as_before(tmp_path):
    """A turn's mark is withdrawn at its own step, and a restored run withdraws later ones."""
    first = [(5, 1), (5, 0), (20, 1), (60, 1)]
    second = [(40, 0), (50, 1)]
    monitors_files(tmp_path, *([point("segment", *mark) for mark in f] for f in (first, second)))
    assert starts(tmp_path) == [20, 50]
    assert table(tmp_path, columns=("step", "value")) == first + second


def test_a_run_of_an_earlier_release_is_carried_on(tmp_path):
    earlier = [event(0, [tensor_value("note", b"text", "text")], START_TIME)]
    earlier += [point("segment", 20, 1), point("segment", 60, 1)]
    restored = [change(40, "a", "restore", count=41)]
    monitors_files(tmp_path, earlier, restored)
    assert starts(tmp_path) == [20]
    monitors_files(tmp_path, earlier, restored, [change(70, "ab")])
    assert starts(tmp_path) == [20, 70]


def test_each_model_has_its_own_segments(tmp_path):
    new_model = event(0, [scalar_value("new_model", 1)], START_TIME)
    monitors_files(tmp_path, [change(50, "ab")], [new_model, change(7, "ab")])
    assert starts(tmp_path) == [7]
    assert table(tmp_path, columns=("step",), tag="segment") == [(50,), (7,)]


def test_samples_from_tensorboard_have_segments():
    run = Run.from_values("train", [(5, START_TIME, value("ab"))])
    assert list(run.scalars("segment").steps) == [5]


@pytest.mark.parametrize("text", [b"{", b"[]", b'{"occasion": 1}'])
def test_a_malformed_change_is_a_notice(tmp_path, text):
    broken = event(3, [tensor_value("tfsummaries/change", text, "tfsummaries")], START_TIME)
    monitors_files(tmp_path, [broken, change(5, "ab")])
    assert starts(tmp_path) == [5]
    (notice,) = find_runs(tmp_path)["."].notices()
    assert "'tfsummaries/change' is malformed" in str(notice)

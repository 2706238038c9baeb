"""Runs and files: names, order, and the litter of real log folders."""

import gzip
import os
import resource
import shutil
import tarfile

import pytest
from support.reading import NAME, point, table, write

from tfsummaries._read import SKIPPED, InputError, find_runs

POINTS = [point("x", step, step, 100 + step) for step in range(20)]
ROWS = [("x", step, step) for step in range(20)]


def test_runs_are_named_by_their_path_in_natural_order(tmp_path):
    for folder in ("run10/train", "run9/train", "run9", "."):
        write(tmp_path / folder, POINTS)
    write(tmp_path / "profile", [], NAME + ".profile-empty")
    assert list(find_runs(tmp_path)) == [".", "run9", "run9/train", "run10/train"]


def test_several_arguments_are_named_below_their_common_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("a/train", "b/train", "c/train"):
        path = write(tmp_path / folder, POINTS)
    assert list(find_runs(["a", "b/", path])) == ["a/train", "b/train", "c/train"]
    assert table(["a", "a/train", "./a", f"a/train/{NAME}"]) == ROWS


def test_a_single_file_is_read_alone_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, [point("neighbour", 0, 0)])
    write(tmp_path, POINTS, "renamed.bin")
    assert table("renamed.bin", columns=("run", "step")) == [(".", step) for step in range(20)]


def test_files_are_read_in_order_of_time_then_of_number(tmp_path):
    for number, (name, time) in enumerate([("z", 1), ("a.9", 2), ("a.10", 2), ("0", 3)]):
        write(tmp_path, [point("x", 0, number, time)], f"events.out.tfevents.{name}")
    assert [value for _, _, value in table(tmp_path)] == [0, 1, 2, 3]
    assert table(tmp_path, restarts="latest") == [("x", 0, 3)]


def archive(path, target):
    with tarfile.open(target, "w") as tar:
        tar.add(path, "events")


LITTER = {
    "backup": lambda path, target: shutil.copy(path, target),
    "older backup": lambda path, target: target.write_bytes(path.read_bytes()[:300]),
    "link to the file": lambda path, target: target.symlink_to(path),
    "dangling link": lambda path, target: target.symlink_to("nowhere"),
    "link to itself": lambda path, target: target.symlink_to(target),
    "pipe": lambda path, target: os.mkfifo(target),
    "gzip": lambda path, target: target.write_bytes(gzip.compress(path.read_bytes(), 0)),
    "tar": archive,
    "lfs pointer": lambda path, target: target.write_text("version https://git-lfs\nsize 1\n"),
    "long text": lambda path, target: target.write_text("run,tag,step\n" * 500),
    "macos": lambda path, target: target.write_bytes(b"\x00\x05\x16\x07" + bytes(200)),
}


@pytest.mark.parametrize("make", LITTER.values(), ids=LITTER)
def test_litter_is_named_and_neither_stops_nor_doubles(tmp_path, make):
    path = write(tmp_path, POINTS)
    make(path, litter := tmp_path / f"{NAME}.litter")
    assert table(tmp_path) == ROWS
    assert [(n.kind, n.path) for n in find_runs(tmp_path)["."].notices()] == [
        (SKIPPED, str(litter))
    ]


@pytest.mark.parametrize("damaged", [0, 5])
@pytest.mark.parametrize("mark", [".bak", "~", " copy 2", " (1)"])
def test_a_backup_is_known_by_its_name_when_the_bytes_differ(tmp_path, damaged, mark):
    write(tmp_path, POINTS)
    records = [bytes(len(record)) if n == damaged else record for n, record in enumerate(POINTS)]
    write(tmp_path, records, NAME + mark)
    assert table(tmp_path) == ROWS


@pytest.mark.parametrize("filler", [b"x", b"\xff", b"\0"])
def test_damage_at_the_start_does_not_make_it_a_file_of_another_kind(tmp_path, filler):
    write(tmp_path, [filler * 4096, *POINTS])
    assert table(tmp_path) == ROWS


def test_files_that_only_begin_alike_are_both_read(tmp_path):
    write(tmp_path, [*POINTS, point("a", 0, 0)], NAME + ".1")
    write(tmp_path, [*POINTS, point("b", 0, 0)], NAME + ".2")
    assert len(table(tmp_path)) == 42


def test_links_to_folders_are_followed_once_and_never_upwards(tmp_path):
    logs = tmp_path / "logs"
    for folder in ("logs/run", "elsewhere", "neighbour"):
        write(tmp_path / folder, POINTS)
    (logs / "latest").symlink_to("run")
    (logs / "linked").symlink_to(tmp_path / "elsewhere")
    (logs / "run" / "loop").symlink_to(logs)
    (logs / "up").symlink_to("..")
    (logs / "run" / "folder.tfevents").mkdir()
    assert list(find_runs(logs)) == ["linked", "run"]


def test_2000_runs_need_few_handles(tmp_path):
    for number in range(2000):
        write(tmp_path / str(number), POINTS[:1])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert table(tmp_path, columns=("run",)) == [(str(number),) for number in range(2000)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_an_empty_folder_is_an_error_unless_allowed(tmp_path):
    with pytest.raises(InputError, match="no event files"):
        find_runs(tmp_path)
    assert find_runs(tmp_path, allow_empty=True) == {}


def test_a_run_knows_its_neighbours_after_the_caller_drops_them(tmp_path):
    for name in ("ood", "train"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "events.out.tfevents.1").touch()
    runs = find_runs(tmp_path)
    train = runs.pop("train")
    assert runs["ood"].found_with == {"ood": runs["ood"], "train": train}


def test_what_is_no_path_is_refused_by_name():
    with pytest.raises(TypeError, match="logdir must be the path of a folder, not object"):
        find_runs(object())

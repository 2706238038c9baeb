"""Exit statuses, messages, and outputs that appear whole or not at all."""

import errno
import os
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.reading import command, point, write
from support.synthetic import Writer

from tfsummaries._export import export

GOOD = [point("train/loss", step, step) for step in (0, 10, 20)]
PROGRAM = [sys.executable, "-m", "tfsummaries"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "logs" / "train", GOOD)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing -o out.csv", "missing: no such folder"),
        ("empty -o out.csv", "empty: no event files"),
        ("litter -o out.csv", "not an event file"),
        ("nothing://bucket/logs -o out.csv", "fsspec cannot open nothing://"),
        ("logs -o out.xlsx", "unknown ending"),
        ("logs -o nowhere/out.csv", "its folder does not exist"),
        ("logs -o folder.csv", "it is a folder"),
        ("logs -o - --tag train/los$", "nearest: 'train/loss'"),
        ("logs -o out.h5 --tag loss --tag typo", "no tag matches 'typo'"),
        ("logs -o - --run trian", "nearest: 'train'"),
        ("logs -o - --table stats --kind gradients", "nearest: 'gradient'"),
        ("logs -o - --table stats --block fc2", "nearest: 'fc1'"),
        ("logs -o - --kind gradient --tag loss", "nothing matches them all"),
        ("logs -o - --steps 11:19", "nearest: 10 and 20"),
        ("logs -o out.h5 --steps 30:", "nearest: 20"),
        ("logs -o - --steps 9:1", "ends before it begins"),
        ("logs -o - --steps 1-9", "is not FIRST:LAST"),
        ("logs -o - --tag (", "bad tag pattern '('"),
        ("logs -o - --regroup 0", "--regroup"),
        ("logs -o - --table nope", "invalid choice"),
        ("logs -o - --table stats --wide", "are for scalars"),
        ("logs -o out.h5 --wide", "--wide is for CSV"),
        ("logs -o out.csv --per-tag", "give -o a folder"),
        ("logs", "-o/--output"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, capsys, arguments, cause):
    for folder in ("empty", "folder.csv"):
        (tmp_path / folder).mkdir()
    write(tmp_path / "litter", [b"version https://git-lfs.github.com/spec/v1\n"])
    with Writer(tmp_path / "logs" / "monitored") as writer:
        writer.record(0, {"gradient": {"fc1/kernel": np.ones(2)}})
    before = sorted(tmp_path.rglob("*"))
    status, out, err = command(capsys, "export", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert sorted(tmp_path.rglob("*")) == before


def test_parquet_without_pyarrow_names_the_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    status, _, err = command(capsys, "export", "logs", "-o", "out.parquet")
    assert status == 2
    assert "pip install pyarrow" in err


@pytest.mark.parametrize(
    ("records", "strict_status", "words"),
    [
        ([GOOD[0], bytes(99), *GOOD[1:]], 1, f"damaged at offset {len(GOOD[0])}: 99 bytes lost"),
        ([*GOOD, GOOD[0][:20]], 0, f"cut tail at offset {sum(map(len, GOOD))}: the last 20 bytes"),
    ],
    ids=["damage", "cut tail"],
)
def test_warnings_and_strict(tmp_path, capsys, records, strict_status, words):
    path = write(tmp_path / "logs" / "train", records)
    for flags, expected in (([], 0), (["--strict"], strict_status)):
        status, out, err = command(capsys, "export", "logs", "-o", "-", "--restarts=latest", *flags)
        assert (status, out.count("\n"), err.count("\n")) == (expected, 4, 1)
        assert f"{path.name}: {words}" in err
        status, out, _ = command(capsys, "list", "logs", *flags)
        assert status == expected
        assert words in out


@pytest.mark.parametrize("target", ["out.csv", "out.csv.gz", "out.h5", "out.parquet", "out"])
@pytest.mark.parametrize(
    ("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "full"), 2)]
)
def test_a_failure_leaves_the_earlier_export(
    tmp_path, capsys, monkeypatch, target, failure, status
):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def failing(run, *arguments):
        if run == "zzz":
            raise failure
        return rows(run, *arguments)

    arguments = ["export", "logs", "-o", target, *(["--per-tag"] if target == "out" else [])]
    assert command(capsys, *arguments)[0] == 0
    write(tmp_path / "logs" / "train", GOOD[:1])
    write(tmp_path / "logs" / "zzz", GOOD)
    before, rows = contents(), export.scalar_rows
    monkeypatch.setattr(export, "scalar_rows", failing)
    assert command(capsys, *arguments)[0] == status
    assert contents() == before


@pytest.mark.parametrize("target", ["out.csv", "out.h5", "out.parquet"])
def test_a_real_write_error_is_one_line(tmp_path, target):
    write(tmp_path / "logs" / "train", [point("x", n, n**0.5, n**1.5) for n in range(5000)])
    done = subprocess.run(
        [*PROGRAM, "export", "logs", "-o", target],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert f"cannot write {target}" in done.stderr
    assert os.listdir() == ["logs"]


def test_a_link_is_written_through_and_permissions_are_kept(tmp_path, capsys):
    (real := tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to(real)
    assert command(capsys, "export", "logs", "-o", "link.csv")[0] == 0
    assert real.read_text().count("\n") == 4
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_closed_pipe_ends_quietly_and_output_is_utf8_in_any_locale(tmp_path):
    write(tmp_path / "logs" / "train", [point("损失", 0, 1)] * 20_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(
        [*PROGRAM, "export", "logs", "-o", "-"], env=environment, **pipes
    ) as child:
        child.stdout.readline()
        assert child.stdout.readline().decode().startswith("train,损失,0,")
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_reading_imports_nothing_heavy():
    code = (
        "import sys, tfsummaries as tfs; from tfsummaries._cli import main;"
        "main(['list', 'logs']); main(['export', 'logs', '-o', 'out.csv']);"
        "tfs.read('logs').table();"
        "assert not {'tensorflow', 'keras', 'matplotlib', 'h5py', 'pyarrow'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(capsys, monkeypatch, terminal):
    monkeypatch.setattr("tfsummaries._views.feedback._PROGRESS_AFTER_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    status, out, err = command(capsys, "export", "logs", "-o", "-")
    assert (status, out.count("\n"), "Exporting" in err) == (0, 4, terminal)


@pytest.mark.parametrize("restarts", ["all", "latest"])
def test_memory_does_not_grow_with_the_points(tmp_path, capsys, restarts):
    block, peaks = b"".join(point(f"tag{n % 50}", n, n) for n in range(1000)), []
    for thousands in (150, 600):
        write(tmp_path / "logs" / "train", [block] * thousands)
        tracemalloc.start()
        command(capsys, "export", "logs", "-o", "out.csv", "--restarts", restarts)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_list(tmp_path, capsys):
    with Writer(tmp_path / "logs" / "monitored") as writer:
        for step in (0, 5):
            writer.record(step, {"weight": {"fc/kernel": np.ones(2)}}, histograms=True)
    status, out, _ = command(capsys, "list", "logs")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert lines[0].startswith("monitored (1 file, ")
    assert lines[1:] == [
        "scalars",
        "weight_norm 2 points steps 0 to 5",
        "weight_norm/fc 2 points steps 0 to 5",
        "histograms",
        "weight/fc/kernel 2 points steps 0 to 5",
        "stats",
        "weight (tensors: 1) 2 points steps 0 to 5",
        "",
        f"train (1 file, {sum(map(len, GOOD))} bytes)",
        "scalars",
        "train/loss 3 points steps 0 to 20",
    ]


def test_no_command_is_bad_usage_and_shows_the_commands(capsys):
    status, out, err = command(capsys)
    assert (status, out) == (2, "")
    assert all(name in err for name in ("list", "export", "doctor"))

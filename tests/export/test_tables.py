"""The long tables and their filters, in every format."""

import gzip
import math

import h5py
import numpy as np
import pyarrow.parquet
import pytest
from support.reading import command, exported, parse_csv, point, table, write
from support.synthetic import Writer, pack, path_row, statistics

import tfsummaries as tfs
from tfsummaries._core.schema import INPUTS

STATISTICS = (
    "count,nan_count,inf_count,mean,std,min,max,l2_norm,rms,zero_fraction,negative_fraction,"
    "example_norm,dead_fraction,update_ratio"
)
HEADERS = {
    "scalars": "run,tag,step,wall_time,value\n",
    "stats": f"run,kind,block,name,step,wall_time,{STATISTICS},",
    "histograms": "run,tag,step,wall_time,left,right,count\n",
    "paths": f"run,kind,block,merge,path,coefficient,step,wall_time,{STATISTICS},",
    "traces": "run,block,name,index,step,wall_time,value\n",
}
X = np.random.default_rng(0).normal(size=(4, 5))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    with Writer(folder / "train") as writer:
        for step in (0, 10, 20):
            tensors = {
                "weight": {"fc1/kernel": X + step, "fc2/kernel": np.full(3, np.nan)},
                "activation": {"fc1": X * step},
            }
            paths = {path_row("res/add", "branch", 0.3): 0.3 * X, path_row("res/add", "sum"): X}
            traces = {"fc1/kernel": {0: 0.1, 19: step}}
            extras = {"paths": {"activation": paths}, "traces": traces, "histograms": True}
            writer.record(step, tensors, scalars={"loss": 1 / (step + 3)}, **extras)
            writer.table(step, *pack("activation", {"input": X}, INPUTS))
    with Writer(folder / "validation") as writer:
        writer.scalars(20, {"loss": np.inf, "accuracy": np.nan})
    return folder


@pytest.mark.parametrize("name", HEADERS)
def test_headers_also_of_tables_without_rows(logs, tmp_path, capsys, name):
    write(tmp_path, [])
    status, header, _ = command(capsys, "export", tmp_path, "-o", "-", "--table", name)
    assert (status, header.count("\n")) == (0, 1)
    assert header.startswith(HEADERS[name])
    assert command(capsys, "export", logs, "-o", "-", "--table", name)[1].startswith(header)
    assert list(tfs.read(tmp_path).table(name)) == header.strip().split(",")


def test_scalars_read_back_to_the_value_stored(logs, capsys):
    rows = exported(capsys, logs, "--tag", "loss|accuracy")
    assert [float(row["value"]) for row in rows[:3]] == [
        float(np.float32(1 / n)) for n in (3, 13, 23)
    ]
    assert [(row["run"], row["value"]) for row in rows[3:]] == [
        ("validation", "inf"),
        ("validation", "nan"),
    ]


def test_stats_tell_what_does_not_apply_from_what_is_undefined(logs, capsys):
    rows = {row["name"]: row for row in exported(capsys, logs, "--table", "stats", "--steps", "10")}
    assert list(rows) == ["fc1/kernel", "fc2/kernel", "fc1"]
    for name, value in statistics(X * 10, "activation").items():
        assert float(rows["fc1"][name]) == value
    cells = [
        rows["fc2/kernel"][c] for c in ("block", "count", "nan_count", "mean", "dead_fraction")
    ]
    assert cells == ["fc2", "3", "3", "nan", ""]


def test_paths_and_traces(logs, capsys):
    rows = exported(capsys, logs, "--table", "paths", "--steps", "20:")
    labels = [list(row.values())[:7] for row in rows]
    assert labels == [
        ["train", "activation", "res", "res/add", "branch", "0.3", "20"],
        ["train", "activation", "res", "res/add", "sum", "1.0", "20"],
    ]
    assert float(rows[0]["example_norm"]) == pytest.approx(0.3 * np.linalg.norm(X, axis=1).mean())
    traces = table(logs, "traces", ("block", "name", "index", "step", "value"), steps=(None, 10))
    entries = [(0, 0, 0.1), (19, 0, 0), (0, 10, 0.1), (19, 10, 10)]
    assert traces == [("fc1", "fc1/kernel", *entry) for entry in entries]


def test_a_column_of_a_later_release_follows_the_known_ones(tmp_path, capsys):
    with Writer(tmp_path) as writer:
        writer.record(0, {"curvature": {"a/w": {"kurtosis": 3, "step": 9}, "b/w": {"mean": 1}}})
    rows = exported(capsys, tmp_path, "--table", "stats")
    assert list(rows[0])[-1] == "kurtosis"
    cells = [(row["kind"], row["step"], row["kurtosis"], row["mean"]) for row in rows]
    assert cells == [("curvature", "0", "3.0", ""), ("curvature", "0", "", "1.0")]


@pytest.mark.parametrize(
    ("name", "filters", "column", "expected"),
    [
        ("scalars", {"run": "val"}, "tag", {"loss", "accuracy"}),
        ("scalars", {"tag": ["^acc", "^loss$"]}, "tag", {"loss", "accuracy"}),
        ("scalars", {"kind": "activation"}, "tag", {"activation_norm", "activation_norm/fc1"}),
        ("scalars", {"block": "fc2"}, "tag", {"weight_norm/fc2"}),
        ("scalars", {"steps": (5, 20)}, "step", {10, 20}),
        ("stats", {"kind": ["weight"], "block": "1"}, "name", {"fc1/kernel"}),
        ("stats", {"tag": "kernel"}, "name", {"fc1/kernel", "fc2/kernel"}),
        ("histograms", {"block": "fc1"}, "tag", {"weight/fc1/kernel", "activation/fc1"}),
        ("histograms", {"kind": "activation", "steps": (0, 0)}, "step", {0}),
        ("paths", {"tag": "/sum$"}, "path", {"sum"}),
    ],
)
def test_filters_in_python_and_on_the_command_line(logs, capsys, name, filters, column, expected):
    assert set(tfs.read(logs).table(name, **filters)[column].tolist()) == expected
    flags = []
    for key, value in filters.items():
        texts = ["{}:{}".format(*value)] if key == "steps" else np.atleast_1d(value)
        flags += [f"--{key}={text}" for text in texts]
    rows = exported(capsys, logs, "--table", name, *flags)
    assert {row[column] for row in rows} == set(map(str, expected))


def test_regrouping(logs, capsys):
    expected = ["kernels", "kernels", "fc1"]
    columns = tfs.read(logs).table("stats", steps=0, regroup={"kernels": "kernel"})
    assert columns["block"].tolist() == expected
    rows = exported(capsys, logs, "--table", "stats", "--steps=0", "--regroup", "kernels=kernel")
    assert [row["block"] for row in rows] == expected


def same(columns, rows):
    """Whether columns hold what the rows of a CSV file do, with NaN for an empty cell."""
    assert list(columns) == list(rows[0])
    for name, values in columns.items():
        texts = [row[name] for row in rows]
        numeric = not isinstance(values[0], str)
        np.testing.assert_equal(
            list(values), [float(t or "nan") for t in texts] if numeric else texts
        )
    return True


@pytest.mark.parametrize("name", HEADERS)
def test_all_formats_hold_the_same_table(logs, tmp_path, capsys, name):
    rows = exported(capsys, logs, "--table", name)
    for ending in ("csv", "tsv", "csv.gz", "parquet"):
        assert command(capsys, "export", logs, "--table", name, "-o", tmp_path / f"t.{ending}") == (
            0,
            "",
            "",
        )
    assert command(capsys, "export", logs, "-o", tmp_path / "all.h5") == (0, "", "")

    assert parse_csv((tmp_path / "t.csv").read_text()) == rows
    assert parse_csv((tmp_path / "t.tsv").read_text(), "\t") == rows
    assert parse_csv(gzip.decompress((tmp_path / "t.csv.gz").read_bytes()).decode()) == rows
    assert same(tfs.read(logs).table(name), rows)
    parquet = pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pydict()
    for column, values in parquet.items():
        assert [value is None for value in values] == [row[column] == "" for row in rows]
    assert same({c: [math.nan if v is None else v for v in vs] for c, vs in parquet.items()}, rows)
    with h5py.File(tmp_path / "all.h5") as file:
        columns = {column: dataset[:] for column, dataset in file[name].items()}
        for column in columns.keys() & file["names"].keys():
            columns[column] = file["names"][column].asstr()[:][columns[column]]
        assert file[name]["step"].compression == "gzip"
    assert same(columns, rows)


def test_many_batches_keep_their_order_and_their_names(tmp_path, capsys):
    expected = [(f"tag{step // 9000}", step, step) for step in range(40_000)]
    write(tmp_path / "log", [point(*entry) for entry in expected])
    rows = exported(capsys, tmp_path / "log")
    assert [(row["tag"], int(row["step"]), float(row["value"])) for row in rows] == expected
    assert command(capsys, "export", tmp_path / "log", "-o", tmp_path / "out.h5")[0] == 0
    with h5py.File(tmp_path / "out.h5") as file:
        tags = file["names/tag"].asstr()[:][file["scalars/tag"][:]]
        columns = tags, file["scalars/step"][:], file["scalars/value"][:]
        assert list(zip(*columns, strict=True)) == expected


def test_read_has_one_public_method_and_warns_of_damage(tmp_path):
    write(tmp_path, [point("x", 0, 1), b"junk", point("x", 1, 2)])
    logs = tfs.read(tmp_path)
    assert [name for name in dir(logs) if not name.startswith("_")] == ["table"]
    with pytest.warns(UserWarning, match="damaged at offset"):
        assert logs.table()["value"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "filters", "cause"),
    [
        ("stat", {}, "nearest: 'stats'"),
        ("stats", {"restarts": "last"}, "restarts must be"),
        ("stats", {"steps": range(3)}, "steps must be"),
        ("stats", {"tag": 3}, "bad tag pattern"),
    ],
)
def test_read_names_a_wrong_argument(logs, name, filters, cause):
    with pytest.raises(ValueError, match=cause):
        tfs.read(logs).table(name, **filters)


def test_a_run_without_event_files_does_not_hide_the_others_from_the_overview(tmp_path):
    write(tmp_path / "good", [point("loss", 3, 1)])
    write(tmp_path / "pointer", [b"version https://git-lfs.github.com/spec/v1\n"])
    good, pointer = repr(tfs.read(tmp_path)).splitlines()[2:]
    assert good.split() == ["good", "scalars", "3", "loss"]
    assert pointer.split()[0] == "pointer" and pointer.endswith("skipped: not an event file")

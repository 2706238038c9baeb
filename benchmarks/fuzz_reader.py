"""Coverage-guided fuzzing of the reader and the exporter. Not part of CI.

    pip install atheris
    python benchmarks/fuzz_reader.py -max_total_time=600 -timeout=10

Random bytes would never pass a checksum, so an input is a list of payloads, which are framed here.
Its first bytes say how often they repeat, and where the framed file is then damaged or cut.
"""

import struct
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["tfsummaries"], enable_loader_override=False):
    from tfsummaries._output.delimited import csv_chunks
    from tfsummaries._read import Run, inventory, long, storage
    from tfsummaries._read.export import Export
    from tfsummaries._read.filters import Filters

import synthetic
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

SEPARATOR = b"\xf5\xf6"
OPTIONS = struct.Struct("<BHH4s")  # flags, where to damage, where to cut, the damage
LATEST, REPEAT, DAMAGE, CUT, RAW = (1 << bit for bit in range(5))


def event_file(data: bytes) -> bytes:
    flags, damaged, cut, damage = OPTIONS.unpack_from(data)
    body = data[OPTIONS.size :]
    if not flags & RAW:
        body = b"".join(map(synthetic.frame, body.split(SEPARATOR)))
    if flags & REPEAT and len(body) < 400:
        body *= 100
    if flags & DAMAGE and body:
        body = body[: damaged % len(body)] + damage + body[damaged % len(body) + 4 :]
    return body[:cut] if flags & CUT else body


def read_everything(data: bytes) -> None:
    """Whatever the bytes, there is no exception and no warning, and the readers agree."""
    if len(data) < OPTIONS.size:
        return
    files = [storage.MemoryFile("empty", b""), storage.MemoryFile("fuzzed", event_file(data))]
    run, latest = Run(".", lambda: files), bool(data[0] & LATEST)
    points = sum(len(run.scalars(tag).steps) for tag in run.scalar_tags())
    for tag in run.histogram_tags()[:3]:
        run.histograms(tag)
    for table in ("stats", "paths", "traces", "inputs"):
        for kind in run.kinds(table):
            history = run.history(kind, table)
            assert (history.steps[1:] > history.steps[:-1]).all()
            history.roll_up("std")
    run.block_order()
    run.notices()

    export = Export([run], list(long.COLUMNS), Filters(latest=latest))
    export.survey()
    inventory.sections(export.streams[0])
    for table in export.tables:
        batches = list(export.batches(table))
        if table == long.SCALARS and latest:
            assert sum(len(batch["step"]) for batch in batches) == points
        b"".join(csv_chunks(export.columns(table), batches)).decode()


def seeds() -> list[list[Summary.Value]]:
    x = np.arange(6.0).reshape(2, 3)
    histo = {"min": -1, "max": 2, "bucket_limit": [0, 1, 1.7e308], "bucket": [1, 2, 3]}
    half = Summary.Value(tag="half", tensor={"dtype": 19, "half_val": [15360]})
    half.metadata.plugin_data.plugin_name = "scalars"
    tables = [
        synthetic.pack("gradient", {"a/w": {"count": 2, "mean": 1}, "b/w": {"std": 1}}),
        synthetic.pack("activation", {synthetic.path_row("add", "sum"): {"rms": 1}}, "paths"),
        synthetic.pack("weight", {synthetic.Row("a/w", index=3): {"value": 1}}, "traces"),
    ]
    return [
        [Summary.Value(tag="grad_2.0_norm/fc.weight", simple_value=1.5)],
        [synthetic.scalar_value("loss", 0.1)],
        [synthetic.scalar_value(f"s{number}", number) for number in range(4)],
        [half, Summary.Value(tag="picture", image={"height": 1})],
        [Summary.Value(tag="fc/kernel", histo=histo)],
        [synthetic.histogram_value(f"h{number}", x, 1) for number in range(13)],
        *([synthetic.layout_value(t[0]), synthetic.table_value(*t)] for t in tables),
    ]


def main() -> None:
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as corpus:
        for number, values in enumerate(seeds()):
            summary = Summary(value=values)
            events = [Event(step=step, wall_time=1.5, summary=summary) for step in (300, 200)]
            body = SEPARATOR.join(event.SerializeToString() for event in events)
            for flags in (LATEST, REPEAT, REPEAT | DAMAGE | CUT):
                seed = OPTIONS.pack(flags, 5000, 9000, bytes(4)) + body
                Path(corpus, f"{number}-{flags}").write_bytes(seed)
        atheris.Setup([*sys.argv, "-max_len=4096", corpus], read_everything)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

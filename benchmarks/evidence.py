"""Stores the logs of the diagnosis' benchmarks, so that the tests score them without training.

    python -m benchmarks.evidence LOGS

Each folder in LOGS becomes an archive in tests/data/evidence. `make evidence` trains and stores.
They stay real event files, less what no rule reads, and with their tables rounded.
"""

import io
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

import tfsummaries as tfs
from tfsummaries._core import schema, tags
from tfsummaries._core.checksums import frame
from tfsummaries._diagnose.evidence import COLUMNS_READ

ARCHIVES = Path(__file__).parents[1] / "tests" / "data" / "evidence"
_COARSE, _FINE = 5, 21  # bits of a number that are kept
_EXACTING = ("weight_norm", "dead_fraction")


def unpack(name, folder):
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def pack(logs):
    with tarfile.open(ARCHIVES / f"{logs.name}.tar.xz", "w:xz") as archive:
        for number, path in enumerate(sorted(p for p in logs.rglob("*") if p.is_file())):
            name, content = path.relative_to(logs), path.read_bytes()
            if path.suffix == schema.FILE_SUFFIX:  # its name and its times tell of the machine
                name = name.with_name(f"events.out.tfevents.{number:06d}{schema.FILE_SUFFIX}")
                content = b"".join(_thinned(path, wall_time=number + 1))
            member = tarfile.TarInfo(name.as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _thinned(path, wall_time):
    layouts = {}
    for data in RawEventFileLoader(str(path)).Load():
        event = Event.FromString(data)
        kept = Event(step=event.step, wall_time=wall_time)
        for value in event.summary.value:
            role, digest = schema.parse_packed_tag(value.tag) or ("", "")
            if role == "layout":
                layouts[digest] = schema.decode_layout(value.tensor.string_val[0])
            elif role == "table":
                value.tensor.tensor_content = _rounded(layouts[digest], value.tensor.tensor_content)
            elif value.tag != schema.CHANGE_TAG and not _is_read(value):
                continue
            kept.summary.value.append(value)
        if kept.summary.value:
            yield frame(kept.SerializeToString())


def _is_read(value):
    is_scalar = value.metadata.plugin_data.plugin_name == "scalars"
    is_copy = value.tag.startswith(tags.HPARAMS_COPY) or tags.is_block_norm(value.tag)
    return is_scalar and not is_copy and value.tag not in map(tags.norm_tag, schema.KINDS)


def _rounded(layout, content):
    table = np.frombuffer(content, "<f8").reshape(len(layout.rows), -1).copy()
    for number, column in enumerate(layout.columns):
        if column not in COLUMNS_READ.get(layout.table, COLUMNS_READ[layout.kind]):
            table[:, number] = np.nan
        elif not column.endswith("count"):
            # The rules take differences of these, or hold them against a share.
            is_fine = layout.table in schema.OUTSIDE_BLOCKS or column in _EXACTING
            scale = 2.0 ** (_FINE if is_fine else _COARSE)
            fractions, exponents = np.frexp(table[:, number])
            table[:, number] = np.ldexp(np.round(fractions * scale) / scale, exponents)
    return table.tobytes()


def _verdicts(logs):
    return {(f.run, f.rule, f.severity, f.block) for f in tfs.diagnose(logs)}


def main(logs):
    ARCHIVES.mkdir(exist_ok=True)
    for folder in sorted(Path(logs).iterdir()):
        pack(folder)
        with tempfile.TemporaryDirectory() as scratch:
            changed = _verdicts(folder) ^ _verdicts(unpack(folder.name, scratch))
        print(f"{folder.name}: stored; findings that rounding changes: {sorted(changed) or 'none'}")


if __name__ == "__main__":
    main(*sys.argv[1:])

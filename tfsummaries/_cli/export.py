"""Write every point of anybody's event files to CSV, TSV, HDF5 or Parquet."""

import argparse
import contextlib
import gzip
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfsummaries._cli import flags
from tfsummaries._core import blocks, output, urls
from tfsummaries._export import reshaped
from tfsummaries._export.columns import COLUMNS, SCALARS
from tfsummaries._export.delimited import Dialect, csv_chunks
from tfsummaries._export.export import Export
from tfsummaries._export.filters import RESTARTS, Filters
from tfsummaries._read import DAMAGE, Advance, InputError
from tfsummaries._views import feedback
from tfsummaries._views.opening import choose_runs

_STDOUT = "-"
_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".csv.gz": "csv",
    ".tsv.gz": "tsv",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".parquet": "parquet",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help=f"a file ending in {', '.join(_FORMATS)}; or - for CSV on standard output",
    )
    add("--table", choices=list(COLUMNS), help="by default scalars; for HDF5, all tables")
    flags.add(parser, *flags.OF_LOGS)
    add("--tag", **flags.repeatable("REGEX", "only tags or tensors that match"))
    add("--kind", **flags.repeatable("KIND", "only this kind, such as gradient"))
    flags.add(parser, "--block", "--steps", "--regroup")
    add(
        "--restarts",
        choices=RESTARTS,
        default="all",
        help="where a run went back to an earlier step: keep all points (the default), or the "
        "latest, as TensorBoard shows them, and only those of the last model",
    )
    shape = parser.add_mutually_exclusive_group().add_argument
    shape(
        "--wide",
        action="store_true",
        help="scalars with a column for each tag; of repeated steps, the last written",
    )
    shape(
        "--per-tag",
        action="store_true",
        help="scalars as OUT/RUN/TAG.csv, in the form of TensorBoard's download",
    )
    add(
        "--raw-text",
        action="store_true",
        help="put no apostrophe before names that a spreadsheet would run as formulas",
    )
    flags.add(parser, "--strict")


def run(args: argparse.Namespace) -> int:
    form = _format(args)
    tables = [args.table] if args.table else list(COLUMNS) if form == "hdf5" else [SCALARS]
    filters = Filters(
        tag=args.tag,
        kind=args.kind,
        block=args.block,
        steps=args.steps,
        restarts=args.restarts,
        regroup=blocks.block_rule(flags.regrouping(args)) if args.regroup else None,
    )
    runs = choose_runs(args.logdir, args.run, args.tag_pattern)
    export = Export(runs.values(), tables, filters, one_model=args.wide)
    for stream in (s for s in export.streams if s.superseded_count and args.wide):
        feedback.warn(
            f"{stream.name}: --wide has the last model alone; without it, all are exported"
        )
    on_screen = args.output == _STDOUT and sys.stdout.isatty()
    with _destination(args, export) as draft:
        if export.needs_survey or args.wide:
            with feedback.progress("Reading", export.size) as advance:
                export.survey(advance)
        with feedback.progress("Exporting", export.work(), quiet=on_screen) as advance:
            dialect = Dialect("\t" if form == "tsv" else ",", not args.raw_text, on_screen)
            _write(args, form, export, draft, dialect, advance)
    damaged = False
    for notices in export.notices():
        feedback.warn(*notices)
        damaged |= any(notice.kind == DAMAGE for notice in notices)
    return int(args.strict and damaged)


def _format(args: argparse.Namespace) -> str:
    """The format that the arguments ask for, if they agree with each other."""
    form = next((f for ending, f in _FORMATS.items() if args.output.lower().endswith(ending)), None)
    if (args.wide or args.per_tag) and args.table not in (None, SCALARS):
        raise InputError(f"--wide and --per-tag are for scalars, not for --table {args.table}")
    if args.per_tag:
        if form or args.output in (_STDOUT, ""):
            raise InputError(f"--per-tag writes many files: give -o a folder, not {args.output!r}")
        return "folder"
    if args.output == _STDOUT:
        return "csv"
    if form is None:
        raise InputError(f"{args.output}: unknown ending; use {', '.join(_FORMATS)}, or -o -")
    if args.wide and form not in ("csv", "tsv"):
        raise InputError("--wide is for CSV and TSV")
    if form == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise InputError("Parquet needs pyarrow: pip install pyarrow")
    return form


def _destination(
    args: argparse.Namespace, export: Export
) -> contextlib.AbstractContextManager[Path | None]:
    if args.output == _STDOUT:
        return contextlib.nullcontext()
    archives = [urls.local_path(logdir.rpartition("::")[2]) for logdir in args.logdir]
    inputs = [*archives, *(path for stream in export.streams for path in stream.paths)]
    return (output.filling if args.per_tag else output.replacing)(args.output, inputs)


def _write(
    args: argparse.Namespace,
    form: str,
    export: Export,
    draft: Path | None,
    dialect: Dialect,
    advance: Advance,
) -> None:
    tables = [(name, export.columns(name), export.batches(name, advance)) for name in export.tables]
    table, columns, batches = tables[0]
    if args.wide:
        names = reshaped.wide_columns(export.scalar_tags(), dialect)
        columns = [*reshaped.WIDE_COLUMNS, *names.values()]
        batches = reshaped.wide_batches(batches, names)
    if draft is None:
        _print(csv_chunks(columns, batches, dialect))
    elif form == "folder":
        reshaped.write_per_tag(draft, batches)
    elif form == "hdf5":
        from tfsummaries._export.hdf5 import write_hdf5

        write_hdf5(draft, tables)
    elif form == "parquet":
        from tfsummaries._export.parquet import write_parquet

        write_parquet(draft, table, columns, batches)
    else:
        _save(csv_chunks(columns, batches, dialect), draft, args.output.lower().endswith(".gz"))


def _save(chunks: Iterable[bytes], path: Path, compressed: bool) -> None:
    with path.open("wb") as file:
        if not compressed:
            file.writelines(chunks)
            return
        with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
            packed.writelines(chunks)


def _print(chunks: Iterator[bytes]) -> None:
    """As UTF-8, whatever the locale."""
    if not hasattr(sys.stdout, "buffer"):  # replaced by a caller of `main`, as notebooks do
        sys.stdout.writelines(chunk.decode() for chunk in chunks)
        return
    sys.stdout.flush()
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()

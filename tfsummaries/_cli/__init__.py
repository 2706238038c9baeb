"""The command line. Exit status: 0 done, 1 findings or `--strict` damage, 2 bad usage or input.

A command is a module here with `add_arguments(parser)` and `run(args) -> int`, and its docstring
is its description. Only the command that was asked for is imported. It raises `InputError` for
bad input.
"""

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import tfsummaries
from tfsummaries._core.errors import InputError
from tfsummaries._core.text import printable
from tfsummaries._core.urls import without_credentials
from tfsummaries._views import feedback

_COMMANDS = {
    "list": "show runs, tags, step ranges and damage",
    "export": "write every point to CSV, HDF5 or Parquet",
    "table": "print one step's statistics, by block",
    "plot": "draw a figure as PNG, SVG or PDF",
    "report": "write one self-contained HTML page of figures",
    "probe": "record the statistics of a saved model",
    "check": "look for mistakes in a saved model and its data, and try what would help",
    "doctor": "say what is wrong with a training, where, and since when",
    "compare": "say where a run parts from a reference",
}
_INTERRUPTED = 130
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {_line(message)} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = tuple(sys.argv[1:] if argv is None else argv)  # `list` is a command
    if sys.stdout is None:  # closed by the caller
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        try:
            status = _dispatch(words)
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # `| head` has all it wants
        _discard_output()
        return 0
    except InputError as error:
        problem = str(error)
    except ModuleNotFoundError as error:
        if error.name not in ("tensorflow", "keras"):
            raise
        problem = "this command needs TensorFlow and Keras: pip install tensorflow keras"
    except OSError as error:
        problem = str(error)
        # Whatever writes a file reports its own failures, by the file's name.
        if error.errno in _WRITE_ERRORS and error.filename is None:
            _discard_output()
            problem = f"cannot write standard output: {error.strerror}"
    print(f"tfsummaries {words[0]}: error: {_line(problem)}", file=sys.stderr)
    return 2


def _line(message: str) -> str:
    return printable(without_credentials(message))


def _discard_output() -> None:
    """Python would fail again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prepare_process(command: str) -> None:
    """Save the reading commands two costs that would be a third of their time."""
    if command in ("probe", "check") or "numpy" in sys.modules:
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin at start-up
    # glibc hands freed arrays back to the system, and pays page faults for the next ones, until
    # it has once seen a larger block freed. This one is never touched.
    bytes(30 << 20)


def _dispatch(argv: tuple[str, ...]) -> int:
    parser = _Parser(
        prog="tfsummaries", description="See inside TensorFlow training.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=tfsummaries.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if argv[:1] == (name,):
            _prepare_process(name)
            module = importlib.import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    args = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name in any script, on any terminal
    with feedback.as_command():
        return int(module.run(args))

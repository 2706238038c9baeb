"""The one reader of event files. It never imports TensorFlow.

`find_runs` gives `Run` objects, on which the views are built. `read` gives the tables of export.
"""

from tfsummaries._read.conventions import Convention, parse_convention
from tfsummaries._read.errors import (
    CUT,
    DAMAGE,
    FORMAT,
    SKIPPED,
    InputError,
    Notice,
    nearest,
    select,
    unknown,
    unknown_step,
)
from tfsummaries._read.histograms import Histogram
from tfsummaries._read.history import History
from tfsummaries._read.logs import read
from tfsummaries._read.points import Series, StepRange, Steps
from tfsummaries._read.run import Run, find_runs

__all__ = [
    "CUT",
    "DAMAGE",
    "FORMAT",
    "SKIPPED",
    "Convention",
    "Histogram",
    "History",
    "InputError",
    "Notice",
    "Run",
    "Series",
    "StepRange",
    "Steps",
    "find_runs",
    "nearest",
    "parse_convention",
    "read",
    "select",
    "unknown",
    "unknown_step",
]

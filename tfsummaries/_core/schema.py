"""The on-disk format: all that the writer and the reader share. See docs/format.md.

A *table* is a float64 matrix `[rows, columns]` in a tensor summary. A *layout* is a JSON record
that names its rows and columns. The layout's hash is in the tags of both. A *change* is a JSON
record of new optimizers or other trainable weights, from which the segments follow.
"""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, get_args, get_origin

FORMAT_VERSION = 1
PLUGIN_NAME = "tfsummaries"
FILE_SUFFIX = ".tfsummaries"  # of the event files that a monitor writes

STATE = "state"  # variables that no gradient trains
WEIGHT_KINDS = ("weight", "gradient", "update", STATE)  # each row belongs to a variable
ACTIVATION_KINDS = ("activation", "activation_gradient")
FLOW_KINDS = (*WEIGHT_KINDS[:3], *ACTIVATION_KINDS)  # of the forward and the backward pass
KINDS = (*FLOW_KINDS, STATE)
ATTENTION = "attention"  # the `function` of attention weights, and the end of their name

# What a layout's `table` may be.
STATS = "stats"  # a row for each tensor
PATHS = "paths"  # a row for each path of a residual merge, and one for its sum
INPUTS = "inputs"  # a row for each input, label and output, of the kind "activation"
TASK = "task"  # further figures of those, and of the optimizers: see task.py
OUTSIDE_BLOCKS = (INPUTS, TASK)
TRACES = "traces"  # a row for each followed entry, with the one column "value"
SUM_PATH = "sum"

EXAMPLES_TAG = f"{PLUGIN_NAME}/examples"
CHANGE_TAG = f"{PLUGIN_NAME}/change"
# What a change's `occasion` may be. It is empty where a recorded step came upon the change.
BEGIN = "begin"  # the first step of a `fit` or a loop
RESTORE = "restore"  # the same, where the step count has jumped to that of a checkpoint
NOTICE = "notice"  # the first step after a new function, `compile`, or a change of `trainable`
TURN_STEPS = 16  # parts of a model that take turns within so many, as a GAN's do, share a segment

_PACKED_TAG = re.compile(rf"{PLUGIN_NAME}/(table|layout)/([0-9a-f]{{16}})")


class FormatError(ValueError):
    """A layout or a change that this release cannot read."""


@dataclasses.dataclass(frozen=True)
class Row:
    """What one row of a table describes. Only `name` is always known."""

    name: str
    block: str = ""  # empty where the writer leaves grouping to the reader
    layer: str = ""  # the owning layer's path, where it cannot be told from `name`
    shape: tuple[int | None, ...] | None = None
    dtype: str = ""
    layer_type: str = ""  # the owning layer's class name
    function: str = ""  # the nonlinearity that made an activation: "relu", "tanh", ...
    frozen: bool = False
    epsilon: float | None = None  # of the optimizer that received this gradient
    merge: str = ""
    path: str = ""
    coefficient: float | None = None
    shortcut: bool = False
    index: int | None = None  # of a trace: the flat position, or the time step
    loss: str = ""  # of labels: the name of the loss that got them
    settings: tuple[str, ...] = ()  # of that loss, an optimizer or a layer, each as "name=value"
    linear_depth: int = 0  # of an output: so many kernels made it, with nothing nonlinear between
    omit: tuple[str, ...] = ()  # columns of the layout that do not apply to this row
    alias: str = ""  # the owning layer's path, with attributes in place of automatic names
    block_alias: str = ""  # what a block without a name of its own does: "attention_2"
    block_chosen: bool = False  # by the user's `blocks=`, so views leave it as it is
    extra: bool = False  # given to an op under a name that is no variable's: see `in_total`

    def setting(self, name: str) -> str:
        """Empty where there is none of this name."""
        return dict(pair.partition("=")[::2] for pair in self.settings).get(name, "")

    def owner(self, kind: str) -> str:
        """The path of the layer that this tensor belongs to."""
        if self.layer:
            return self.layer
        name = re.sub(r"#\d+$", "", self.name)
        return (name.rpartition("/")[0] or name) if kind in WEIGHT_KINDS else name


def in_total(rows: Sequence[Row]) -> list[int]:
    """The rows of a whole model's norm. The gradients of single loss terms would count twice."""
    return [n for n, row in enumerate(rows) if not row.extra] or list(range(len(rows)))


_ROW_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Row)}


@dataclasses.dataclass(frozen=True)
class Layout:
    """The meaning of a table's rows (in forward order) and columns."""

    table: str
    kind: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]

    @functools.cached_property
    def encoded(self) -> bytes:
        rows = [{k: v for k, v in vars(row).items() if v != _ROW_DEFAULTS[k]} for row in self.rows]
        record = {
            "version": FORMAT_VERSION,
            "table": self.table,
            "kind": self.kind,
            "columns": self.columns,
            "rows": rows,
        }
        return json.dumps(record, separators=(",", ":")).encode()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.encoded).hexdigest()[:16]

    @property
    def table_tag(self) -> str:
        return f"{PLUGIN_NAME}/table/{self.digest}"

    @property
    def layout_tag(self) -> str:
        return f"{PLUGIN_NAME}/layout/{self.digest}"


@dataclasses.dataclass(frozen=True)
class Change:
    """How one step trains the model differently from the steps before it."""

    occasion: str
    frozen: str  # a hash of the names of the weights that are not trainable
    frozen_before: str  # empty on the first step of a model that was just built or loaded
    optimizers: dict[str, int]  # those first seen at work, each with its count after the step
    takes_over: bool  # whether one of those trains the weights of an earlier optimizer

    @property
    def encoded(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()


class Segments:
    """The segments that follow from the changes so far. A later change can cancel a start.

    The reader gives it a run's changes. So does a monitor, whose default schedule starts again
    with each segment.
    """

    def __init__(self) -> None:
        self.starts: list[int] = []  # the first step of each segment but the first
        self._settled = 0  # no turn cancels a start up to this step
        self._left_at: dict[str, int] = {}  # by `frozen`: when training last moved on from it
        self._turns: set[str] = set()  # the values of `frozen` that are known to alternate

    @property
    def start(self) -> int:
        """The first step of the last segment."""
        return self.starts[-1] if self.starts else 0

    def is_unsettled(self, step: int) -> bool:
        """Whether the last segment may yet be cancelled, if parts only alternate as in a GAN."""
        return self.start > self._settled and step - self.start < TURN_STEPS

    def differ(self, frozen: str, other: str) -> bool:
        return frozen != other and not {frozen, other} <= self._turns

    def add(self, step: int, change: Change) -> None:
        opens = change.occasion in (BEGIN, RESTORE)
        if opens:
            self._left_at = {}
        if change.occasion == RESTORE:
            self.starts = [start for start in self.starts if start < step]
        count = max(change.optimizers.values(), default=0)
        if not change.frozen_before:
            # A restored optimizer has counted earlier steps, and carries on their segment.
            if change.optimizers and count <= 1:
                self._begin(step)
        elif change.optimizers and (opens or change.takes_over or step - self.start >= TURN_STEPS):
            self._begin(step if change.occasion else min(step, step + 1 - count))
            self._settled = self.start
        if change.frozen_before and self.differ(change.frozen, change.frozen_before):
            self._refreeze(step, change)
        if opens:
            self._settled = step

    def _begin(self, step: int) -> None:
        if step > self.start:
            self.starts.append(step)

    def _refreeze(self, step: int, change: Change) -> None:
        left_at = self._left_at.get(change.frozen, step - TURN_STEPS)
        # Turns are not written once they are known, so all of them count as left just now.
        left = self._turns if change.frozen_before in self._turns else {change.frozen_before}
        self._left_at |= dict.fromkeys(left, step)
        if step - left_at < TURN_STEPS:
            self.starts = [s for s in self.starts if s < left_at or s <= self._settled]
            self._turns |= {change.frozen, change.frozen_before}
        else:
            self._begin(step)


def parse_packed_tag(tag: str) -> tuple[str, str] | None:
    """`("table" or "layout", hash)` for one of our tags, else None.

    The tag alone decides, because a v1 FileWriter keeps metadata on a tag's first event only.
    """
    match = _PACKED_TAG.fullmatch(tag)
    return (match[1], match[2]) if match else None


def decode_layout(data: bytes) -> Layout:
    """Read a layout record. Unknown fields are dropped; unknown kinds and columns are kept."""
    try:
        record = json.loads(data)
        version = _typed(record["version"], int)
        if version <= FORMAT_VERSION:
            return _typed(record, Layout)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise FormatError(f"malformed layout record ({type(error).__name__}: {error})") from None
    raise FormatError(
        f"written in format version {version}, and this release reads up to {FORMAT_VERSION}: "
        "upgrade tfsummaries"
    )


def decode_change(data: bytes) -> Change:
    """Read a change record. Unknown fields are dropped."""
    try:
        return _typed(json.loads(data), Change)
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"malformed change record ({type(error).__name__}: {error})") from None


def _typed(value: object, wanted: Any) -> Any:
    """A value from JSON as the type that a field is annotated with, or else a `TypeError`."""
    if type(value) is wanted or (wanted in (int, float) and isinstance(value, int)):
        return wanted(value)
    if wanted in (Layout, Row, Change) and isinstance(value, dict):
        fields = wanted.__annotations__
        return wanted(**{k: _typed(item, fields[k]) for k, item in value.items() if k in fields})
    container, members = get_origin(wanted), get_args(wanted)
    if type(None) in members:  # such as `int | None`
        return None if value is None else _typed(value, members[0])
    if container is tuple and isinstance(value, list):
        return tuple(_typed(item, members[0]) for item in value)
    if container is dict and isinstance(value, dict):
        return {key: _typed(item, members[1]) for key, item in value.items()}
    raise TypeError(f"unexpected {type(value).__name__}")

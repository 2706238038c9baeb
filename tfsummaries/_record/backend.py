"""All that the recorder asks of a framework. `tf_backend.py` answers for TensorFlow."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tfsummaries._core.guard import Guard
from tfsummaries._core.schema import Row
from tfsummaries._record.host.compose import Composer
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._record.plan.options import Options
from tfsummaries._record.plan.selections import Wanted
from tfsummaries._write.files import LocalFiles

Rates = dict[str, dict[str, float]]  # learning rates, by the optimizer's name and by tag
Settings = dict[str, float | str]


class Count(NamedTuple):
    """How many batches an optimizer has seen."""

    optimizer: int  # its id
    applied: int
    skipped: int | None  # None where loss scaling has left no way to tell


class Cluster(Protocol):
    @property
    def is_chief(self) -> bool: ...
    @property
    def has_workers(self) -> bool: ...
    def gather(self, measurement: Measurement) -> Measurement: ...


class Tripwire(Protocol):
    def marks(self, loss: float, batch: object, rows: Sequence[Row]) -> dict[str, float] | None: ...


class Backend(Protocol):
    options: Options
    guard: Guard
    files: LocalFiles
    owner: object  # the model or optimizer that a later monitor will know again, or None
    metrics: bool  # whether the next step returns Keras' logs

    @property
    def cluster(self) -> Cluster: ...
    @property
    def tripwire(self) -> Tripwire: ...
    def attach(self, optimizer: object) -> None: ...

    # Running a step, and reading its numbers.
    def can_rest(self, key: object) -> bool: ...
    def untouched(self) -> AbstractContextManager[Any]: ...
    def run(self, key: object, call: Any, arguments: Any, wanted: Wanted) -> tuple[Any, Any]: ...
    def running(
        self, key: object, arguments: Any, wanted: Wanted
    ) -> AbstractContextManager[Any]: ...
    def read_optimizers(self) -> Callable[[], dict[str, float]]: ...
    def numbers(self, logs: object) -> dict[str, float]: ...
    def composer(self) -> Composer: ...

    # Facts about the model.
    def counts(self) -> list[Count]: ...
    def compiled_with(self) -> list[object]: ...
    def frozen(self) -> list[str]: ...
    def meet_optimizers(self, known: weakref.WeakSet[Any]) -> tuple[dict[str, int], bool]: ...
    def learning_rates(self) -> Rates: ...
    def settings(self, rates: Rates, batch_size: int | None, losses: Sequence[str]) -> Settings: ...
    def inventory(self) -> list[str]: ...

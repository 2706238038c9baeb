"""The folder that holds one model's runs, and what becomes of others' files in it."""

import contextlib
import itertools
import math
import os
import re
import time
from collections.abc import Mapping

from tfsummaries._core import tags
from tfsummaries._core.schema import FILE_SUFFIX
from tfsummaries._core.tags import NEW_MODEL, TRAIN
from tfsummaries._record.backend import Backend, Rates
from tfsummaries._record.memory import Memory, Tenancy
from tfsummaries._write.record import Record
from tfsummaries._write.writer import RunWriter

_PROBE_RUN = re.compile(r"probe\d*")
_FILE_TIME = re.compile(r"tfevents\.(\d+)")
_OPENED_EARLIER = 60  # seconds by which another callback's file may precede the monitor
_MOST_EARLY_RECORDS = 64
_SHORT_STEPS = 10  # a `fit` of fewer may be one of hundreds in a loop
_LOOKING, _DESCRIBING = "look through the log folder", "note the run's settings"

_last_trained: dict[str, Tenancy] = {}  # by path


class RunFolder:
    """Only the chief worker writes. A failure of the file system is a warning."""

    def __init__(self, backend: Backend, memory: Memory) -> None:
        self._backend, self._options, self._guard = backend, backend.options, backend.guard
        self._files, self._cluster = backend.files, backend.cluster
        key = self._options.logdir, self._options.separate_runs
        self.tenancy = memory.tenancies.setdefault(key, Tenancy())
        self._writers: dict[str, RunWriter] = {}
        self._made = time.time()
        self._rates: Rates | None = None  # while the settings are yet to be written
        self._losses: list[str] = []  # that the records have named in that time

    @property
    def path(self) -> str:
        logdir = self._options.logdir
        if not (self._options.separate_runs and self._cluster.is_chief):
            return logdir
        if self.tenancy.path is None:
            numbered = (os.path.join(logdir, str(number)) for number in itertools.count())
            self.tenancy.path = next(filter(self._files.claim, numbered))
        return self.tenancy.path

    def begin_training(self, step: int) -> bool:
        """Returns whether the steps to come carry on a run that is already here."""
        own, carries_on = self.tenancy, False
        own.streak = own.streak + 1 if 0 <= step - own.first_step < _SHORT_STEPS else 1
        own.first_step = step
        if self._cluster.is_chief:
            with self._guard(_LOOKING):
                if not self._take_over(step) and step > 0:
                    carries_on = self._holds_training()
            with self._guard(_DESCRIBING):
                self._rates = None if carries_on else self._backend.learning_rates()
        return carries_on

    def describe(self, step: int, batch_size: int | None) -> None:
        """After a step: write the settings of a run that has none yet."""
        rates, self._rates = self._rates, None
        if rates is not None:
            with self._guard(_DESCRIBING):
                described = self._backend.settings(rates, batch_size, self._losses)
                self.write(TRAIN, step, Record(settings=described))
            self.warn_of_other_writers(step)

    def copy_results(self, run: str, step: int, scalars: Mapping[str, float]) -> None:
        """TensorBoard's HParams tab looks for metrics only in the run that has the settings."""
        if self.tenancy.began < math.inf:
            results = filter(_is_result, scalars)
            copies = {f"{tags.HPARAMS_COPY}{run}/{tag}": scalars[tag] for tag in results}
            self.write(TRAIN, step, Record(scalars=copies))

    def write(self, run: str, step: int, record: Record, wall_time: float | None = None) -> None:
        if not (record and self._cluster.is_chief):
            return
        own = self.tenancy
        if self._rates is not None:
            self._losses += [r.loss for layout, _ in record.tables for r in layout.rows if r.loss]
        if own.began == math.inf and len(own.early) < _MOST_EARLY_RECORDS:
            own.early.append((run, record))
        with self._writing():
            if run not in self._writers:
                self._writers[run] = RunWriter(os.path.join(self.path, run), self._files)
            self._writers[run].write(step, wall_time or time.time(), record)
            if run == TRAIN:
                own.last_file = self._writers[run].path

    def close(self) -> None:
        """Files open again on the next write."""
        self.tenancy.is_training = False
        self._close_files()

    def deserves_a_look(self, step: int) -> bool:
        """Whether the `fit` that has come to this step may do work that grows with the folder.

        Of short ones in a row only the 1st, 2nd, 4th, ... may, so that their mean cost stays level.
        """
        own = self.tenancy
        return step - own.first_step >= _SHORT_STEPS or own.streak.bit_count() <= 1

    def warn_of_other_writers(self, step: int) -> None:
        if self.tenancy.is_shared or not (self._cluster.is_chief and self.deserves_a_look(step)):
            return
        with self._guard(_LOOKING):
            folder = os.path.join(self.path, TRAIN)
            others = (n for n in self._files.glance(folder) if not n.endswith(FILE_SUFFIX))
            opened = [int(match[1]) for match in map(_FILE_TIME.search, others) if match]
            if max(opened, default=0) > self._made - _OPENED_EARLIER:
                self.tenancy.is_shared = True
                self._guard.warn(
                    f"another writer, such as keras.callbacks.TensorBoard, also writes to "
                    f"{folder!r}. Nothing is lost, but TensorBoard's Python loader "
                    "(--load_fast=false) follows only the newest file of a run. Start it with "
                    "--reload_multifile=true, or give each writer a folder of its own."
                )

    def _take_over(self, step: int) -> bool:
        """Returns whether this model has superseded another."""
        own, last = self.tenancy, _last_trained.get(self.path)
        # Two monitors that were set up together train two parts of one whole.
        together = last is not None and last.is_training and self._made < last.began < own.began
        starts_again = step == 0 or (last is not None and own.began < math.inf)
        early, own.early = own.early, []
        own.began, own.is_training = min(own.began, time.time()), True
        own.is_shared |= last is not None and last.is_shared
        _last_trained[self.path] = own
        own_files = 1 if TRAIN in self._writers and early else 0
        if last is own or together or not starts_again or self._count_files(TRAIN) <= own_files:
            return False
        # The mark must be the first record of a file, so what came before it is written again.
        self._close_files()
        beside = (name.rstrip("/") for name in self._files.names(self.path))
        for run in dict.fromkeys([*beside, *(run for run, _ in early)]):
            if not _PROBE_RUN.fullmatch(run) and self._count_files(run):
                self.write(run, step, Record(scalars={NEW_MODEL: 1}))
        for run, record in early:
            self.write(run, step, record)
        self._guard.warn(
            f"{self.path!r} holds the run of an earlier model, which this one supersedes in every "
            "view, except that TensorBoard's HParams tab keeps the first one's settings. Pass "
            "separate_runs=True to give each model a run of its own, or initial_step= if this one "
            "continues the other."
        )
        return True

    def _holds_training(self) -> bool:
        """The model's own last file saves a listing, which would grow with every `fit`."""
        last = self.tenancy.last_file
        return bool((last and self._files.still_has(last)) or self._count_files(TRAIN))

    def _count_files(self, run: str) -> int:
        names = self._files.names(os.path.join(self.path, run))
        return sum(name.endswith(FILE_SUFFIX) for name in names)

    def _close_files(self) -> None:
        for writer in self._writers.values():
            with self._writing():
                writer.close()

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return self._guard(f"write to {self._options.logdir!r}, so records are being lost")


def _is_result(tag: str) -> bool:
    """Whether an evaluation's scalar is its loss or a metric."""
    return not (tags.is_housekeeping(tag) or tags.is_block_norm(tag) or tag.startswith("task/"))

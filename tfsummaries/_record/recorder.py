"""The core of `Monitor` and `MonitorCallback`: counts steps, decides what is due, and writes."""

import bisect
import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfsummaries._core.schema import BEGIN, INPUTS, RESTORE, Row
from tfsummaries._core.statistics import EXAMPLES
from tfsummaries._core.tags import (
    LOSS,
    NON_FINITE_STEPS,
    SKIPPED_SO_FAR,
    SKIPPED_STEP,
    TASK_LOSS,
    TASK_PENALTY,
    TRAIN,
    is_optimizer_tag,
)
from tfsummaries._record.backend import Backend
from tfsummaries._record.changes import Changes
from tfsummaries._record.diary import Diary
from tfsummaries._record.flight import FlightRecorder, Stamped, broken
from tfsummaries._record.host import task
from tfsummaries._record.host.baselines import Baselines
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._record.host.pooling import Pool
from tfsummaries._record.host.privacy import SmallBatches
from tfsummaries._record.host.relations import Relations
from tfsummaries._record.memory import Clock, keeps_pace, memory_of
from tfsummaries._record.plan import schedules
from tfsummaries._record.plan.cycle import Cycle
from tfsummaries._record.plan.schedules import Default, EverySeconds, PowersThenEpochs
from tfsummaries._record.plan.selections import Due, Order
from tfsummaries._record.run_folder import RunFolder
from tfsummaries._write.files import check_writable
from tfsummaries._write.record import Record

Observer = Callable[[str, int, Record], None]
# From a log folder and an optimizer's count: the steps that loss scaling had skipped, if on record.
Recall = Callable[[str, int], int | None]

_SCALARS = frozenset({"scalar"})
_RELATIONS_TASK = "relate the labels, inputs and outputs"
_FIRST_UPDATES = 4
_SEGMENT_TASK = "follow the segments of training"


@dataclass
class Evaluation:
    """A pass in progress."""

    phase: str
    run: str
    measured: Sequence[int]  # the numbers of the batches whose tensors are measured
    pool: Pool = field(default_factory=Pool)
    batches: int = 0  # so far

    def skip(self, batches: int) -> None:
        self.batches += batches

    @property
    def wait(self) -> int:
        """The batches until the next one that is measured."""
        later = self.measured[bisect.bisect_left(self.measured, self.batches) :]
        return later[0] - self.batches if later else sys.maxsize


@dataclass
class _Around:
    """What was read before a training step, to be set against the same after it."""

    optimizers: Callable[[], dict[str, float]] = dict
    logs: Callable[[object], dict[str, float | None]] = lambda result: {}
    updates: int = 0


class Recorder:
    def __init__(
        self, backend: Backend, observer: Observer, *, keras: bool, recall: Recall | None = None
    ) -> None:
        self.backend, self.options, self.guard = backend, backend.options, backend.guard
        self._observer, self._keras, self._cluster = observer, keras, backend.cluster
        self._recall, self._skips_at = recall, 0
        self._memory, self._clock = memory_of(backend.owner), Clock()
        self.runs = RunFolder(backend, self._memory)
        self.batch_size: int | None = None
        self.losses: list[float] = []  # the last recorded step's, with and without its penalties
        self._baselines, self._relations = Baselines(), Relations()
        self._small_batches = SmallBatches()
        self._flight = FlightRecorder() if self.options.flight_recorder else None
        self._inferred = False  # whether the first step was taken from a restored optimizer
        self._asked: dict[int, Due] = {}
        self._pass_lengths: dict[str, int] = {}  # by run
        self._skips_backbone = False  # whether the last record left out a frozen one
        self._data_rows: Sequence[Row] = ()  # the inputs, labels and outputs, as last recorded
        self._spare: list[Stamped] = []  # the record before the planned last
        self._leftover: list[Stamped] = []  # a short batch's record, held until the next record
        self._last_size = 0  # of the last recorded batch, since training began
        self._run_start = 0  # the first step of a run that begins in mid-training
        self._changes: Changes | None = None  # until training begins
        self._diary: Diary | None = None

    @property
    def step(self) -> int:
        """The number of batches so far."""
        return self._clock.step

    @step.setter
    def step(self, step: int) -> None:
        self._clock.step = step

    def attach(self, optimizer: object) -> None:
        """Find the optimizers and the cluster. Raises what must fail before the first step."""
        self.backend.attach(optimizer)
        self._refuse_timers()
        if self._cluster.is_chief:
            check_writable(self.options.logdir, self.backend.files)

    def find_step(self, *, training: bool, resumed_at: int | None = None) -> None:
        """Take up the count, as late as possible, so that a checkpoint has been restored.

        Where training says that it continues, `resumed_at` is a guess at the step, or else 0.
        """
        previous, doubt, last_seen = self.step, "", self._memory.clock.step
        if (given := self.options.initial_step) is not None:
            self.step = given
        else:
            with self.guard("find the current step; pass initial_step="):
                counts = self.backend.counts()
                self.step, doubt = self._memory.find_step(counts)
                if doubt and not last_seen and self._recall and not self._cluster.has_workers:
                    is_unknown = [count.skipped for count in counts] == [None]
                    skipped = self._recall(self.runs.path, self.step) if is_unknown else None
                    if skipped is not None:
                        self.step, doubt = self.step + skipped, ""
                self._inferred = self.step != previous and keeps_pace(counts, self.step)
        if self._flight and self.step != previous:
            self._flight = FlightRecorder()  # what it holds is from an abandoned stretch
        if resumed_at is not None and given is None and not self.step:
            self.step = resumed_at
            doubt = (
                "this seems to continue a run, but no step count was restored, so it goes on from "
                f"step {resumed_at}"
            )
        if doubt:
            self._doubt(doubt)
        if training:
            self._begin_training(BEGIN if self.step == last_seen else RESTORE)

    def begin_epoch(self, *, first: bool, last_step: int | None) -> None:
        """`last_step` is that of the whole `fit`, where its length is known."""
        plan = self.options.plan
        plan.epoch_start, plan.last_step = None if first else self.step, last_step
        if plan.uses(PowersThenEpochs) or plan.uses(Default):
            self._asked.clear()  # with data of unknown length, steps past the end were asked about

    def notice_changes(self) -> None:
        """Before a step of plain Python, which follows a change of `trainable` at once."""
        if self._changes:
            with self.guard(_SEGMENT_TASK):
                self._changes.look()

    def due(self, step: int) -> Due:
        """Cached, so that a user's schedule is called only once for each step."""
        if (due := self._asked.get(step)) is None:
            due = self.options.plan.due(step)
            if len(self._asked) > 4096:
                self._asked = {s: d for s, d in self._asked.items() if s >= self.step}
            self._asked[step] = due
        return due

    def resting(self, key: object, most: int = 1) -> int:
        """How many of the next training steps in a row can run untouched."""
        if self._flight or not self.backend.can_rest(key):
            return 0
        if self._changes and self._changes.occasion:
            return 0
        return next((ahead for ahead in range(most) if self.due(self.step + ahead)), most)

    def begin_pass(self, phase: str, run: str, length: int | None = None) -> Evaluation:
        """`length` is in batches. If it is unknown, the length of the run's last pass is used."""
        length = length or self._pass_lengths.get(run)
        size = schedules.SAMPLE_ON_BACKBONE if self._skips_backbone else schedules.SAMPLE
        measured = schedules.measured_batches(self.options.evaluation_batches, length, size)
        return Evaluation(phase, run, measured)

    def unmeasured(self, key: object, evaluation: Evaluation, most: int) -> int:
        """How many of the next batches of a pass can run untouched."""
        return 0 if self._evaluation_batch(key, evaluation) else min(evaluation.wait or most, most)

    def look_for_nan(self, steps: int, batch: object, loss: float = 0.0) -> None:
        """Call this after `steps` training steps. `batch` and `loss` are the last step's."""
        if steps and not self._flight:  # the flight recorder measures every step anyway
            with self.guard("look for NaN between records"):
                if marks := self.backend.tripwire.marks(loss, batch, self._data_rows):
                    marks[NON_FINITE_STEPS] = steps
                    self.write(TRAIN, self.step - 1, Record(scalars=marks))

    def train(self, key: object, call: Callable[[], Any], arguments: object = None) -> Any:
        """Run one training step. `key` tells one watched function from another."""
        if self.resting(key):
            result = self._run(None, call, arguments)
            self.step += 1
            return result
        return self._run(self._training_step(key), call, arguments)

    def evaluate(
        self, key: object, evaluation: Evaluation, call: Any, arguments: object = None
    ) -> Any:
        """Run one batch of an evaluation pass."""
        result = self._run(self._evaluation_batch(key, evaluation), call, arguments)
        evaluation.batches += 1
        return result

    @contextlib.contextmanager
    def inline(self, key: object, evaluation: Evaluation | None) -> Iterator[None]:
        """`train` or `evaluate`, for the body of a `with` statement."""
        if evaluation:
            order = self._evaluation_batch(key, evaluation)
        else:
            order = None if self.resting(key) else self._training_step(key)
        if order is None:
            with self.backend.untouched():
                yield
            self.step += 0 if evaluation else 1
        else:
            with self.backend.running(order):
                yield
        if evaluation:
            evaluation.batches += 1

    def finish(self, evaluation: Evaluation, scalars: Mapping[str, float]) -> None:
        self._pass_lengths[evaluation.run] = evaluation.batches
        measurement = self._gather(evaluation.pool.result)
        if not measurement.whole and (measurement.scalars or measurement.metrics):
            self.guard.warn(
                f"a batch of the phase {evaluation.phase!r} could not be measured, so this "
                "evaluation's averages of tfs.scalar are not written. Keras' own metrics stay."
            )
            measurement.scalars, measurement.metrics = {}, {}
        if evaluation.phase != TRAIN:
            with self.guard(_RELATIONS_TASK):
                self._relations.add_to(measurement, training=False)
        measured = bisect.bisect_left(evaluation.measured, evaluation.batches)
        record = self._compose(measurement, Baselines(), {}, SmallBatches(), measured)
        record.scalars = dict(scalars) | record.scalars
        self.write(evaluation.run, self.step, record)
        self.runs.copy_results(evaluation.run, self.step, record.scalars)

    def write(self, run: str, step: int, record: Record, wall_time: float | None = None) -> None:
        """Write, and tell the observer."""
        if record and self._cluster.is_chief:
            self.runs.write(run, step, record, wall_time)
            with self.guard("report on a recorded step"):
                self._observer(run, step, record)

    def write_lead_up(self) -> None:
        """After an exception: the steps that are still held."""
        leftover, self._leftover = self._leftover, []
        for step, wall_time, record in self._flight.drain() if self._flight else leftover:
            self.write(TRAIN, step, record, wall_time)

    def close(self, *, failed: bool = False) -> None:
        """Files open again on the next write."""
        if failed:
            self.write_lead_up()
        elif self._diary:
            self.note_skips()
        self.runs.close()
        diary, self._diary = self._diary, None
        if diary:
            with self.guard("note the current step"):
                self._memory.mark(self._clock, self.backend.counts())
                diary.end(self.step)

    def note_skips(self) -> None:
        """Write how many steps loss scaling has skipped, which a restored optimizer cannot tell."""
        with self.guard("note the current step"):
            counts = self.backend.counts()
            if [count.skipped for count in counts] == [None] and self.step != self._skips_at:
                self._skips_at = self.step
                scalars = {SKIPPED_SO_FAR: float(self.step - counts[0].applied)}
                self.runs.write(TRAIN, self.step - 1, Record(scalars=scalars))

    def note(self, scalars: Mapping[str, float]) -> None:
        if self._diary:
            self._diary.metrics |= scalars

    def _begin_training(self, occasion: str) -> None:
        self.options.initial_step = None  # later runs carry on from this one
        self.options.plan.last_step = None
        self._spare, self._leftover, self._last_size = [], [], 0
        self._asked.clear()
        self._diary = Diary(self.step)
        with self.guard("note the current step"):
            self._memory.mark(self._clock, self.backend.counts())
            self._changes = Changes(self.backend, self._memory, occasion)
            self.options.plan.cycle = Cycle(self.step, *self.backend.cycle())
        # A new run records its first steps densely. Only the chief could tell whether it is new.
        carries_on = self.runs.begin_training(self.step) or self._cluster.has_workers
        self._run_start = 0 if carries_on else self.step
        self._follow_segment()

    def _follow_segment(self) -> None:
        self.options.plan.segment_start = max(self._memory.segments.start, self._run_start)
        if self.options.plan.uses(Default):
            self._asked.clear()

    def _run(self, order: Order | None, call: Callable[[], Any], arguments: object) -> Any:
        if order is None:
            with self.backend.untouched():
                return call()
        result, read = self.backend.run(order, call, arguments)
        order.conclude(read, result)
        return result

    def _training_step(self, key: object) -> Order:
        step, plan = self.step, self.options.plan
        wanted, everything = self.due(step), plan.everything(TRAIN)
        if self._changes:
            with self.guard(_SEGMENT_TASK):
                self._changes.before(step, key)
            if self._changes.occasion and plan.uses(Default):
                wanted = everything  # measured now, and written if a segment does begin
        if self._flight:
            wanted, everything = wanted.plus("scalar"), everything.plus("scalar")
        around = _Around()
        if wanted:
            with self.guard("read the optimizer"):
                around.optimizers = self.backend.read_optimizers()
                around.updates = self.backend.cycle()[0]
            with self.guard("read Keras' logs"):
                around.logs = self.backend.read_logs() if self._keras else around.logs
        # A custom loop may call `train_on_batch`, whose loss is in Keras' own metrics.
        metrics = self._keras or bool(self.backend.compiled_with())

        def conclude(read: Any, result: object) -> None:
            self.step += 1
            self._refuse_timers()
            if self._diary:
                with self.guard("log the model's weights"):
                    self._diary.begin(self.backend)
            with self.guard(_SEGMENT_TASK):
                if self._changes and (change := self._changes.after(step)):
                    self._follow_segment()
                    self.write(TRAIN, step, Record(change=change))
            due = self.due(step)
            if wanted and (due or self._flight):
                self._record(step, read, due, wanted, around, result)
            if wanted and due:
                self.note_skips()
            self.runs.describe(step, self.batch_size)

        return Order(key, wanted, everything, evaluating=False, metrics=metrics, conclude=conclude)

    def _evaluation_batch(self, key: object, evaluation: Evaluation) -> Order | None:
        """None for a batch that can run untouched."""
        key = (key, evaluation.phase)
        due = everything = self.options.plan.everything(evaluation.phase)
        if evaluation.wait:
            # Keras averages the loss and metrics itself. In a custom loop we do.
            due = replace(due, selections=frozenset()) if self._keras else due.without_tensors()
            everything = everything if evaluation.measured else due
        if not due and (not everything or self.backend.can_rest(key)):
            return None
        if evaluation.batches:
            due = replace(due, forms=due.forms - {"histogram", "image"})
        metrics = not self._keras and bool(self.backend.compiled_with())

        def conclude(read: Any, result: object) -> None:
            with self.guard("pool an evaluation pass"):
                evaluation.pool.defer(lambda: read(due), read.nbytes)

        return Order(key, due, everything, evaluating=True, metrics=metrics, conclude=conclude)

    def _record(
        self,
        step: int,
        read: Callable[[Due], Measurement],
        due: Due,
        wanted: Due,
        around: _Around,
        result: object,
    ) -> None:
        now, marks, logs = time.time(), {}, {}
        with self.guard("read Keras' logs"):
            logs = around.logs(result)
        with self.guard("read the optimizer"):
            marks = around.optimizers()
            is_skipped = any(marks[tag] for tag in marks if is_optimizer_tag(tag, SKIPPED_STEP))
            if self.options.plan.uses(Default) and not is_skipped:
                self.options.plan.cycle.note(step, around.updates, self.backend.cycle()[0])
                self._asked.clear()
            if self._inferred and not keeps_pace(self.backend.counts(), self.step):
                self._doubt("the optimizer does not take one step for each batch")

        def record_of(selected: Due) -> Record:
            measurement = self._gather(lambda: read(selected))
            self._skips_backbone = bool(measurement.left_out)
            if selected is due:
                self._relate(step, measurement)
            small = self._small_batches if selected is due else SmallBatches()
            record = self._compose(measurement, self._baselines, logs, small)
            record.scalars = marks | record.scalars
            return record

        scheduled = record_of(due) if due else Record()
        self.losses = [scheduled.scalars.get(tag, math.nan) for tag in (LOSS, TASK_LOSS)]
        self.losses.append(self.losses[1] + scheduled.scalars.get(TASK_PENALTY, 0.0))
        due_now = self._closed_on_a_full_batch(step, now, scheduled)
        if self._flight:
            full = scheduled if due.covers(wanted) else record_of(replace(wanted, forms=_SCALARS))
            with self.guard("run the flight recorder"):
                due_now = self._flight.observe(step, now, full, scheduled if due_now else Record())
        for at, wall_time, record in due_now:
            self.write(TRAIN, at, record, wall_time)

    def _relate(self, step: int, measurement: Measurement) -> None:
        """The experiments wait for a few updates, as a layer that starts at zero hides a path."""
        tenancy = self.runs.tenancy
        with self.guard(_RELATIONS_TASK):
            self._relations.add_to(measurement, training=True)
            is_due = step - tenancy.first_step >= _FIRST_UPDATES and measurement.samples
            if is_due and not tenancy.is_tested:
                tenancy.is_tested = True
                self.backend.experiment(measurement)

    def _closed_on_a_full_batch(self, step: int, now: float, record: Record) -> list[Stamped]:
        """What to write. Views open on the last record, so that must not be a leftover batch.

        A batch's size shows only once it has run. So a short one waits for the next record, and
        the step before the planned end is held ready to stand in.
        """
        plan, own, size = self.options.plan, [(step, now, record)], self.batch_size or 0
        is_short, self._last_size = size < self._last_size and not any(broken(record)), size
        if not (self._keras and plan.is_default):
            return own
        if self._flight:  # the flight recorder keeps recent steps itself
            return [] if is_short and step in plan.closing[1:] else own
        waiting, spare, self._leftover, self._spare = self._leftover, self._spare, [], []
        if step in plan.closing[:1] and not plan.due(step, spare=False):
            self._spare = own
            return waiting
        if is_short:
            self._leftover = own
            return waiting + spare
        return waiting + own

    def _gather(self, read: Callable[[], Measurement]) -> Measurement:
        measurement = Measurement(whole=False)
        with self.guard("read the statistics"):
            measurement = read()
        # Gather even if reading has failed, since the other workers wait for this one.
        with self.guard("gather the other workers' statistics"):
            measurement = self._cluster.gather(measurement)
        return measurement

    def _compose(
        self,
        measurement: Measurement,
        baselines: Baselines,
        logs: Mapping[str, float | None],
        small: SmallBatches,
        batches: int = 1,
    ) -> Record:
        record, is_training = Record(), baselines is self._baselines
        with self.guard("lay out the statistics"):
            batch = measurement.tables.get((INPUTS, "activation"))
            if is_training and batch and batch.has(EXAMPLES)[0]:
                self.batch_size, self._data_rows = int(batch[EXAMPLES][0]), batch.rows
            if not self.options.examples:
                small.conceal(measurement, batches)
            record = self.backend.composer().compose(measurement)
            last_step = self.options.plan.last_step if is_training else None
            task.add_to(record, measurement, baselines, last_step)
            own = {name: value for name, (value, _) in measurement.metrics.items()}
            if self._keras:
                found = ((name, own.get(name, value)) for name, value in logs.items())
                own = {name: value for name, value in found if value is not None}
            record.scalars = own | record.scalars
            self.note(own | {name: value for name, (value, _) in measurement.scalars.items()})
        return record

    def _doubt(self, reason: str) -> None:
        self.guard.warn(
            f"the step count may be wrong: {reason}. Pass initial_step= to say where it starts."
        )

    def _refuse_timers(self) -> None:
        if self._cluster.has_workers and self.options.plan.uses(EverySeconds):
            raise ValueError(
                "schedule: every_seconds cannot be used with several workers, whose clocks would "
                "choose different steps. Use a number of steps."
            )

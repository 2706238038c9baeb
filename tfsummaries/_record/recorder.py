"""The core of `Monitor` and `MonitorCallback`: counts steps, decides what is due, and writes."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfsummaries._core.schema import INPUTS
from tfsummaries._core.statistics import EXAMPLES
from tfsummaries._core.tags import SEGMENT, TRAIN
from tfsummaries._record import progress_log, resume, settings
from tfsummaries._record.flight import FlightRecorder
from tfsummaries._record.guard import Guard
from tfsummaries._record.host.compose import Composer, Record
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._record.host.pooling import Pool
from tfsummaries._record.host.task import TaskComposer
from tfsummaries._record.host.writer import check_writable
from tfsummaries._record.model import tree
from tfsummaries._record.plan.options import Options
from tfsummaries._record.plan.schedules import Default, EverySeconds, PowersThenEpochs
from tfsummaries._record.plan.selections import Due
from tfsummaries._record.run_folder import RunFolder
from tfsummaries._record.segments import Segments
from tfsummaries._record.tf.capture.backend import Backend

Observer = Callable[[str, int, Record], None]

_SCALARS = frozenset({"scalar"})
_SEGMENT_TASK = "follow the segments of training"


@dataclass
class Evaluation:
    """A pass in progress."""

    phase: str
    run: str
    pool: Pool = field(default_factory=Pool)
    batches: int = 0


@dataclass(frozen=True)
class _Order:
    """What the back end is to measure in one call, and what becomes of it afterwards."""

    key: object
    due: Due
    everything: Due
    evaluating: bool
    conclude: Callable[[Any, object], None]  # given the back end's reading and the call's result


class Recorder:
    def __init__(self, model: object, options: Options, observer: Observer, *, keras: bool) -> None:
        self.options, self.guard = options, Guard()
        self.backend = Backend(model, options, self.guard, metrics=keras)
        self.model, self._cluster = self.backend.model, self.backend.cluster
        self.runs = RunFolder(self.backend, options, self.guard)
        self.batch_size: int | None = None
        self._clock = resume.Clock()
        self._observer = observer
        self._composer, self._composed_version = Composer(), -1
        self._task = TaskComposer()
        self._keras = keras
        self._segments: Segments | None = None  # until training begins
        self._resumed = False  # whether the next step carries on from a restored checkpoint
        self._flight = FlightRecorder() if options.flight_recorder else None
        self._inferred = False  # whether the first step was taken from a restored optimizer
        self._asked: dict[int, Due] = {}
        self._diary: progress_log.Diary | None = None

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
        previous, doubt, last_seen = self.step, "", 0
        with self.guard("note the current step"):
            last_seen = resume.remembered(self.model)
        is_told = self.options.initial_step is not None
        if self.options.initial_step is not None:
            self.step = self.options.initial_step
        else:
            with self.guard("find the current step; pass initial_step="):
                self.step, doubt = resume.resume(self.model)
                self._inferred = self.step != previous and resume.keeps_pace(self.model, self.step)
        if self._flight and self.step != previous:
            self._flight = FlightRecorder()  # what it holds is from an abandoned stretch
        if resumed_at is not None and not (self.step or is_told):
            self.step = resumed_at
            doubt = (
                "this seems to continue a run, but no step count was restored, so it goes on from "
                f"step {resumed_at}"
            )
        if doubt:
            self._doubt(doubt)
        if training:
            self._begin_training(restored=self.step != last_seen)

    def begin_epoch(self, *, first: bool, last_step: int | None) -> None:
        """`last_step` is that of the whole `fit`, where its length is known."""
        plan = self.options.plan
        plan.epoch_start, plan.last_step = None if first else self.step, last_step
        if plan.uses(PowersThenEpochs) or plan.uses(Default):
            self._asked.clear()  # the end of data of unknown length is found by asking too far

    def notice_changes(self) -> None:
        """Before a step of plain Python, which follows a change of `trainable` at once."""
        if self._segments:
            with self.guard(_SEGMENT_TASK):
                self._segments.notice_changes(self.step)

    def due(self, step: int) -> Due:
        """Schedules are asked once about each step, though a group of steps is looked at twice."""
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
        if self._segments and self._segments.expects_candidate:
            return 0
        return next((ahead for ahead in range(most) if self.due(self.step + ahead)), most)

    def measures(self, key: object, evaluation: Evaluation) -> bool:
        """Whether the next batch is watched. If not, neither is any later one of the pass."""
        return self._evaluation_batch(key, evaluation) is not None

    def train(self, key: object, call: Callable[[], Any], arguments: object = None) -> Any:
        """Run one training step. `key` tells one watched function from another."""
        if self.resting(key):
            result = self.backend.run_untouched(call)
            self.step += 1
            return result
        return self._run(self._training_step(key), call, arguments)

    def evaluate(
        self, key: object, evaluation: Evaluation, call: Any, arguments: object = None
    ) -> Any:
        """Run one batch of an evaluation pass."""
        order = self._evaluation_batch(key, evaluation)
        return self._run(order, call, arguments) if order else self.backend.run_untouched(call)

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
            return
        with self.backend.running(
            order.key, None, due=order.due, everything=order.everything, evaluating=order.evaluating
        ) as step:
            yield
        order.conclude(step.read, None)

    def finish(self, evaluation: Evaluation, scalars: Mapping[str, float]) -> None:
        measurement = self._gather(evaluation.pool.result)
        if not measurement.whole and (measurement.scalars or measurement.metrics):
            self.guard.warn(
                f"a batch of the phase {evaluation.phase!r} could not be measured, so the means "
                "that the monitor takes over that pass, as of tfs.scalar, are left out."
            )
            measurement.scalars, measurement.metrics = {}, {}
        record = self._compose(measurement, TaskComposer())
        record.scalars = dict(scalars) | record.scalars
        self.write(evaluation.run, self.step, record)
        self.runs.copy_results(evaluation.run, self.step, record.scalars)

    def write(self, run: str, step: int, record: Record, wall_time: float | None = None) -> None:
        """Write, and tell the observer."""
        if record and self._cluster.is_chief:
            self.runs.write(run, step, record, wall_time)
            with self.guard("report on a recorded step"):
                self._observer(run, step, record)

    def folder(self, run: str) -> str:
        return os.path.join(self.runs.path, run)

    def write_lead_up(self) -> None:
        """After an exception: the steps that the flight recorder still holds."""
        for step, wall_time, record in self._flight.drain() if self._flight else ():
            self.write(TRAIN, step, record, wall_time)

    def close(self, *, failed: bool = False) -> None:
        """Files open again on the next write."""
        if failed:
            self.write_lead_up()
        self.runs.close()
        diary, self._diary = self._diary, None
        if diary:
            with self.guard("note the current step"):
                resume.remember(self.model, self._clock)
                diary.end(self.step)

    def note(self, scalars: Mapping[str, float]) -> None:
        if self._diary and progress_log.logger.isEnabledFor(logging.INFO):
            self._diary.metrics |= scalars

    def _begin_training(self, *, restored: bool) -> None:
        plan = self.options.plan
        self.options.initial_step = None  # later runs carry on from this one
        self._asked.clear()
        self._diary = progress_log.Diary(self.step)
        with self.guard("note the current step"):
            resume.remember(self.model, self._clock)
        plan.segment_start, plan.last_step = 0, None
        with self.guard(_SEGMENT_TASK):
            self._segments = self._segments or Segments(self.model)
            self._segments.open(self.step)
            plan.segment_start = self._segments.start
        carries_on = self.runs.begin_training(self.step)
        self._resumed = carries_on and restored
        # A run needs its first steps, also in mid-training. Only the chief can tell that it is new.
        if not (carries_on or self._cluster.has_workers):
            plan.segment_start = self.step

    def _run(self, order: _Order, call: Callable[[], Any], arguments: object) -> Any:
        due, everything, evaluating = order.due, order.everything, order.evaluating
        result, read = self.backend.run(
            order.key, call, arguments, due=due, everything=everything, evaluating=evaluating
        )
        order.conclude(read, result)
        return result

    def _training_step(self, key: object) -> _Order:
        step, plan = self.step, self.options.plan
        wanted, everything = self.due(step), plan.everything(TRAIN)
        with self.guard(_SEGMENT_TASK):
            if self._segments and self._segments.before(step, key) and plan.uses(Default):
                wanted = everything  # measured now, and written if a segment does begin
        if self._flight:
            wanted, everything = wanted.plus("scalar"), everything.plus("scalar")
        optimizer_scalars: Callable[[], dict[str, float]] = dict
        if wanted:
            with self.guard("read the optimizer"):
                optimizer_scalars = self.backend.read_optimizers()
        self.backend.metrics = self._keras or self._is_compiled()

        def conclude(read: Any, result: object) -> None:
            self.step += 1
            self._refuse_timers()
            if self._diary:
                with self.guard("log the model's weights"):
                    self._diary.begin(self.model)
            with self.guard(_SEGMENT_TASK):
                self._follow_segments(step)
            due = self.due(step)
            if wanted and (due or self._flight):
                self._record(step, read, due, wanted, optimizer_scalars, result)
            self.runs.describe(step, self.batch_size)

        return _Order(key, wanted, everything, False, conclude)

    def _evaluation_batch(self, key: object, evaluation: Evaluation) -> _Order | None:
        """None for a batch that can run untouched."""
        key, limit = (key, evaluation.phase), self.options.evaluation_batches
        due = everything = self.options.plan.everything(evaluation.phase)
        if limit is not None and evaluation.batches >= limit:
            # Keras averages the loss and metrics itself. In a custom loop we do.
            due = replace(due, selections=frozenset()) if self._keras else due.without_tensors()
            everything = everything if limit else due
        if not due and (not everything or self.backend.can_rest(key)):
            return None
        if evaluation.batches:
            due = replace(due, forms=due.forms - {"histogram", "image"})
        self.backend.metrics = not self._keras and self._is_compiled()

        def conclude(read: Any, result: object) -> None:
            evaluation.batches += 1
            with self.guard("pool an evaluation pass"):
                evaluation.pool.defer(read, due)

        return _Order(key, due, everything, True, conclude)

    def _follow_segments(self, step: int) -> None:
        resumed, self._resumed = self._resumed, False
        if not (segments := self._segments):
            return
        if (false_start := segments.withdrawn()) is not None:
            self._mark_segment(false_start, 0, segments.start)
        if (start := segments.after(step)) is not None:
            self._mark_segment(start, 1, start)
        elif resumed:
            self.runs.write(TRAIN, step, Record(scalars={SEGMENT: 0}))

    def _mark_segment(self, step: int, mark: int, start: int) -> None:
        self.options.plan.segment_start = start
        if self.options.plan.uses(Default):
            self._asked.clear()
        self.write(TRAIN, step, Record(scalars={SEGMENT: mark}))

    def _is_compiled(self) -> bool:
        """Then a custom loop may call `train_on_batch`, whose loss is in Keras' own metrics."""
        return any(settings.is_compiled(model) for _, model in tree.leaves(self.model.root))

    def _record(
        self,
        step: int,
        read: Callable[[Due], Measurement],
        due: Due,
        wanted: Due,
        optimizer_scalars: Callable[[], dict[str, float]],
        result: object,
    ) -> None:
        now, marks = time.time(), {}
        with self.guard("read the optimizer"):
            marks = optimizer_scalars()
            if self._inferred and not resume.keeps_pace(self.model, self.step):
                self._doubt("the optimizer does not take one step for each batch")

        def record_of(selected: Due) -> Record:
            measurement = self._gather(lambda: read(selected))
            record = self._compose(measurement, self._task, result if self._keras else None)
            record.scalars = marks | record.scalars
            return record

        scheduled = record_of(due) if due else Record()
        due_now = [(step, now, scheduled)]
        if self._flight:
            full = scheduled if due.covers(wanted) else record_of(replace(wanted, forms=_SCALARS))
            with self.guard("run the flight recorder"):
                due_now = self._flight.observe(step, now, full, scheduled)
        for at, wall_time, record in due_now:
            self.write(TRAIN, at, record, wall_time)

    def _gather(self, read: Callable[[], Measurement]) -> Measurement:
        measurement = Measurement(whole=False)
        with self.guard("read the statistics"):
            measurement = read()
        # Even with nothing to give, since the other workers wait for this one.
        with self.guard("gather the other workers' statistics"):
            measurement = self._cluster.gather(measurement)
        return measurement

    def _compose(
        self, measurement: Measurement, task: TaskComposer, keras_logs: object = None
    ) -> Record:
        record = Record()
        with self.guard("lay out the statistics"):
            if self._composed_version != self.model.version:
                self._composer, self._composed_version = (
                    Composer(self.backend.arranger()),
                    self.model.version,
                )
            record = self._composer.compose(measurement)
            last_step = self.options.plan.last_step if task is self._task else None
            task.add_to(record, measurement, last_step)
            own = {name: value for name, (value, _) in measurement.metrics.items()}
            if self._keras:
                running = progress_log.numbers(keras_logs, self.guard)
                own = {name: own.get(name, value) for name, value in running.items()}
            batch = measurement.tables.get((INPUTS, "activation"))
            if task is self._task and batch and batch.has(EXAMPLES)[0]:
                self.batch_size = int(batch[EXAMPLES][0])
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

"""The monitor for custom training loops."""

import contextlib
import functools
import io
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image

from tfsummaries._core.tags import LOSS, PHASES, TRAIN
from tfsummaries._record import progress_log
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._record.model import optimizers, tree
from tfsummaries._record.plan.options import Options
from tfsummaries._record.plan.schedules import PowersThenEpochs
from tfsummaries._record.recorder import Evaluation, Recorder
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import state
from tfsummaries._record.tf_backend import TensorFlowBackend
from tfsummaries._write.record import Record

P = ParamSpec("P")
R = TypeVar("R")
Self = TypeVar("Self", bound="BaseMonitor")

_INLINE = "inline"  # the key that all `watching()` steps share


class BaseMonitor:
    def __init__(self, options: Options, model: object, optimizer: object) -> None:
        if options.plan.uses(PowersThenEpochs):
            raise ValueError(
                "schedule: a custom loop has no epochs that the monitor can see. In place of "
                '"epoch", pass then_every=<the number of steps in an epoch>.'
            )
        _check_each(model, tree.is_model, "model must be a Keras layer or model, or a tf.Module")
        _check_each(optimizer, optimizers.is_optimizer, "optimizer must be an optimizer")
        backend = TensorFlowBackend(model, options, optimizer)
        self._recorder = Recorder(backend, self._recorded, keras=False, recall=self._recall)
        self._recorder.attach(optimizer)
        self._training = False  # until then, a checkpoint may still be restored
        self._evaluation: Evaluation | None = None
        self._batch_size = 1
        self._return_losses: set[object] = set()  # the keys of such watched functions

    @property
    def step(self) -> int:
        """The number of training batches so far, which is the step of the next one."""
        if not self._training:
            self._recorder.find_step(training=False)
        return self._recorder.step

    def watch(self, function: Callable[P, R]) -> Callable[P, R]:
        """Decorate a step, outside any `tf.function`. It returns what it always returned.

        Each call is one training step, or inside `evaluation` one batch of the pass.
        """
        if not callable(function):
            raise TypeError(f"watch decorates a function, not {function!r}")
        return _Watched(self, function, function)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The body is one step, as a call of a watched function is. For eager loops."""
        if not self._can_watch("monitor.watching() was entered"):
            yield
        elif self._evaluation is not None:
            self._batch_size = 1
            with self._recorder.inline(_INLINE, self._evaluation):
                yield
                self._note_batch_size()
        else:
            self._before_training_step(None, ())
            try:
                with self._recorder.inline(_INLINE, None):
                    yield
            except BaseException:
                self._recorder.write_lead_up()
                raise
            self._recorder.look_for_nan(1, None)

    @contextlib.contextmanager
    def evaluation(self, phase: str = "validation", *, run: str | None = None) -> Iterator[None]:
        """Pool the watched calls inside, and write them once, at the current training step.

        `phase` is "validation", "test" or "train", and `run` the folder under the log folder: by
        default the phase's name, or "train_evaluation". Any other `phase` is a validation stream
        of that name.
        """
        if self._evaluation is not None:
            raise RuntimeError("evaluation passes cannot be nested")
        run = check_run(run if run is not None else "train_evaluation" if phase == TRAIN else phase)
        evaluation = self._recorder.begin_pass(phase if phase in PHASES else "validation", run)
        self._evaluation = evaluation
        self._batch_size = 1
        try:
            yield
        finally:
            self._evaluation = None
        if not self._training:
            self._recorder.find_step(training=False)
        self._recorder.finish(evaluation, {})

    def log(self, values: Mapping[str, object], *, prefix: str = "") -> None:
        """Write numbers or matplotlib figures at the step that has just run.

        Inside `evaluation` they join the pass, and numbers are averaged over its batches.
        """
        if not isinstance(values, Mapping):
            raise TypeError(f"log takes a mapping from names to values, not {values!r}")
        if not tf.executing_eagerly():
            raise RuntimeError("log takes host-side values. Inside a tf.function, use tfs.scalar.")
        record, joint = Record(), "/" if prefix[-1:].isalnum() else ""
        for key, value in tree.leaves(values):
            name = prefix + joint + key
            if _is_figure(value):
                record.images[name] = _rendered(value)
            elif (array := progress_log.real_array(value)) is not None and _is_short_vector(array):
                record.scalars |= progress_log.by_index(name, array)
            else:
                raise TypeError(
                    f"log: {name!r} is neither a number, a vector of up to "
                    f"{progress_log.MOST_VALUES} numbers, nor a matplotlib figure"
                )
        if self._evaluation is None:
            self._recorder.note(record.scalars)
            self._recorder.write(TRAIN, max(self.step - 1, 0), record)
        else:
            self._note_batch_size()
            sized = {name: (n, float(self._batch_size)) for name, n in record.scalars.items()}
            self._evaluation.pool.add(Measurement(scalars=sized, images=record.images))

    def close(self) -> None:
        """Close the event files, and wait for their upload. Local ones are whole without this."""
        self.__exit__(None)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        self._recorder.close(failed=error is not None)

    def _recall(self, folder: str, applied: int) -> int | None:
        """See `recorder.Recall`. A subclass that can read the logs overrides this."""
        return None

    def _recorded(self, run: str, step: int, record: Record) -> None:
        """Called with each record that is written."""

    @private.unconverted
    def _call(self, key: object, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            function = private.converted_like_caller(function)
        recorder, call = self._recorder, functools.partial(function, *args, **kwargs)
        if not self._can_watch("a watched function was called"):
            return call()
        if self._evaluation is not None:
            self._batch_size = state.batch_size((args, kwargs))
            return recorder.evaluate(key, self._evaluation, call, (args, kwargs))
        self._before_training_step(function, (args, kwargs))
        try:
            result = recorder.train(key, call, (args, kwargs))
        except BaseException:
            recorder.write_lead_up()
            raise
        batch = {f"argument {n}": x for n, x in enumerate(args, 1)} | kwargs
        recorder.look_for_nan(1, batch, self._loss_in(key, result))
        return result

    def _loss_in(self, key: object, result: object) -> float:
        """The entry "loss", or a lone number that has once equalled the recorded loss. Else 0."""
        is_named = isinstance(result, Mapping)
        loss: Any = result.get(LOSS) if isinstance(result, Mapping) else result
        is_tensor = isinstance(loss, tf.Tensor) and loss.dtype.is_floating and loss.shape == ()
        if not (is_tensor or isinstance(loss, (float, np.floating))):
            return 0.0
        loss = float(loss)
        if is_named or any(math.isclose(loss, x, rel_tol=1e-3) for x in self._recorder.losses):
            self._return_losses.add(key)
        return loss if key in self._return_losses else 0.0

    def _note_batch_size(self) -> None:
        """A `watching()` step has no arguments, so take the batch size from the model's input."""
        collector = active.collector() if (active := state.current()) else None
        if collector and collector.batch is not None:
            self._batch_size = collector.batch.shape[0]

    def _can_watch(self, what: str) -> bool:
        if state.is_watched():
            return False  # part of a larger watched step
        if tf.executing_eagerly() and private.local_replica() is None:
            return True
        self._recorder.guard.warn(
            f"{what} inside a tf.function or strategy.run, where nothing is recorded. Put "
            "@monitor.watch on the outermost function."
        )
        return False

    def _before_training_step(self, function: object, arguments: object) -> None:
        recorder = self._recorder
        if not self._training:
            recorder.find_step(training=True)
            self._training = True
            if (size := state.batch_size(arguments)) > 1:
                recorder.batch_size = size  # until the model's input has been recorded
        if not isinstance(function, private.Function):
            recorder.notice_changes()


class _Watched:
    """A class, so that a watched method binds the `tf.function` inside as Python would."""

    def __init__(self, monitor: BaseMonitor, function: Callable[..., Any], key: object) -> None:
        self._monitor, self._function, self._key = monitor, function, key
        functools.update_wrapper(self, function, updated=())

    @private.unconverted
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._monitor._call(self._key, self._function, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "_Watched":
        bind = getattr(self._function, "__get__", None)
        if instance is None or bind is None:
            return self
        return _Watched(self._monitor, bind(instance, owner), (self._key, id(instance)))


def _check_each(given: object, test: Callable[[object], bool], rule: str) -> None:
    for _, value in tree.leaves(given):
        if value is not None and not test(value):
            raise TypeError(f"{rule}, or a list or dict of them, not {type(value).__name__}")


def check_run(run: object) -> str:
    parts = run.replace("\\", "/").split("/") if isinstance(run, str) else [""]
    if any(part in ("", ".", "..") or ":" in part or "\0" in part for part in parts):
        raise ValueError(f"run must name a folder inside the log folder, not {run!r}")
    if run == TRAIN:
        raise ValueError('run="train" holds the training steps; choose another name')
    return str(run)


def _is_short_vector(array: Any) -> bool:
    return bool(0 < array.size <= progress_log.MOST_VALUES and array.squeeze().ndim <= 1)


def _is_figure(value: object) -> bool:
    module = sys.modules.get("matplotlib.figure")
    return module is not None and isinstance(value, module.Figure)


def _rendered(figure: Any) -> Any:
    """Pixels, by way of a PNG, which leaves the figure's canvas as it is."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return np.asarray(Image.open(buffer))

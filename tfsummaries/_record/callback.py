"""The Keras callback. It swaps `model.train_function` for single calls."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras

from tfsummaries._core import tags
from tfsummaries._core.tags import EPOCH, EPOCH_MEAN, LOSS, TEST, TRAIN, VALIDATION
from tfsummaries._record import progress_log
from tfsummaries._record.fit import groups, loss_mean
from tfsummaries._record.fit.swap import Relay, Swap
from tfsummaries._record.model import keras_private, versions
from tfsummaries._record.plan.options import Options
from tfsummaries._record.recorder import Evaluation, Recorder
from tfsummaries._record.tf.files import files_for
from tfsummaries._record.tf_backend import TensorFlowBackend
from tfsummaries._write.files import check_writable
from tfsummaries._write.record import Record

Logs = dict[str, Any] | None

_LOSS_TASK = "follow the mean loss"


@dataclasses.dataclass
class _Fit:
    """One call of `fit`. Its `params` are copied, since an `evaluate` inside replaces them."""

    epochs: int | None
    epoch_length: int | None
    epochs_begun: int = 0
    shadowed: bool = False  # whether another MonitorCallback watches this fit already
    untouched: int = 0  # the batches in the group that is running without us
    first_step: int = 0  # of that group
    has_ended: bool = False  # whether that group has been counted and looked at
    applied: int | None = None  # the optimizer's count before that group, if it may be short
    losses: loss_mean.LossMeans | None = None
    validation: dict[str, float] = dataclasses.field(default_factory=dict)  # mean per-batch losses
    # The last epoch's logs, to which later callbacks may add, and the names already written.
    epoch_logs: tuple[Logs, set[str]] | None = None


class BaseCallback(keras.callbacks.Callback):
    _supports_tf_logs = True  # or tf-keras would wait for the device after every step

    def __init__(self, options: Options) -> None:
        super().__init__()
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"tfsummaries needs Keras on TensorFlow, not on {keras.backend.backend()}: set "
                "KERAS_BACKEND=tensorflow before Keras is imported."
            )
        self._options = options
        check_writable(self._options.logdir, files_for(self._options.logdir))
        self._recorder: Recorder
        self._swap: Swap
        self._evaluation: Evaluation
        self._pass_losses = loss_mean.OwnLosses()
        self._watched: Any = None
        self._fit: _Fit | None = None
        self._own_call = False

    def __getstate__(self) -> dict[str, Any]:
        """A copied or pickled callback keeps the options, and nothing that refers to a model."""
        used = ("_recorder", "_context", "_swap", "_evaluation", "_watched", "_fit", "_model")
        return vars(self) | dict.fromkeys(used)

    def set_model(self, model: Any) -> None:
        if not versions.is_keras_model(model):
            raise TypeError(f"MonitorCallback needs a Keras model, not {type(model).__name__}")
        super().set_model(model)
        self._own_call = True  # `fit` does not call this again for its validation
        if model is not self._watched:
            backend = TensorFlowBackend(model, self._options)
            self._recorder = Recorder(backend, self._recorded, keras=True, recall=self._recall)
            self._context = backend.context
            self._swap = Swap(model, lambda: self._recorder.close(failed=True))
            self._watched, self._fit = model, None
        Relay(model).install()

    def on_train_begin(self, logs: Logs = None) -> None:
        self._recorder.attach(None)
        self._swap.undo()
        self._fit = _Fit(self.params.get("epochs"), self.params.get("steps"))
        self._own_call = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        recorder, fit = self._recorder, self._running()
        self._write_late_logs(fit)
        if not fit.epochs_begun:
            # Not in on_train_begin, where a later callback may have yet to restore a backup.
            guess = epoch * (fit.epoch_length or 0)
            recorder.find_step(training=True, resumed_at=guess if epoch else None)
        elif fit.epochs_begun == 1:
            recorder.runs.warn_of_other_writers(recorder.step)
        last_step = None
        if fit.epochs and fit.epoch_length:
            last_step = recorder.step + (fit.epochs - epoch) * fit.epoch_length - 1
        recorder.begin_epoch(first=epoch == 0 and recorder.step == 0, last_step=last_step)
        fit.epochs_begun += 1
        Relay(self._watched).install()
        if fit.losses:
            fit.losses.begin_epoch(recorder.step)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        model, fit = self._watched, self._running()
        size = groups.size(model)
        self._swap.undo()
        self._write_loss_mean(fit, ahead=size)
        fit.untouched, fit.applied, fit.first_step = 0, None, self._recorder.step
        fit.has_ended = False
        is_full = size == 1 or (fit.epoch_length is not None and batch + size <= fit.epoch_length)
        rests = self._recorder.resting(model.train_function, size) == size
        if self._is_shadowed(fit, "train_function"):
            fit.untouched = size
            return
        recorder, watcher = self._recorder, None
        if rests and (is_full or groups.counts_batches(model)):
            fit.untouched = size
            fit.applied = None if is_full else keras_private.applied_batches(model.optimizer)
        else:
            watcher = groups.Watcher(self._context, recorder.train, recorder.resting, self._count)
        self._swap.once("train_function", watcher, self._around_group)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not (fit := self._running()).has_ended:  # another callback has replaced the function
            fit.untouched = groups.size(self._watched)
            self._end_group(logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        recorder, fit = self._recorder, self._running()
        self._count_short_group(fit)
        self._write_loss_mean(fit, ahead=math.inf)
        means = progress_log.numbers(logs, recorder.guard)
        with recorder.guard(_LOSS_TASK):
            own = fit.losses.epoch.means(self._context) if fit.losses else {}
            own |= {f"val_{name}": mean for name, mean in fit.validation.items()}
            means |= {name: mean for name, mean in own.items() if name in means}
        recorder.note(means)
        recorder.note_skips()
        self._write_means(means, {EPOCH: epoch + 1})
        fit.epoch_logs = logs, set(means)

    def on_train_end(self, logs: Logs = None) -> None:
        if fit := self._fit:
            self._write_late_logs(fit)
            if fit.losses:
                fit.losses.close()
            if self._watched.stop_training and (done := self._recorder.step):
                self._recorder.write(TRAIN, done - 1, Record(scalars={tags.STOPPED: 1}))
        self._fit = None
        self._swap.undo()
        Relay(self._watched).withdraw()
        self._recorder.runs.warn_of_other_writers(self._recorder.step)
        self._recorder.close()

    def on_test_begin(self, logs: Logs = None) -> None:
        if not self._fit:
            self._recorder.attach(None)
            self._recorder.find_step(training=False)
        elif not self._own_call:
            self._count_short_group(self._fit)
        Relay(self._watched).withdraw()
        if versions.is_tf_keras(self._watched):
            self._watched.make_test_function()
        self._pass_losses = loss_mean.OwnLosses()
        phase = TEST if self._own_call else VALIDATION
        length = versions.private_of(self._watched).validation_length(self._watched)
        length = (self.params or {}).get("steps") if self._own_call else length
        self._evaluation, self._own_call = self._recorder.begin_pass(phase, phase, length), False

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        recorder, evaluation = self._recorder, self._evaluation
        self._swap.undo()
        if not self._is_shadowed(self._fit, "test_function"):
            watcher = groups.Watcher(
                self._context,
                lambda key, call: recorder.evaluate(key, evaluation, call),
                lambda key, most: recorder.unmeasured(key, evaluation, most),
                evaluation.skip,
            )
            self._swap.once("test_function", watcher)

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        batch_itself = self._swap.take_batch()
        if not versions.is_built_in(self._watched.test_step):
            with self._recorder.guard(_LOSS_TASK):
                self._pass_losses.offer(loss_mean.losses_in(logs), batch_itself)

    def on_test_end(self, logs: Logs = None) -> None:
        recorder, own = self._recorder, {}
        with recorder.guard(_LOSS_TASK):
            own = self._pass_losses.means(self._context)
        if self._fit and self._evaluation.phase == VALIDATION:
            self._fit.validation = own
        recorder.finish(self._evaluation, progress_log.numbers(logs, recorder.guard) | own)
        if not self._fit:
            recorder.close()

    def _implements_train_batch_hooks(self) -> bool:
        """tf-keras calls this method and the next two on each callback."""
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return True

    def _implements_predict_batch_hooks(self) -> bool:
        return type(self).on_predict_batch_end is not BaseCallback.on_predict_batch_end

    def _recall(self, folder: str, applied: int) -> int | None:
        """See `recorder.Recall`. A subclass that can read the logs overrides this."""
        return None

    def _recorded(self, run: str, step: int, record: Record) -> None:
        """Called with each record that is written."""

    def _running(self) -> _Fit:
        """A program that drives the callback by hand may leave `on_train_begin` out."""
        self._fit = self._fit or _Fit(None, None)
        return self._fit

    def _around_group(self, run: Callable[[], Any]) -> Any:
        """Ends the group at once, since a callback ahead of this one may raise at a NaN."""
        losses = self._running().losses
        logs = losses.around(run) if losses else run()
        self._end_group(logs)
        return logs

    def _end_group(self, logs: Logs) -> None:
        fit = self._running()
        fit.has_ended = True
        if fit.applied is None:
            self._count(fit.untouched)
        else:
            self._count_short_group(fit)
        if fit.shadowed:
            return
        recorder, size = self._recorder, groups.size(self._watched)
        with recorder.guard(_LOSS_TASK):
            losses = loss_mean.losses_in(logs)
            steps, batch = recorder.step - fit.first_step, self._swap.take_batch()
            recorder.look_for_nan(steps, batch, losses.get(LOSS, 0.0))
            fit.losses = fit.losses or loss_mean.LossMeans(
                self._context, losses, fit.first_step, size
            )
            fit.losses.offer(losses, recorder.step, batch)

    def _count(self, batches: int) -> None:
        self._recorder.step += batches

    def _count_short_group(self, fit: _Fit) -> None:
        """Keras skips `on_train_batch_end` for a group that raises at the end of the data."""
        if fit.applied is not None:
            applied = keras_private.applied_batches(self._watched.optimizer) or 0
            self._count(min(applied - fit.applied, fit.untouched))
            fit.untouched, fit.applied = 0, None

    def _is_shadowed(self, fit: _Fit | None, name: str) -> bool:
        if not (self._swap.is_taken(name) or (fit and fit.shadowed)):
            return False
        if fit:
            fit.shadowed = True
        self._recorder.guard.warn(
            "this fit has two MonitorCallbacks, and the second records only epoch means. Use "
            "one, and for several rates pass schedule={'scalar': 10, 'histogram': 500}."
        )
        return True

    def _write_loss_mean(self, fit: _Fit, ahead: float) -> None:
        if fit.losses:
            with self._recorder.guard(_LOSS_TASK):
                step = self._recorder.step
                if points := fit.losses.points(step, ahead):
                    self._recorder.runs.write(TRAIN, step - 1, Record(scalars=points))

    def _write_means(self, means: dict[str, float], more: dict[str, float]) -> None:
        recorder = self._recorder
        validation = {k[4:]: v for k, v in means.items() if k.startswith("val_")}
        runs = {TRAIN: {k: v for k, v in means.items() if not k.startswith("val_")}}
        if validation:
            runs[VALIDATION] = validation
        for run, values in runs.items():
            scalars = {EPOCH_MEAN + key: value for key, value in values.items()}
            recorder.write(run, recorder.step, Record(scalars=scalars | more))

    def _write_late_logs(self, fit: _Fit) -> None:
        (logs, written), fit.epoch_logs = fit.epoch_logs or (None, set()), None
        means = progress_log.numbers(logs, self._recorder.guard)
        self._write_means({k: v for k, v in means.items() if k not in written}, {})

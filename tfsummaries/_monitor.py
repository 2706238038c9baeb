"""The public monitors: recording, joined to the tables and the diagnosis that read it back."""

import functools
import inspect
import logging
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tfsummaries._live import LiveDiagnosis, skipped_steps
from tfsummaries._record.callback import BaseCallback, Logs
from tfsummaries._record.diary import logger
from tfsummaries._record.monitor import BaseMonitor
from tfsummaries._record.plan.options import Options
from tfsummaries._write.record import Record

Init = TypeVar("Init", bound=Callable[..., None])


def _takes_options(*, without: str = "") -> Callable[[Init], Init]:
    """Put the keywords of `Options` in place of `**options`, for `help()` and to refuse others."""

    def decorate(init: Init) -> Init:
        *own, _ = inspect.signature(init).parameters.values()
        _, *options = inspect.signature(Options).parameters.values()
        offered = [option for option in options if option.name != without]
        signature = inspect.Signature([*own, *offered], return_annotation=None)

        @functools.wraps(init)
        def checked(*args: Any, **kwargs: Any) -> None:
            for name in kwargs:
                if name not in signature.parameters:
                    raise TypeError(
                        f"{init.__qualname__}() got an unexpected keyword argument {name!r}"
                    )
            init(*args, **kwargs)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        checked.__annotations__ = {p.name: p.annotation for p in [*own[1:], *offered]}
        return cast(Init, checked)

    return decorate


def _log_table(step: int, record: Record) -> None:
    if record.tables and logger.isEnabledFor(logging.DEBUG):
        from tfsummaries._views.tables import format_tables

        logger.debug("%s", format_tables(step, record.tables))


class Monitor(BaseMonitor):
    """Records a custom training loop into `logdir`.

        with tfs.Monitor("logs/run1", model, optimizer) as monitor:
            @monitor.watch
            @tf.function
            def train_step(x, y): ...

    `model` is a Keras layer or a `tf.Module`, and `optimizer` an optimizer. Each may be a list or
    a dict of several, as for a GAN. Keras optimizers are found without being named, and without a
    model only `tfs.scalar` and the other ops are recorded. The options are those of
    `MonitorCallback`, except `stop_on_error`. It prints no closing diagnosis: call `diagnose`.
    """

    @_takes_options(without="stop_on_error")
    def __init__(
        self,
        logdir: str | os.PathLike[str],
        model: object = None,
        optimizer: object = None,
        **options: Any,
    ) -> None:
        super().__init__(Options(logdir, **options), model, optimizer)
        self._live = LiveDiagnosis(self._recorder.options)

    def _recall(self, folder: str, applied: int) -> int | None:
        return skipped_steps(folder, applied)

    def _recorded(self, run: str, step: int, record: Record) -> None:
        _log_table(step, record)
        self._live.observe(run, step, record)


class MonitorCallback(BaseCallback):
    """Records weights, gradients, updates, activations and the data's statistics during `fit`.

        model.fit(x, y, callbacks=[tfs.MonitorCallback("logs/run1")])

    Then run `tensorboard --logdir logs` and open the Blocks tab, or `tfsummaries doctor logs`.
    Wrong options raise at once. In training a failure of ours is one warning, and `fit` goes on.

    Args:
        logdir: A folder or a URL. It gets the runs `train`, `validation` and, from `evaluate`,
            `test`. A new model in a used folder hides the earlier one, and deletes nothing.
        schedule: When to record: a number of steps, `powers_of_two`, `at_steps`, `every_seconds`,
            a function from a step to a bool, or one for each sort of summary, as in
            `{"scalar": 10, "histogram": 500}`. By default steps 0, 1, 2, 4, ... 64, every 100th
            and the last full batch, with histograms on fewer.
        include: Regular expressions. Only tensors with a match in their name are recorded; your
            own scalars, histograms and images stay.
        exclude: Regular expressions. What matches is left out, except the loss and metrics.
        blocks: How to group layers: by so many leading parts of their names (1 makes `encoder` of
            `encoder/fc1`), `{block: regex}`, or a function from a name to its block. Names that
            it does not place keep their automatic block.
        traces: How many evenly spaced single values of each variable to plot over time.
        flight_recorder: Measure every step, and also write the 16 steps before a spike or a NaN
            and the 8 after it. Steps then take several times as long.
        initial_step: The first step's number, where the optimizer's count cannot tell.
        diagnose: Print unmistakable faults at once, and all errors and warnings when `fit` ends.
        stop_on_error: Stop at the first recorded step at which the diagnosis has an error.
        separate_runs: Give each new model the next free number below `logdir`: `0/train`, ...
        evaluation_batches: In which batches of an evaluation tensors are measured: "all", or the
            first so many. By default 16, spread over the pass, and 4 on a frozen backbone. The loss
            and metrics cover all.
        examples: Store so many inputs (up to 64) with their labels and predictions, to look at.
            Whoever gets the logs can then see that data.
        hparams: Your own settings, by name, for the Runs view and TensorBoard's HParams tab.
    """

    @_takes_options()
    def __init__(self, logdir: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(Options(logdir, **options))
        self._live: LiveDiagnosis | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_live": None}

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._live = LiveDiagnosis(self._options)

    def on_train_end(self, logs: Logs = None) -> None:
        super().on_train_end(logs)
        live, self._live = self._live, None
        if live:
            with self._recorder.guard("diagnose the run"):
                live.finish(self._recorder)

    def _recall(self, folder: str, applied: int) -> int | None:
        return skipped_steps(folder, applied)

    def _recorded(self, run: str, step: int, record: Record) -> None:
        _log_table(step, record)
        if self._live and self._live.observe(run, step, record):
            self.model.stop_training = True

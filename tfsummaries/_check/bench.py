"""Short trainings of the user's own model, each from the same start."""

import math
import time
from typing import Any

import numpy as np

from tfsummaries._probe.batches import as_dataset
from tfsummaries._probe.checkpoints import unchanged
from tfsummaries._record.fit.loss_mean import losses_in
from tfsummaries._record.model import keras_private, optimizers, versions

_PARTS = 4  # of a trial, whose result is the mean loss of the last
_FAR_AHEAD = 10**5  # steps, by which any warm-up has ended


def _copy(optimizer: Any, **changes: Any) -> Any:
    """A new one with the same settings."""
    own = optimizers.inner(optimizer)
    rate = keras_private.rate_setting(own)
    with keras_private.constant_rate(own):  # a schedule of the user's own need have no config
        config = own.get_config() | ({"learning_rate": rate} if callable(rate) else {})
    copy = type(own).from_config(config | changes)
    return copy if own is optimizer else type(optimizer)(copy)


class Bench:
    def __init__(self, model: Any, batches: list[Any], used: list[Any]) -> None:
        """`used` fills with the optimizers that the model's step applies."""
        self.model, self.batches, self._used = model, batches, used
        self.pace = math.inf  # seconds a step
        self.first_loss = math.nan
        self.has_one_optimizer = False  # known after `watch`
        self._own = model.optimizer

    @property
    def has_schedule(self) -> bool:
        return callable(keras_private.rate_setting(optimizers.inner(self._own)))

    def own_rate(self) -> float:
        """Of a schedule, its highest."""
        rate = keras_private.rate_setting(optimizers.inner(self._own))
        if isinstance(
            rate, versions.keras_of(self.model).optimizers.schedules.LearningRateSchedule
        ):
            rates = [rate(int(step)) for step in np.geomspace(1, _FAR_AHEAD, 100)]
        else:
            rates = [rate() if callable(rate) else rate]
        return float(f"{max(float(np.asarray(x)) for x in rates):.3g}")

    def watch(self, monitor: Any, held_out: list[Any], steps: int, until: float) -> None:
        """The user's own training, in epochs, under a monitor."""
        length = min(len(self.batches), steps // _PARTS)
        options = {"validation_data": as_dataset(held_out, held_out)} if held_out else {}
        own = optimizers.inner(self._own)
        is_plain = optimizers.is_keras_optimizer(own) and not optimizers.parts(own)
        if is_plain := is_plain and bool(self.model.trainable_weights):
            self.use()
        self._used.clear()
        with unchanged(self.model):
            epochs = min(steps // length, 50)
            clock = self._fit(self.batches, length, epochs, until, monitor, **options)
        self.pace, self.first_loss = clock.pace, clock.first_loss
        inner = {id(optimizers.inner(each)) for each in self._used}
        self.has_one_optimizer = is_plain and inner == {id(optimizers.inner(self.model.optimizer))}

    def use(self, **changes: Any) -> None:
        """From now on, a new optimizer with these settings in place of the user's."""
        model = self.model
        with model.distribute_strategy.scope():
            vars(model)["optimizer"] = optimizer = _copy(self._own, **changes)
            if hasattr(optimizer, "build"):  # so that its first state can be put back
                optimizer.build(model.trainable_variables)
        vars(model)["train_function"] = None

    def trial(
        self, batches: list[Any], steps: int, until: float, rate: float | None = None
    ) -> float:
        """The loss at the end: infinite where it has diverged, and NaN where time ran out."""
        with unchanged(self.model):
            if rate is not None:
                optimizers.inner(self.model.optimizer).learning_rate.assign(rate)
            clock = self._fit(batches, steps // _PARTS, _PARTS, until)
        if not math.isfinite(clock.loss):
            return math.inf
        return math.nan if clock.is_late else clock.loss

    def _fit(
        self, batches: list[Any], length: int, epochs: int, until: float, *more: Any, **options: Any
    ) -> Any:
        clock = _clock(self.model, until, stops_at_nan=not more)
        data = as_dataset(batches, batches if batches[1:] else self.batches).repeat()
        options |= {"steps_per_epoch": length, "epochs": epochs, "callbacks": [*more, clock]}
        self.model.fit(data, verbose=0, shuffle=False, **options)
        return clock


def inputs_of(batch: Any) -> Any:
    return batch[0] if isinstance(batch, tuple) else batch


def _clock(model: Any, until: float, stops_at_nan: bool) -> Any:
    class Clock(versions.keras_of(model).callbacks.Callback):  # type: ignore[misc]
        loss = first_loss = math.nan
        pace, is_late, _last = math.inf, False, -math.inf

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            # `monotonic` can give two quick steps the same time, and so a pace of 0.
            now, losses, is_first = time.perf_counter(), losses_in(logs), self._last < 0
            self.loss = losses.get("loss", sum(losses.values()))
            self.first_loss = self.loss if is_first else self.first_loss
            self.pace, self._last = min(self.pace, now - self._last), now
            self.is_late = time.monotonic() > until and not is_first
            if self.is_late or (stops_at_nan and not math.isfinite(self.loss)):
                model.stop_training = True

    return Clock()

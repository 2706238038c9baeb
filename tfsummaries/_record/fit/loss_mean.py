"""The means of each reported loss, over the last few steps and over a pass."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsummaries._core import tags
from tfsummaries._record.model import means, tree, versions
from tfsummaries._record.tf.capture import state
from tfsummaries._record.tf.capture.context import Context

PERIOD = 10  # steps
_JUMP = 1000  # a total that grows by this factor in one step hides later batches


def losses_in(logs: Any) -> dict[str, float]:
    pairs = logs.items() if isinstance(logs, Mapping) else ()
    named = ((name, x) for name, x in pairs if _is_loss(name) and x is not None)
    arrays = ((name, np.asarray(x)) for name, x in named)
    return {name: float(x.mean() if x.ndim else x) for name, x in arrays}


_is_loss = functools.lru_cache(256)(lambda name: tags.names_a_loss(str(name)))


def _examples(batch: Any) -> int:
    """The size of a batch that is given as an `Optional`; 1 where the batch was not seen."""
    return 1 if batch is None else state.batch_size(batch.get_value()) or 1


class OwnLosses:
    """Averages per-batch losses, of which Keras would report only the last batch's."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._last: dict[str, float] = {}

    def offer(self, losses: dict[str, float], batch: Any) -> None:
        """Each loss is weighted by the number of examples in `batch`."""
        self._last, size = losses, _examples(batch) if losses else 1
        for name, loss in losses.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + loss * size, count + size

    def means(self, context: Context) -> dict[str, float]:
        """The mean of each loss that no Keras metric averages already."""
        if not self._sums:
            return {}
        model: Any = context.model.root
        tracked = means.behind(self._last, means.of(model, context.means.values())).keys()
        others = {m.name for m in model.metrics} - {m.name for m in means.of(model)}
        own = (pair for pair in self._sums.items() if pair[0] not in {*tracked, *others})
        return {name: total / count for name, (total, count) in own}


class _Tracked:
    """A running mean, whose growth is read every few steps."""

    def __init__(self, mean: Any, may_be_emptied: bool) -> None:
        self.mean, self._may_be_emptied = mean, may_be_emptied
        self.begin_epoch()
        # An `evaluate` or `train_on_batch` of another callback starts the mean again.
        vars(mean)["reset_state"] = self._reset

    def _reset(self) -> None:
        """Replaces the mean's `reset_state`. It is harmless if an exception leaves it in place."""
        if tf.executing_eagerly():
            self.gather()
            self.was_reset = True
        type(self.mean).reset_state(self.mean)

    def begin_epoch(self) -> None:
        self.is_drowned = False  # whether the total is too large to show what a batch adds
        self.was_reset = False  # if so, what the mean holds is not from training
        self._last, self._gathered, self._total = np.zeros(2), np.zeros(2), 0.0

    def offer(self, running: float, batches: int) -> None:
        before, total = self._total, running * batches
        self._total, size = total, abs(total)
        is_small = abs(total - before) < 2 * means.FINEST_SHARE * size
        is_wild = not math.isfinite(total) or size > _JUMP * abs(before) > 0
        self.is_drowned |= self._may_be_emptied and (is_small or is_wild)

    def gather(self, *, empties: bool = False) -> Any:
        """Note what the mean has gained. Returns its sums."""
        now = means.sums(self.mean)
        if math.isfinite(self._last[0]) and not self.was_reset:
            self._gathered += now - self._last
        self._last = np.zeros(2) if empties else now
        return now

    def take(self) -> float | None:
        size = self.gather()[0]
        total, count = self._gathered
        if count <= 0 or (not self.is_drowned and abs(total) < means.FINEST_SHARE * abs(size)):
            return None
        self._gathered = np.zeros(2)
        return float(total / count)

    def apart(self, step: Callable[[], Any]) -> Any:
        """Run a step on an empty mean, and then add to it what it had, as the step would have."""
        # TensorFlow's own variables, since Keras' take several ops for each of these.
        variables = [tree.local_copy(own) for own in (self.mean.total, self.mean.count)]
        held = self.gather(empties=True)
        try:
            for variable in variables:
                variable.assign(0, read_value=False)
            return step()
        finally:
            self.gather()
            for variable, value in zip(variables, held, strict=True):
                variable.assign_add(value.item(), read_value=False)
            self._last = means.sums(self.mean)


def _may_be_emptied(context: Context, name: str, mean: Any) -> bool:
    """Whether a step runs alike on an empty mean. Another may train on it, or derive a metric."""
    model: Any = context.model.root
    methods = model.train_step, model.compute_loss, model.compute_metrics, model.get_metrics_result
    is_keras_own = name == tags.LOSS and all(map(versions.is_built_in, methods))
    is_only_logged = context.only_logged.get(id(mean)) == {name} and not model.run_eagerly
    return (is_keras_own or is_only_logged) and len(tree.copies(mean.total)) == 1


class LossMeans:
    """For one `fit`, from its first `losses` on."""

    def __init__(self, context: Context, losses: dict[str, float], step: int, size: int) -> None:
        """The first group of batches began at `step`, and had this `size`.

        No mean is emptied for a larger group, whose sum would then round otherwise.
        """
        self._context, self._size = context, size
        model: Any = context.model.root
        self._tracked = {
            name: _Tracked(mean, size == 1 and _may_be_emptied(context, name, mean))
            for name, mean in means.behind(losses, means.of(model, context.means.values())).items()
        }
        self.begin_epoch(step)

    def begin_epoch(self, step: int) -> None:
        """`step` is the epoch's first."""
        self._first_step = self._last_step = step
        self.epoch, self._recent = OwnLosses(), OwnLosses()
        for tracked in self._tracked.values():
            tracked.begin_epoch()

    def offer(self, losses: dict[str, float], step: int, batch: Any) -> None:
        """What was logged after so many steps."""
        own = {name: loss for name, loss in losses.items() if name not in self._tracked}
        self.epoch.offer(own, batch)
        self._recent.offer(own, batch)
        for name in losses.keys() & self._tracked.keys():
            self._tracked[name].offer(losses[name], step - self._first_step)

    def around(self, step: Callable[[], Any]) -> Any:
        """Run a step so that its losses can be read, however large the totals are."""
        self._pass_over_resets()
        drowned = {name: own for name, own in self._tracked.items() if own.is_drowned}
        for tracked in drowned.values():
            step = functools.partial(tracked.apart, step)
        logs = step()
        results = {name: own.mean.result() for name, own in drowned.items()}
        return {**logs, **results} if results else logs

    def points(self, step: int, ahead: float) -> dict[str, float]:
        """What is to be written after `step` steps, if the next chance is `ahead` steps away."""
        self._pass_over_resets()
        if not (step > self._last_step and step + ahead - self._last_step > PERIOD):
            return {}
        recent, self._recent, self._last_step = self._recent, OwnLosses(), step
        # Of a group of batches, only the last one's own loss is known.
        found: dict[str, Any] = recent.means(self._context) if self._size == 1 else {}
        found |= {name: tracked.take() for name, tracked in self._tracked.items()}
        return {name + tags.MEAN: mean for name, mean in found.items() if mean is not None}

    def close(self) -> None:
        """Leave the model as it was."""
        for tracked in self._tracked.values():
            vars(tracked.mean).pop("reset_state", None)

    def _pass_over_resets(self) -> None:
        for tracked in (own for own in self._tracked.values() if own.was_reset):
            tracked.gather()
            tracked.was_reset = False

"""Which trials run, and in which order: the most telling first, since time may end."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsummaries._check.bench import Bench, inputs_of
from tfsummaries._diagnose import Finding
from tfsummaries._diagnose.trials import RATE, UNSTEADY, Trials

_MOST_STEPS, _FEWEST_STEPS = 100, 20
_PLANNED = 16  # trials that the time is shared among
_DECADES = (1e-3, 1e-2, 1e-1, 1e-4, 1.0, 1e-5)


def run(
    bench: Bench, suspects: Sequence[Finding], until: float, say: Callable[[str], None]
) -> dict[str, float]:
    """The results, by the names that `Trials` reads."""
    steps = min((until - time.monotonic()) / _PLANNED / bench.pace, _MOST_STEPS)
    steps = max(int(steps) // 4 * 4, _FEWEST_STEPS)
    results = {"steps": float(steps), "start": bench.first_loss}
    if not bench.has_one_optimizer:  # as in a GAN, whose losses are not meant to fall
        return results
    results["own_rate"] = own = bench.own_rate()
    so_far = Trials(results)  # which sees each result as it is added

    def attempt(
        name: str, doing: str, batches: list[Any], rate: float | None = None, times: int = 1
    ) -> None:
        say(f"trying {doing}")
        has_time = time.monotonic() + times * steps * bench.pace < until
        loss = bench.trial(batches, times * steps, until, rate) if has_time else math.nan
        if math.isnan(loss):
            results[f"no_time/{'rates' if name.startswith(RATE) else name}"] = 1
        else:
            results[name] = loss

    def at_rate(rate: float) -> None:
        if f"{RATE}{rate:.3g}" not in results:
            attempt(f"{RATE}{rate:.3g}", f"the learning rate {rate:.3g}", bench.batches, rate)

    attempt("own", "your own settings", bench.batches)
    rules = {own.rule for finding in suspects for own in (finding, *finding.consequences)}
    if "input_scale" in rules:
        are_pixels = any(finding.evidence.get("pixels") for finding in suspects)
        scaled = _rescaled(bench.batches, are_pixels=are_pixels)
        attempt("divide_pixels" if are_pixels else "scale_inputs", "scaled inputs", scaled)
    if bench.has_schedule:
        bench.use(learning_rate=own)
        at_rate(own)
        if "own" in results:  # a warm-up may outlast a trial
            results["own"] = min(results["own"], results.get(f"{RATE}{own:.3g}", math.inf))
    elif "own" in results:
        results[f"{RATE}{own:.3g}"] = results["own"]
    for rate in _DECADES:
        at_rate(rate)
    while math.isnan(so_far.best_rate) and (rate := min(so_far.rates, default=0) / 100) > 1e-10:
        at_rate(rate)  # all have diverged
        if f"{RATE}{rate:.3g}" not in results:
            break
    best = float(np.nan_to_num(so_far.best_rate, nan=own))
    first = bench.batches[0]
    is_sparse = any(isinstance(x, tf.SparseTensor) for x in tf.nest.flatten(first))
    if isinstance(first, tuple) and len(first) > 1 and not is_sparse:
        mixed = [_mixed_up(bench.batches[n % len(bench.batches)]) for n in range(steps)]
        least = min(so_far.rates, key=so_far.rates.__getitem__, default=own)
        attempt("without_inputs", "inputs that are mixed up", mixed, least)
    attempt("one_batch", "one batch alone", [first], best, times=3)
    for rate in (3 * best, 0.3 * best):
        at_rate(rate)
    if rules.intersection(UNSTEADY):
        bench.use(global_clipnorm=1.0, clipnorm=None, clipvalue=None)
        attempt("clip", "clipping", bench.batches)
    return results


def _with_inputs(batch: Any, change: Callable[..., Any], *more: Any) -> Any:
    x = tf.nest.map_structure(change, inputs_of(batch), *more)
    return (x, *batch[1:]) if isinstance(batch, tuple) else x


def _mixed_up(batch: Any) -> Any:
    """Each example gets another's inputs, and each time another's, or it could learn them."""
    order = np.random.permutation(tf.nest.flatten(inputs_of(batch))[0].shape[0])
    return _with_inputs(batch, lambda x: tf.gather(x, order))


def _rescaled(batches: list[Any], *, are_pixels: bool) -> list[Any]:
    """Whole numbers may be tokens, unless they are pixels."""

    def is_amount(x: Any) -> bool:
        return isinstance(x, tf.Tensor) and (
            x.dtype.is_floating or (are_pixels and x.dtype.is_integer)
        )

    def moments(*parts: Any) -> Any:
        if not is_amount(parts[0]):
            return None
        rows = [np.reshape(x, (-1, x.shape[-1] if x.shape.rank > 1 else 1)) for x in parts]
        x = np.concatenate(rows).astype(np.float64)
        spreads = np.where(np.nanstd(x, 0) > 0, np.nanstd(x, 0), 1)
        return np.array([0, 255]) if are_pixels else np.stack([np.nanmean(x, 0), spreads])

    def scaled(x: Any, known: Any) -> Any:
        if known is None:
            return x
        dtype = x.dtype if x.dtype.is_floating else tf.float32
        return tf.cast((tf.cast(x, tf.float64) - known[0]) / known[1], dtype)

    known = tf.nest.map_structure(moments, *map(inputs_of, batches[:16]))
    return [_with_inputs(batch, scaled, known) for batch in batches]

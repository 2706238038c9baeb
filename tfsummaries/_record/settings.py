"""The settings of a run, for TensorBoard's HParams tab."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

import tfsummaries
from tfsummaries._core import tags
from tfsummaries._record.model import optimizers, tree, versions
from tfsummaries._record.model.watched import WatchedModel

Rates = dict[str, dict[str, float]]  # by the optimizer's name, and by tag


def learning_rates(model: WatchedModel) -> Rates:
    """Read before the first step, since a schedule moves on."""
    # Rounded to 0.001, from the 0.0010000000474974513 that float32 makes of it.
    return {
        name: {tag: float(f"{rate:.7g}") for tag, rate in optimizers.rates(optimizer).items()}
        for name, optimizer in model.optimizers.items()
    }


def describe(
    model: WatchedModel, rates: Rates, batch_size: int | None, seen_losses: Sequence[str]
) -> dict[str, float | str]:
    """After the first step, when the model is built. What is not known is left out.

    `seen_losses` are those that the step has called, for a model that was compiled with none.
    """
    if model.root is None and not model.optimizers:
        return {}
    found: dict[str, Any] = {}
    in_use, rates = model.optimizers_in_use, learning_rates(model) | rates
    for name, optimizer in in_use.items():
        own = {"optimizer": type(optimizers.inner(optimizer)).__name__, **rates[name]}
        for tag, value in own.items():
            found[tag if len(in_use) == 1 else tags.optimizer_tag(tag, name)] = value
    roots = [root for _, root in tree.leaves(model.root) if root is not None]
    compiled = (root for root in roots if is_compiled(root))
    losses = [loss for root in compiled for _, loss in tree.leaves(getattr(root, "loss", None))]
    policies = [getattr(layer, "dtype_policy", None) for layer in model.tree.layers.values()]
    # The layers of a tokenizer compute in whole numbers.
    precisions = {policy.name for policy in policies if policy and "float" in policy.name}
    weights = [p for p in model.tree.parameters.values() if p.is_weight]
    found |= {
        "batch_size": batch_size,
        "loss": ", ".join(dict.fromkeys([_name(loss) for loss in losses if loss] or seen_losses)),
        "precision": ", ".join(sorted(precisions)),
        "parameters": _size(weights) if weights else None,
        "trainable_parameters": _size([p for p in weights if p.trainable]) if weights else None,
        "tensorflow": tf.__version__,
        "keras": versions.keras_of(next(iter(roots), None)).__version__,
        "tfsummaries": tfsummaries.__version__,
    }
    return {name: value for name, value in found.items() if value not in (None, "")}


def copies(run: str, scalars: Mapping[str, float]) -> dict[str, float]:
    """The loss and metrics among an evaluation's scalars, under their tags in the training run."""
    return {
        f"{tags.HPARAMS_COPY}{run}/{tag}": value
        for tag, value in scalars.items()
        if not (tags.is_housekeeping(tag) or tags.is_block_norm(tag) or tag.startswith("task/"))
    }


def is_compiled(model: Any) -> bool:
    return versions.is_keras_model(model) and getattr(model, "optimizer", None) is not None


def _size(weights: list[tree.Parameter]) -> int:
    return sum(p.variable.shape.num_elements() or 0 for p in weights)


def _name(loss: Any) -> str:
    if isinstance(loss, str):
        return loss
    return getattr(loss, "name", None) or getattr(loss, "__name__", type(loss).__name__)

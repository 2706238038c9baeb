"""A model's forward pass and loss on a probe's batch, with errors that show the shapes."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from tfsummaries._core.errors import InputError
from tfsummaries._core.guard import summary_of
from tfsummaries._probe.batches import by_name
from tfsummaries._probe.data import Batch, each, shapes

_NO_LOSS = "the model has no compiled loss. Name one with --loss (loss= in Python)"


def named_loss(name: str, *, from_logits: bool = False) -> Any:
    """A Keras loss by the name of its function or class."""
    try:
        loss = keras.losses.get(name)
    except (TypeError, ValueError):
        known = [n for n in dir(keras.losses) if n.islower() and not n.startswith("_")]
        known = [n for n in known if n not in ("deserialize", "get", "serialize")]
        raise InputError(f"no loss is named {name!r}; Keras has {', '.join(known)}") from None
    if not from_logits:
        return loss
    maker = type(loss) if isinstance(loss, keras.losses.Loss) else loss
    if "from_logits" not in inspect.signature(maker).parameters:
        raise InputError(f"the loss {name!r} takes no logits; only cross-entropies do")
    if maker is not loss:
        return maker(from_logits=True)
    return lambda y_true, y_pred: loss(y_true, y_pred, from_logits=True)


class Objective:
    def __init__(self, model: Any, loss: Any, batch: Batch, training: bool) -> None:
        self._model, self._training = model, training
        self._judge = model if loss is None else keras.Model(name="probe")
        if loss is not None:  # it then means what it means to `compile`, for several outputs too
            self._judge.compile(None, named_loss(loss) if isinstance(loss, str) else loss)
        own = type(model).compute_loss is not keras.Model.compute_loss
        if loss is None and not own and not model.compiled:
            raise InputError(_NO_LOSS)
        self._only_added = loss is None and not own and model.loss is None
        batch = by_name(model, batch)
        _check_inputs(model, batch.x)
        self.x, self._y, self._weights = (
            each(_tensor, x) for x in (batch.x, batch.y, batch.weights)
        )

    def __call__(self) -> tuple[Any, tf.Tensor]:
        """The outputs and the loss, regularisation included."""
        model = self._model
        try:
            outputs = model(self.x, **_mode(model.call, self._training))
        except Exception as error:
            built_for = (model.get_build_config() or {}).get("input_shape")
            wanted = f", built for the shape {built_for}," if built_for else ""
            raise InputError(
                f"the model{wanted} cannot run on data of the shape {shapes(self.x)}: "
                f"{summary_of(error)}"
            ) from error
        if self._only_added and not model.losses:
            raise InputError(_NO_LOSS)
        try:
            compute = self._judge.compute_loss
            loss = compute(
                self.x, self._y, outputs, self._weights, **_mode(compute, self._training)
            )
        except Exception as error:
            raise InputError(
                f"the loss failed on labels of the shape {shapes(self._y)} and outputs of "
                f"the shape {shapes(outputs)}: {summary_of(error)}"
            ) from error
        for added in model.losses if self._judge is not model else ():
            loss += tf.reduce_sum(tf.cast(added, loss.dtype))
        return outputs, loss


def _mode(function: Any, training: bool) -> dict[str, bool]:
    """The argument `training`, for a function that takes it."""
    parameters = inspect.signature(function).parameters.values()
    takes = any(p.name == "training" or p.kind is p.VAR_KEYWORD for p in parameters)
    return {"training": training} if takes else {}


def _tensor(array: Any) -> tf.Tensor:
    """As `fit` would feed it."""
    tensor = tf.convert_to_tensor(array)
    return tf.cast(tensor, keras.config.floatx()) if tensor.dtype.is_floating else tensor


def _check_inputs(model: Any, x: Any) -> None:
    wanted = [tuple(symbol.shape) for symbol in getattr(model, "inputs", None) or ()]
    given = [array.shape for array in keras.tree.flatten(x)]
    if not wanted or isinstance(x, dict):  # Keras matches a dict by name
        return
    if len(wanted) != len(given) or not all(map(_fits, wanted, given)):
        theirs, ours = (found[0] if len(found) == 1 else found for found in (wanted, given))
        raise InputError(f"the model takes the shape {theirs}, and the data has the shape {ours}")


def _fits(wanted: tuple[int | None, ...], given: tuple[int, ...]) -> bool:
    """Keras adds or drops a last axis of size 1."""
    return any(
        len(shape) == len(wanted)
        and all(a in (None, b) for a, b in zip(wanted, shape, strict=True))
        for shape in (given, (*given, 1), given[:-1] if given[-1] == 1 else given)
    )

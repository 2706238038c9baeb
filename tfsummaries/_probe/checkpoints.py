"""The checkpoints that a probe visits, and the state that it must leave as it was."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfsummaries._core.errors import InputError
from tfsummaries._core.guard import summary_of
from tfsummaries._record.model import keras_private, tree

_SAFE_SINCE = (3, 11)
_WHOLE = ".keras"
_WEIGHTS = (".weights.h5", ".weights.json")  # the second is the index of a sharded file


def checkpoints_of(given: object) -> list[tuple[Any, str | None]]:
    """Pairs of a model or its file, and a weights file or None.

    A model that weights files follow only lends them its architecture.
    """
    found: list[tuple[Any, str | None]] = []
    for source in map(_checked, given if isinstance(given, (list, tuple)) else [given]):
        if not (isinstance(source, str) and source.endswith(_WEIGHTS)):
            found.append((source, None))
        elif not found:
            raise InputError(
                f"{source!r} holds only weights. Name a model before it, as in "
                "`model.keras 1.weights.h5 2.weights.h5`"
            )
        elif found[-1][1] is None:
            found[-1] = (found[-1][0], source)
        else:
            found.append((found[-1][0], source))
    if not found:
        raise InputError("model: the list of checkpoints is empty")
    return found


def _checked(source: object) -> Any:
    if isinstance(source, keras.Model):
        return source
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(
            "model must be a Keras 3 model, the path of a checkpoint, or a list of them, not "
            f"{type(source).__name__}"
        )
    path = os.path.expanduser(os.fspath(source))
    # Older Keras releases load their legacy .h5 format without the safe mode.
    if not path.endswith((_WHOLE, *_WEIGHTS)):
        raise InputError(f"{path!r} is neither a .keras nor a .weights.h5 file")
    if not os.path.isfile(path):
        raise InputError(f"the checkpoint {path!r} does not exist")
    return path


def load(source: Any, *, needs_loss: bool) -> Any:
    model = _read(source, needs_loss) if isinstance(source, str) else source
    if not model.built:
        raise InputError(f"the model {model.name!r} is not built, so it has no weights to probe")
    return model


def _read(path: str, needs_loss: bool) -> Any:
    if tuple(map(int, keras.__version__.split(".")[:2])) < _SAFE_SINCE:
        raise InputError(
            f"in Keras {keras.__version__} a model file can run code in spite of the safe mode. "
            f"Upgrade to Keras 3.11, or if you trust {path!r}, load it in Python and pass the model"
        )

    def attempt(compile: bool) -> Any:
        # A subclassed model names its layers anew, and must do so alike in every checkpoint.
        with keras_private.fresh_names(), _without_optimizer_warnings():
            return keras.saving.load_model(path, compile=compile, safe_mode=True)

    with contextlib.suppress(Exception):
        return attempt(compile=True)
    try:
        model = attempt(compile=False)
    except Exception as error:
        raise InputError(f"cannot load {path!r}: {_reason(error)}") from error
    if needs_loss:
        raise InputError(
            f"the loss, a metric or the optimizer of {path!r} cannot be loaded. Import their code "
            "and pass the model in Python, or give `probe` a loss with --loss"
        )
    return model


def _reason(error: BaseException) -> str:
    """Keras wraps the cause in errors that quote the whole model."""
    while (cause := error.__cause__ or error.__context__) and "deserialized properly" in str(error):
        error = cause
    if "safe_mode" in str(error):
        advice = "If you trust the file, load it in Python and pass the model to tfs.probe"
        return f"it holds code, such as a Lambda layer, which Keras' safe mode refuses. {advice}"
    if str(error).startswith(("Could not locate", "Could not deserialize")):
        advice = "Import and register its code in Python, and call tfs.probe there"
        return f"{str(error).partition('. ')[0]}. {advice}"
    if str(error).startswith("File not found"):
        return "it is not a .keras archive, or it is cut short"
    return summary_of(error)


def load_weights(model: Any, path: str) -> None:
    # A file without an optimizer must not inherit the last one's count of steps.
    for variable in getattr(getattr(model, "optimizer", None), "variables", ()):
        if variable.name == "iteration":
            variable.assign(0)
    try:
        with _without_optimizer_warnings():
            model.load_weights(path)
    except Exception as error:
        raise InputError(f"cannot load {path!r} into the model: {summary_of(error)}") from error


@contextlib.contextmanager
def _without_optimizer_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
        yield


def batches_seen(model: Any) -> int:
    """The training step of the weights that the model holds, or 0 where it is not known."""
    return keras_private.applied_batches(getattr(model, "optimizer", None)) or 0


def variables_of(optimizer: Any) -> list[Any]:
    """As `tf.Variable`s."""
    found = getattr(optimizer, "variables", ())
    own = found() if callable(found) else found  # a method in tf-keras
    return [keras_private.backing_variable(variable) for variable in own]


def _metric_variables(model: Any) -> list[Any]:
    return [variable for metric in model.metrics for variable in metric.variables]


def _state(model: Any) -> dict[int, Any]:
    """Weights, moving averages, seeds, metrics and the optimizer, as `tf.Variable`s by id."""
    known = tree.Tree(model)
    found = [
        *model.variables,
        *_metric_variables(model),
        *variables_of(getattr(model, "optimizer", None)),
    ]
    found += [parameter.variable for parameter in known.parameters.values()]
    for layer in (model, *known.layers.values()):
        for _, value in tree.leaves(vars(layer)):
            value = value.state if isinstance(value, tf.random.Generator) else value
            if isinstance(value, tf.Variable):
                found.append(value)
    backed = map(keras_private.backing_variable, found)
    return {id(variable): variable for variable in backed if variable is not None}


@contextlib.contextmanager
def unchanged(model: Any) -> Iterator[None]:
    """Put every variable back on leaving. TensorFlow copies one only when it is written."""
    before = {key: (variable, variable.read_value()) for key, variable in _state(model).items()}
    try:
        yield
    finally:
        for variable, value in before.values():
            variable.assign(value)
        # A compiled loss makes the metrics of several outputs on its first call.
        for variable in _metric_variables(model):
            if tree.key_of(variable) not in before:
                variable.assign(tf.zeros(variable.shape, variable.dtype))

"""Experiments on what a model's output depends on, with a few examples, in inference mode.

The model is traced into a graph of its own, which runs only if it draws nothing and writes nothing.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsummaries._core import task
from tfsummaries._core.schema import INPUTS, Row
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._record.host.relations import FEWEST_IN_SAMPLE
from tfsummaries._record.model import tree, versions
from tfsummaries._record.model.functional.graph import operation_name
from tfsummaries._record.model.layers import has_own_call
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import patches, state
from tfsummaries._record.tf.capture.context import Context
from tfsummaries._record.tf.twins import likeness
from tfsummaries._record.tf.twins.draws import Draws
from tfsummaries._record.tf.twins.replay import PythonState

Inputs = dict[str, Any]
Found = Iterator[tuple[str, str, bool, str]]  # a part, an input, the answer, and the first layer
_ROUNDING = 1e-4  # of a tensor's spread


def add_to(measurement: Measurement, context: Context) -> None:
    """Run those experiments that can tell something about this model."""
    if not context.first_call or context.cluster.strategy:
        return
    model, outline = context.first_call
    names = [name for _, name in tree.leaves(outline)]
    # A number that no axis has, so that a matrix of all pairs can be told by its shape.
    rows = table.rows if (table := measurement.tables.get((INPUTS, "activation"))) else ()
    taken = {size for row in rows for size in row.shape or ()}
    count = next(n for n in itertools.count(FEWEST_IN_SAMPLE) if n not in taken)
    inputs = {n: measurement.samples[n][0][:count] for n in names if n in measurement.samples}
    is_batch = len(inputs) == len(names) and len({len(x) for x in inputs.values()}) == 1
    is_batch = is_batch and len(inputs[names[0]]) >= FEWEST_IN_SAMPLE
    shifts = {
        name.partition("|")[2]: int(values[0, 1])
        for name, (_, values) in measurement.task.items()
        if name.startswith(task.row_name(task.SHIFT, "")) and values[0, 1] >= 0
    }
    layers = [model, *tree.Tree(model).layers.values()]
    may_mix = any(map(_may_mix, layers)) or any(
        not call.is_layer and call.inputs
        for own in layers
        for call in context.model.graph_of(own).calls
    )
    attends = any("Attention" in type(layer).__name__ for layer in layers)
    if not (versions.is_layer(model) and is_batch and (shifts or may_mix or attends or names[1:])):
        return
    if (run := _traced(context, model, outline, inputs)) is None:
        return
    experiments = _Experiments(run, inputs)
    found = [*experiments.of_others(), *experiments.of_later(shifts)]
    found += [*experiments.of_inputs(), *(experiments.of_order() if attends else ())]
    for part, name, depends, layer in found:
        row = Row(task.row_name(part, name), layer=layer)
        measurement.task[row.name] = row, np.array([[1, depends, 0]], float)


def _may_mix(layer: Any) -> bool:
    """Keras' own layers keep the examples apart, unless they are told an axis."""
    is_own = has_own_call(layer) or type(layer).__name__ == "Lambda"
    return is_own or 0 in np.ravel(getattr(layer, "axis", 1))


class _Experiments:
    def __init__(self, run: Callable[[Inputs], dict[str, Any]], inputs: Inputs) -> None:
        self._run, self._inputs, self._usual = run, inputs, run(inputs)
        self._outputs = [name for name in self._usual if name.startswith("/output")]

    def _moved(self, changed: Inputs, part: Callable[[Any], Any] = lambda x: x) -> list[str]:
        """The layers and outputs, in order, that other inputs change in this part."""
        found = self._run(self._inputs | changed)
        parts = ((name, part(x), part(found[name]), np.std(x)) for name, x in self._usual.items())
        return [n for n, a, b, spread in parts if np.any(np.abs(a - b) > _ROUNDING * spread)]

    def _answer(self, moved: list[str]) -> tuple[bool, str]:
        depends = any(name in moved for name in self._outputs)
        return depends, next((n for n in moved if depends and not n.startswith("/")), "")

    def of_others(self) -> Found:
        """Whether an example's output depends on the others. Not asked of a matrix of all pairs."""
        shapes = [
            x.shape for x in (*self._inputs.values(), *(self._usual[n] for n in self._outputs))
        ]
        if all(shape[:1] == (size := shapes[0][:1]) != shape[1:2] for shape in shapes):
            alike = {name: x[[0] * len(x)] for name, x in self._inputs.items()}
            moved = self._moved(alike, lambda x: x[:1] if x.shape[:1] == size else 0)
            yield task.ON_OTHERS, task.INPUT, *self._answer(moved)

    def of_later(self, shifts: Mapping[str, int]) -> Found:
        """Change a sequence from some place on, and look at the outputs whose labels lie there."""
        for name, shift in shifts.items():
            x, answers = self._inputs[name], []
            length = x.shape[1]
            if not all(self._usual[own].shape[1:2] == (length,) for own in self._outputs):
                continue
            for cut in sorted({min(shift + 1, length - 1), length // 2, length - 1}):
                other = np.concatenate([x[:, :cut], np.roll(x, 1, 0)[:, cut:]], 1)
                if cut >= max(shift, 1) and (other != x).any():
                    earlier = functools.partial(_first_steps, cut - max(shift, 1) + 1, length)
                    answers.append(self._answer(self._moved({name: other}, earlier)))
            if answers:
                yield task.ON_LATER, name, *max(answers)

    def of_inputs(self) -> Found:
        """Whether each input changes the output, or a loss that a layer adds."""
        varying = {name: x for name, x in self._inputs.items() if (x != x[0]).any()}
        for name, x in varying.items() if len(self._inputs) > 1 else ():
            # A few examples may all lie on one side of a threshold, so far-off values follow.
            far = (np.full(x.shape, sign * 100 * (1 + float(np.abs(x).max()))) for sign in (1, -1))
            others = (np.roll(x, 1, 0), *(own.astype(x.dtype) for own in far))
            try:
                depends = any(n[0] == "/" for other in others for n in self._moved({name: other}))
            except tf.errors.InvalidArgumentError:
                depends = True  # something reads it, as an embedding does
            yield task.ON_INPUT, name, depends, ""

    def of_order(self) -> Found:
        for name, x in self._inputs.items():
            if len(self._inputs) == 1 and x.ndim in (2, 3) and (x != x[:, ::-1]).any():
                found = self._run({name: x[:, ::-1]})
                pairs = [(self._usual[own], found[own]) for own in self._outputs]
                # An output for each position would only be reversed too.
                pairs = [
                    (a, b[:, ::-1] if a.ndim > 2 and a.shape[1] == x.shape[1] else b)
                    for a, b in pairs
                ]
                depends = any(np.any(np.abs(a - b) > _ROUNDING * np.std(a)) for a, b in pairs)
                if all(np.ptp(a, axis=0).any() for a, _ in pairs):
                    yield task.ON_ORDER, name, depends, ""


def _first_steps(end: int, length: int, y: Any) -> Any:
    return y[:, :end] if y.shape[1:2] == (length,) else 0


def _traced(context: Context, model: Any, outline: Any, inputs: Inputs) -> Any:
    """A function from inputs to each layer's output and the model's. None unless harmless."""
    known, names, layers = context.model.tree, list[str](), list(context.model.tree.layers.values())
    found: dict[str, Any] = {}

    def noting(real: Any) -> Any:
        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            y = real(layer, *args, **kwargs)
            is_here = isinstance(y, tf.Tensor) and getattr(y, "graph", None) is graphs[-1]
            if is_here and not operation_name(layer) and (path := known.paths.get(id(layer))):
                found.setdefault(path, y)
            return y

        return private.unconverted(call)

    def forward(given: Inputs) -> list[tf.Tensor]:
        graphs.append(private.current_graph())
        outputs = model(tf.nest.map_structure(given.get, outline), training=False)
        found.update((f"/output/{key}", x) for key, x in tree.leaves(outputs))
        found.update((f"/loss/{n}", x) for n, x in enumerate(model.losses))
        names[:] = [n for n, x in found.items() if isinstance(x, tf.Tensor) and x.dtype.is_floating]
        return [tf.cast(found[name], tf.float32) for name in names]

    graphs: list[Any] = [None]
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in inputs.items()}
    # A model that cannot run like this, as on a smaller batch, is simply not tested.
    with contextlib.suppress(Exception), state.activate(None), _without_trace([model, *layers]):
        patches.add(found_key := object(), versions.private_of(model).Operation, "__call__", noting)
        try:
            concrete = tf.function(forward).get_concrete_function(specs)
        finally:
            patches.remove(found_key)
        if not (likeness.written(concrete) or Draws(concrete.name).exist):

            def run(given: Inputs) -> dict[str, Any]:
                values = concrete({name: tf.constant(x) for name, x in given.items()})
                return {name: x.numpy() for name, x in zip(names, values, strict=True)}

            run(inputs)
            return run
    return None


@contextlib.contextmanager
def _without_trace(layers: list[Any]) -> Iterator[None]:
    """Tracing makes no variable, and leaves Python's state as it was."""

    def refuse(make: Any, **options: Any) -> None:
        raise ValueError("this model is built in inference")

    with PythonState(layers, []).replayed(), tf.variable_creator_scope(refuse):
        yield

"""Residual merges in a Functional model, in a traced step and in an eager one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.reference import rows

import tfsummaries as tfs
from tfsummaries._read import find_runs

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")


def f(x):
    return layers.Dense(4, activation="tanh")(x)


def build(body, name=None):
    x = keras.Input((4,))
    return keras.Model(x, body(x), name=name)


def merges_of(logs):
    """The rows of each merge that was recorded, in order. The sum's row is the last."""
    merges, described = [[]], find_runs(logs)["train"].rows("activation", "paths")
    for row, more in zip(rows(logs, "paths", kind="activation"), described, strict=True):
        merges[-1].append(row | {"layer": more.layer, "shortcut": more.shortcut})
        if row["path"] == "sum":
            merges.append([])
    return merges[:-1]


def coefficients(merges):
    return [{row["path"]: row["coefficient"] for row in merge[:-1]} for merge in merges]


def record(logs, model, x=X):
    with tfs.Monitor(logs, model, diagnose=False) as monitor:
        monitor.watch(model)(tf.nest.map_structure(tf.constant, x))
    return merges_of(logs)


class Scaled(layers.Layer):
    def call(self, inputs):
        return inputs[0] + inputs[1] * 0.17


class StochasticDepth(layers.Layer):
    def call(self, x, training=False):
        return x * (1.0 if training else 0.8)


class Learnt(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight((), "ones")

    def call(self, x):
        return x * self.factor


class Relaxed(layers.Layer):
    """There are 2**40 ways from its output to an input."""

    def call(self, x, target):
        for _ in range(40):
            x = 0.5 * x + 0.5 * x
        return x + target


def shared(x):
    add, scale = layers.Add(), layers.Rescaling(0.5)
    x = add([x, scale(f(x))])
    return add([scale(f(x)), x])


def twice(x):
    x = x + 0.3 * f(x)
    return x + 0.2 * f(x)


def pair(branch):
    return [{"shortcut": 1.0, "branch": branch}]


CASES = {
    "Add": (lambda x: layers.Add()([f(x), x]), pair(1.0)),
    "Subtract": (lambda x: layers.Subtract()([x, f(x)]), pair(-1.0)),
    "Average": (lambda x: layers.Average()([x, f(x)]), [{"shortcut": 0.5, "branch": 0.5}]),
    "operators": (lambda x: x + 0.3 * f(x), pair(0.3)),
    "keras.ops": (lambda x: keras.ops.add(x, keras.ops.multiply(f(x), np.float32(0.3))), pair(0.3)),
    "tensor constant": (lambda x: x + keras.ops.multiply(tf.constant(0.3), f(x)), pair(0.3)),
    "division": (lambda x: x - f(x) / 4, pair(-0.25)),
    "Rescaling": (lambda x: layers.Add()([x, layers.Rescaling(0.1)(f(x))]), pair(0.1)),
    "Rescaling with an offset": (lambda x: x + layers.Rescaling(0.1, 1.0)(f(x)), pair(1.0)),
    "Lambda": (lambda x: x + layers.Lambda(lambda t: t * 0.1)(f(x)), pair(0.1)),
    "nonlinear Lambda": (lambda x: x + layers.Lambda(lambda t: t * t)(f(x)), pair(1.0)),
    "custom layer": (lambda x: Scaled()([x, f(x)]), pair(0.17)),
    "depends on training": (lambda x: x + StochasticDepth()(f(x)), pair(1.0)),
    "a learnt factor": (lambda x: x + Learnt()(f(x)), pair(1.0)),
    "a factor of zero": (lambda x: x + 0.0 * f(x), pair(0.0)),
    "a loop in a layer": (lambda x: Relaxed()(x, f(x)), pair(1.0)),
    "Python's sum": (lambda x: sum([x, 0.3 * f(x)]), pair(0.3)),
    "a sum before a product": (lambda x: (x + 0.3 * f(x)) * f(x), pair(0.3)),
    "one input passed on": (lambda x: layers.Lambda(lambda both: both[0])([x, f(x)]), []),
    "a factor for each channel": (lambda x: x + f(x) * np.arange(4, dtype="float32"), pair(1.0)),
    "projection": (lambda x: f(f(x)) * 0.5 + f(x), pair(0.5)),
    "equals": (lambda x: f(x) + f(x), [{"branch1": 1.0, "branch2": 1.0}]),
    "chain": (
        lambda x: x + 0.3 * f(x) + 0.15 * f(x) + 0.05 * f(x),
        [{"shortcut": 1.0, "branch1": 0.3, "branch2": 0.15, "branch3": 0.05}],
    ),
    "brackets": (
        lambda x: x + 0.5 * (f(x) - 0.5 * f(x)),
        [{"shortcut": 1.0, "branch1": 0.5, "branch2": -0.25}],
    ),
    "successive blocks": (twice, pair(0.3) + pair(0.2)),
    "shared layers": (shared, pair(0.5) * 2),
    "a constant added": (lambda x: f(x) + 1.0, []),
    "product": (lambda x: layers.Multiply()([x, f(x)]) * x, []),
    "Concatenate": (lambda x: layers.Concatenate()([x, f(x)]), []),
}


@pytest.fixture(scope="module", params=["traced", "eager"])
def recorded(request, tmp_path_factory):
    """One step of all the cases: the model and the merges of each."""
    logs = tmp_path_factory.mktemp("merges")
    models = {case: build(CASES[case][0], f"case{n}") for n, case in enumerate(CASES)}

    def step(x):
        return [model(x * 1.0) for model in models.values()]

    with tfs.Monitor(logs, list(models.values()), diagnose=False) as monitor:
        step = tf.function(step, autograph=False) if request.param == "traced" else step
        monitor.watch(step)(tf.constant(X))
    merges = merges_of(logs)
    return {
        case: (model, [m for m in merges if m[0]["merge"].startswith(f"{model.name}/")])
        for case, model in models.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_paths_have_their_coefficients_and_add_up_to_the_sum(recorded, case):
    model, merges = recorded[case]
    assert coefficients(merges) == CASES[case][1]
    for *paths, total in merges:
        assert sum(row["mean"] for row in paths) == pytest.approx(total["mean"], abs=1e-6)
        assert total["layer"] in [f"{model.name}/{layer.name}" for layer in model.layers]
        assert all(row["shortcut"] == (row["path"] == "shortcut") for row in paths)


def test_a_partial_sum_that_is_also_an_output_stays_a_merge(tmp_path):
    def body(x):
        first = x + f(x)
        return [first, first + f(x)]

    assert [len(paths) for paths in coefficients(record(tmp_path, build(body)))] == [2, 2]


def test_a_merge_belongs_to_the_innermost_model_alone(tmp_path):
    inner = build(twice, "inner")
    merges = record(tmp_path, keras.Sequential([keras.Input((4,)), build(inner, "outer")]))
    assert [merge[0]["merge"].rpartition("/")[0] for merge in merges] == ["outer/inner"] * 2


def test_merges_of_the_graph_and_of_its_layers_come_in_forward_order(tmp_path):
    inner = build(lambda x: x + 0.5 * f(x))
    model = build(lambda x: twice(inner(2 * (x + 0.1 * f(x)))))
    assert coefficients(record(tmp_path, model)) == pair(0.1) + pair(0.5) + pair(0.3) + pair(0.2)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_a_coefficient_is_as_written_in_any_precision(tmp_path, policy):
    model = build(lambda x: Scaled(dtype=policy)([x, f(x)]))
    assert coefficients(record(tmp_path, model)) == pair(0.17)


def test_a_time_embedding_makes_no_merge(tmp_path):
    x = inputs = keras.Input((4,))
    time = keras.Input((4,))
    embedded = f(time)
    for _ in range(3):
        x = x + 0.5 * f(f(x) + f(embedded))
    assert coefficients(record(tmp_path, keras.Model([inputs, time], x), [X, X])) == pair(0.5) * 3

"""Residual sums inside a layer's `call`, in a traced step and in an eager one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.reference import rows

import tfsummaries as tfs

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
SIDE = X[::-1].copy()


class Body(layers.Layer):
    """`body(self, x, side)`, with three layers and a weight to use."""

    def __init__(self, body, **options):
        super().__init__(**options)
        self.body = body
        self.f, self.g, self.h = (layers.Dense(4, "tanh", name=name) for name in "fgh")
        self.add, self.lstm = layers.Add(), layers.LSTM(4, return_sequences=True)
        self.table = self.add_weight((3, 4), name="table")

    def __call__(self, *args):  # past shape inference, which would trace each body again
        self.built = True
        return super().__call__(*args)

    def call(self, x, side):
        return self.body(self, x, side)


def twice(body):
    return lambda m, x, side: body(m, body(m, x, side), side)


def recurrent(m, x, side):
    state = m.f(x[:, 0])
    for time in (1, 2):
        state = tf.tanh(m.f(x[:, time]) + m.g(state))
    return state


def penalised(m, x, side):
    m.error = x - (rebuilt := m.f(x))
    return rebuilt


# The body, and the coefficients of each merge that it has, the shortcut's first.
CASES = {
    "plain": (lambda m, x, side: m.f(x) + x, [[1, 1]]),
    "scaled": (lambda m, x, side: 0.5 * x - m.f(x) / 4, [[0.5, -0.25]]),
    "keras_ops": (lambda m, x, side: keras.ops.add(x, keras.ops.multiply(m.f(x), 0.3)), [[1, 0.3]]),
    "root": (lambda m, x, side: x + m.f(x) / tf.sqrt(4.0), [[1, 0.5]]),
    "add_layer": (lambda m, x, side: m.add([x, m.f(x)]), [[1, 1]]),
    "parallel": (lambda m, x, side: m.f(x) + 0.1 * m.g(x) + x, [[1, 1, 0.1]]),
    "successive": (twice(lambda m, x, side: x + m.f(x)), [[1, 1], [1, 1]]),
    "projection": (lambda m, x, side: m.f(m.g(x)) + 2 * m.h(x), [[2, 1]]),
    "lstm": (lambda m, x, side: x + m.lstm(x), [[1, 1]]),
    "with_bias": (lambda m, x, side: x + m.f(x) + m.table, [[1, 1]]),
    "conditioned": (twice(lambda m, x, side: x + m.f(m.g(x) + m.h(side))), [[1, 1], [1, 1]]),
    "explicit": (lambda m, x, side: tfs.residual("own", [x, m.f(x), m.g(x)]), [[1, 1, 1]]),
    "bias": (lambda m, x, side: m.f(x) + m.table[0], []),
    "positions": (twice(lambda m, x, s: m.f(x + tf.broadcast_to(m.table, tf.shape(x)))), []),
    "mask": (twice(lambda m, x, side: m.f(x) + side), []),
    "gelu": (lambda m, x, side: tf.tanh(x + 0.044715 * x**3), []),
    "sampling": (lambda m, x, side: m.f(x) + tf.exp(m.g(x)) * side, []),
    "recurrent": (recurrent, []),
    "penalised": (penalised, []),
}


@pytest.fixture(scope="module", params=["traced", "eager"])
def recorded(request, tmp_path_factory):
    """One step of all the cases."""
    logs = tmp_path_factory.mktemp("sums")
    bodies = {name: Body(body, name=name) for name, (body, _) in CASES.items()}
    for body in bodies.values():
        body(X, SIDE)

    def step(x, side):
        # Copies, so that the cases share no tensor.
        return {name: body(x * 1.0, side * 1.0) for name, body in bodies.items()}

    with tfs.Monitor(logs, bodies, include=r"/(residual|own)") as monitor:
        step = tf.function(step, autograph=False) if request.param == "traced" else step
        monitor.watch(step)(tf.constant(X), tf.constant(SIDE))
    return logs, bodies


@pytest.mark.parametrize("case", CASES)
def test_merges_and_their_coefficients(recorded, case):
    merges = {}
    for row in rows(recorded[0], "paths", kind="activation"):
        if row["merge"].split("/")[0] == case:
            merges.setdefault(row["merge"], []).append(row)
    found = [[row["coefficient"] for row in own[:-1]] for own in merges.values()]
    assert found == CASES[case][1]
    for *paths, total in merges.values():
        assert paths[0]["path"] == "shortcut"
        assert sum(row["mean"] for row in paths) == pytest.approx(total["mean"], abs=1e-6)


def test_each_path_is_its_own_tensor(recorded):
    logs, bodies = recorded
    found = {f"{row['merge']}/{row['path']}": row for row in rows(logs, "paths")}
    branch = bodies["scaled"].f(X).numpy()
    for path, x in {"shortcut": X / 2, "branch": -branch / 4, "sum": X / 2 - branch / 4}.items():
        assert found[f"scaled/residual/{path}"]["std"] == pytest.approx(x.std(), rel=1e-5)


def test_an_optional_input_that_is_absent_makes_no_merge(tmp_path, recwarn):
    class Join(layers.Layer):
        def call(self, x, side, branch):
            return x + branch if side is None else x + side + branch

    x, side = keras.Input((3, 4)), keras.Input((3, 4), optional=True)
    joined = Join()(x, side, 0.5 * layers.Dense(4)(x))
    model = keras.Model([x, side], layers.Dense(1, name="out")(joined))
    with tfs.Monitor(tmp_path, model, schedule=1, diagnose=False) as monitor:
        monitor.watch(lambda x: model([x, None]))(tf.constant(X))
    assert [w.message for w in recwarn if w.category is RuntimeWarning] == []
    assert rows(tmp_path, name="out")
    assert not rows(tmp_path, "paths")

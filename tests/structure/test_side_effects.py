"""Finding merges does not call a layer, so what the layer does besides happens as if unwatched."""

import numpy as np
import pytest
import tensorflow as tf
from support.reference import rows

import tfsummaries as tfs

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


def busy_model(keras):
    """A layer in each role whose linearity matters: a sum, a scaling, and neither."""
    calls, noise, mean = [], np.random.RandomState(), keras.metrics.Mean()
    counter = tf.Variable(0.0, trainable=False)

    def reset():
        calls.clear()
        noise.seed(0)
        with tf.init_scope():
            counter.assign(0.0)

    def busy(layer, x):
        calls.append(noise.normal())
        layer.add_loss(tf.reduce_mean((x + calls[-1]) ** 2))
        mean.update_state(x)
        with tf.init_scope():
            counter.assign_add(1.0)

    class Join(keras.layers.Layer):
        def call(self, x, branch):
            busy(self, x * branch)
            return x + 0.25 * branch

    class Scale(keras.layers.Layer):
        def call(self, x):
            busy(self, x)
            return 0.5 * x

    class Endpoint(keras.layers.Layer):
        def call(self, both):
            busy(self, both[0] - both[1] + tf.random.normal((), seed=1))
            return both[0]

    def dense(x):
        return keras.layers.Dense(4, "tanh", kernel_initializer="identity")(x)

    inputs = keras.Input((4,))
    x = Join(name="join")(inputs, Scale()(dense(inputs)))
    model = keras.Model(inputs, Endpoint()([dense(x), dense(x)]))
    return model, reset, lambda: (calls, float(mean.result()), float(counter))


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_layer_with_side_effects_runs_as_if_unwatched(tmp_path, recwarn, package, traced):
    keras = pytest.importorskip(package)

    def run(watch):
        tf.random.set_seed(0)
        model, reset, effects = busy_model(keras)

        def step(x):
            reset()  # how often the whole step is traced is not the question here
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x) ** 2) + tf.add_n(model.losses)
            return [loss, *tape.gradient(loss, model.trainable_weights)]

        results = watch(model)(tf.function(step) if traced else step)(tf.constant(X))
        return [x.numpy().tolist() for x in results], effects()

    plain = run(lambda model: lambda step: step)
    assert run(lambda model: tfs.Monitor(tmp_path, model, diagnose=False).watch) == plain
    assert [w.message for w in recwarn if "tfsummaries" in str(w.message)] == []
    assert {"gradient", "activation", "activation_gradient"} <= {r["kind"] for r in rows(tmp_path)}
    found = rows(tmp_path, "paths", kind="activation")
    assert [(r["merge"], r["coefficient"]) for r in found] == [("join", c) for c in (1, 0.125, 1)]

"""Steps that leave the beaten path must still train as before, with right numbers or a warning."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import assert_histogram, assert_row, by_name, statistics, steps, summaries

import tfsummaries as tfs

SCALARS = {"scalar": 1}
X = toy.X


def gradients_of(model, optimizer):
    with tf.GradientTape() as tape:
        loss = optimizer.scale_loss(tf.reduce_sum(model(X)))
    return tape.gradient(loss, model.weights)


def test_a_size_that_depends_on_the_data_under_xla(tmp_path):
    @tfs.Monitor(tmp_path, schedule=SCALARS).watch
    @tf.function(jit_compile=True)
    def step(x):
        tfs.activation("kept", tf.boolean_mask(x, x[:, 0] > 0))

    step(X)
    assert_row(by_name(tmp_path)["kept"], statistics(toy.X[toy.X[:, 0] > 0], "activation"))


def test_loss_scaling_where_apply_is_elsewhere_or_never(tmp_path):
    model, optimizer = toy.model(), keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.0))
    model.optimizer = None
    optimizer.build(model.weights)
    traced = tf.function(lambda: gradients_of(model, optimizer))

    @tfs.Monitor(tmp_path, model, optimizer, schedule=SCALARS).watch
    def step(apply):
        gradients = traced()
        if apply:
            optimizer.apply(gradients, model.weights)

    for number, apply in enumerate([True, False]):
        step(apply)
        assert by_name(tmp_path, kind="activation_gradient", step=number)["out"]["max"] == 1
        found = by_name(tmp_path, kind="gradient", step=number)
        assert (len(found), found["out/bias"]["max"]) == (4, len(toy.X))
    assert summaries(tmp_path / "train")["skipped_step"] == {0: 0, 1: 0}


def test_an_optimizer_that_was_not_named_is_found(tmp_path):
    model, own = toy.model(), keras.optimizers.Adam(0.25)
    monitor = tfs.Monitor(tmp_path, model, schedule=SCALARS)
    for _ in range(2):
        monitor.watch(lambda: own.apply(gradients_of(model, own), model.weights))()
    assert len(by_name(tmp_path, kind="gradient", step=0)) == 4
    assert summaries(tmp_path / "train")["learning_rate"] == {1: 0.25}


def test_a_variable_initialised_from_the_data(tmp_path):
    made = []

    @tfs.Monitor(tmp_path, schedule=SCALARS).watch
    @tf.function
    def step(x):
        if not made:
            made.append(tf.Variable(tf.reduce_max(x)))
        tfs.scalar("rest", made[0] - tf.reduce_max(x))

    with pytest.warns(RuntimeWarning, match="its value from the data"):
        step(X)
    step(X * 0)
    assert summaries(tmp_path / "train")["rest"] == {1: toy.X.max()}


def test_noise_that_begins_on_a_resting_step_is_not_replayed(tmp_path):
    def draws(watch):
        step = watch(
            tf.function(lambda on: tf.random.normal([], seed=1) if on else tfs.scalar("a", 0))
        )
        return [step(number > 0) for number in range(7)][1:]

    with pytest.warns(RuntimeWarning, match="repeat its seeded noise"):
        assert draws(tfs.Monitor(tmp_path, schedule=4).watch) == draws(lambda f: f)


def test_a_vectorized_map_is_named_and_not_mismeasured(tmp_path):
    model = toy.model()
    step = tf.function(lambda x: (model(x), tf.vectorized_map(model.layers[0], x[:, None])))
    with pytest.warns(RuntimeWarning, match="cannot capture 'fc1'"):
        tfs.Monitor(tmp_path, model, schedule=SCALARS).watch(step)(X)
    assert list(by_name(tmp_path, kind="activation")) == ["fc1", "out"]


def test_a_second_callback_says_that_it_stands_aside(tmp_path):
    callbacks = [tfs.MonitorCallback(tmp_path / name, schedule=SCALARS) for name in "ab"]
    with pytest.warns(RuntimeWarning, match="two MonitorCallbacks"):
        toy.fit(toy.model(), *callbacks)
    assert steps(tmp_path / "a", kind="gradient") == [0, 1, 2]
    assert list(summaries(tmp_path / "b/train")) == ["epoch/loss", "epoch"]


def test_a_test_pass_during_fit(tmp_path):
    model, callback = toy.model(), tfs.MonitorCallback(tmp_path, schedule=SCALARS, diagnose=False)
    test = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_, **__: model.evaluate(
            toy.X[:2], toy.Y[:2], callbacks=[callback], verbose=0
        )
    )
    toy.fit(model, callback, test, epochs=2, validation_data=(toy.X, toy.Y))
    for run, examples in (("validation", 21), ("test", 2)):
        assert [by_name(tmp_path, run=run, step=n)["out"]["count"] for n in (3, 6)] == [
            3 * examples
        ] * 2


def test_batches_of_ragged_or_unknown_size(tmp_path):
    monitor = tfs.Monitor(tmp_path)
    step = monitor.watch(lambda x: tfs.scalar("mean", tf.reduce_mean(x)))
    with monitor.evaluation():
        step(tf.ragged.constant([[0.0]] * 9))
        step(tf.ragged.constant([[1.0]]))
    assert summaries(tmp_path / "validation")["mean"][0] == pytest.approx(0.1)
    with pytest.warns(RuntimeWarning, match="size .* is unknown"), monitor.evaluation("test"):
        step(1.0)


def test_a_restored_count_that_lags_names_initial_step(tmp_path):
    model = toy.model()
    model.optimizer.iterations.assign(3)
    with pytest.warns(RuntimeWarning, match="one step for each batch.*initial_step="):
        tfs.Monitor(tmp_path, model, schedule=SCALARS).watch(model)(X)


def test_the_flight_recorder_after_a_rollback(tmp_path):
    model = toy.model()
    callback = tfs.MonitorCallback(
        tmp_path / "logs", schedule=100, flight_recorder=True, diagnose=False
    )
    toy.fit(model, callback)
    model.save_weights(tmp_path / "early.weights.h5")
    toy.fit(model, callback, epochs=2)
    model.load_weights(tmp_path / "early.weights.h5")
    model.weights[1].assign(np.full(6, np.nan))
    toy.fit(model, callback, keras.callbacks.TerminateOnNaN())
    assert steps(tmp_path / "logs") == [0, 3]


def test_seeded_noise_under_xla(tmp_path):
    """XLA ignores the seed, so no second run is a reference; but the twin must compile."""
    schedule = {"scalar": 2, "histogram": 4}

    @tfs.Monitor(tmp_path, schedule=schedule).watch
    @tf.function(jit_compile=True)
    def step(x):
        return tfs.activation("noisy", x + tf.random.normal(x.shape, seed=1))

    results = [step(X).numpy() for _ in range(5)]
    assert steps(tmp_path) == [0, 2, 4]
    assert_row(by_name(tmp_path, step=2)["noisy"], statistics(results[2], "activation"))
    assert_histogram(summaries(tmp_path / "train")["activation/noisy"][4], results[4])

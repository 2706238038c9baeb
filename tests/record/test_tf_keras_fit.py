"""The callback's own work under tf-keras: groups of steps, segments, the mean loss, settings."""

import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import by_name, rows, steps, summaries

import tfsummaries as tfs
from tfsummaries._read import find_runs

tf_keras = pytest.importorskip("tf_keras")
DATA = tf.data.Dataset.from_tensor_slices((toy.X, toy.Y)).batch(3)


def made(**options):
    tf_keras.utils.set_random_seed(0)
    dense = tf_keras.layers.Dense
    model = tf_keras.Sequential(
        [dense(6, "relu", name="fc1", input_shape=(4,)), dense(3, name="out")]
    )
    loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf_keras.optimizers.SGD(0.1), loss, **options)
    return model


def test_groups_of_steps(tmp_path):
    plain, watched = made(steps_per_execution=3), made(steps_per_execution=3)
    callback = tfs.MonitorCallback(tmp_path, schedule={"activation": 6}, diagnose=False)
    plain.fit(DATA, epochs=2, verbose=0)
    history = watched.fit(DATA, epochs=2, verbose=0, validation_data=DATA, callbacks=[callback])
    np.testing.assert_allclose(watched.get_weights()[0], plain.get_weights()[0], atol=1e-6)
    assert steps(tmp_path, run="train") == [0, 6, 12]
    assert by_name(tmp_path, run="validation", step=14)["out"]["count"] == 21 * 3
    watched.evaluate(DATA, verbose=0, callbacks=[callback])
    assert by_name(tmp_path, run="test", step=14)["out"]["count"] == 21 * 3
    assert isinstance(watched.test_function, tf.types.experimental.PolymorphicFunction)
    means = dict(zip((6, 13), history.history["loss"], strict=True))
    assert summaries(tmp_path / "train")["loss_mean"] == pytest.approx(means)


def test_seeded_dropout_draws_the_same_noise(tmp_path):
    def trained(*callbacks):
        tf_keras.utils.set_random_seed(0)
        layers = [tf_keras.layers.Dropout(0.5, input_shape=(4,)), tf_keras.layers.Dense(1)]
        (model := tf_keras.Sequential(layers)).compile("sgd", "mse")
        for _ in range(2):
            model.fit(DATA, verbose=0, callbacks=list(callbacks))
        return model.get_weights()[0]

    watched = trained(tfs.MonitorCallback(tmp_path, schedule=5, diagnose=False))
    np.testing.assert_allclose(watched, trained(), atol=1e-6)
    assert steps(tmp_path, kind="activation") == [0, 5, 10]


def test_fine_tuning(tmp_path):
    model, callback = made(run_eagerly=True), tfs.MonitorCallback(tmp_path, include="out/bias")
    for trainable in (False, True):
        model.layers[0].trainable = trainable
        model.compile(tf_keras.optimizers.Adam(0.01), model.loss, run_eagerly=True)
        model.fit(DATA, verbose=0, callbacks=[callback])
    assert [(r["step"], r["value"]) for r in rows(tmp_path, "scalars", tag="segment")] == [(7, 1)]
    assert steps(tmp_path) == [0, 1, 2, 4, 6, 7, 8, 9, 11, 13]
    wanted = {"optimizer": "Adam", "learning_rate": 0.01, "trainable_parameters": 21}
    wanted |= {"keras": tf_keras.__version__, "precision": "float32"}
    found = find_runs(str(tmp_path))["train"].hparams()
    assert {name: found[name] for name in wanted} == wanted


def test_replicas(tmp_path, mirrored):
    with mirrored.scope():
        model = made(steps_per_execution=2)
    callback = tfs.MonitorCallback(tmp_path, schedule={"activation": 4}, diagnose=False)
    history = model.fit(DATA, verbose=0, callbacks=[callback]).history
    assert steps(tmp_path) == [0, 4]
    assert by_name(tmp_path, step=4)["out"]["count"] == 3 * 3
    assert summaries(tmp_path / "train")["loss_mean"] == {6: pytest.approx(history["loss"][0])}

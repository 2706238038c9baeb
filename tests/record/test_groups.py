"""With `steps_per_execution`, only the batches that are due leave the graph's loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import by_name, steps, summaries

import tfsummaries as tfs
from tfsummaries._record.recorder import Recorder

DATA = tf.data.Dataset.from_tensor_slices((toy.X, toy.Y)).batch(2)  # eleven batches


def trained(data, *callbacks, **options):
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Dense(6, name="fc1"), keras.layers.Dropout(0.3)
    model = toy.model(*hidden, run_eagerly=False, steps_per_execution=8, **options)
    history = model.fit(
        data, epochs=2, verbose=0, shuffle=False, validation_data=DATA, callbacks=list(callbacks)
    )
    return np.concatenate([np.ravel(v) for v in model.variables]), history.history


@pytest.mark.parametrize(("known", "xla"), [(True, False), (False, False), (True, True)])
def test_the_batches_between_due_ones_run_together(tmp_path, monkeypatch, known, xla):
    alone = []

    def noting(real):
        return lambda self, *args: alone.append((real.__name__, self.step)) or real(self, *args)

    for name in ("train", "evaluate"):
        monkeypatch.setattr(Recorder, name, noting(getattr(Recorder, name)))
    data = DATA if known else DATA.filter(lambda x, y: True)
    due = [0, 4, 8, 13, 21]  # a group's first, middle and last; the data also ends in mid-loop
    options = {"schedule": tfs.at_steps(due), "evaluation_batches": 1, "diagnose": False}
    state, history = trained(data, tfs.MonitorCallback(tmp_path, **options), jit_compile=xla)
    plain_state, plain_history = trained(data, jit_compile=xla)
    np.testing.assert_allclose(state, plain_state, atol=1e-6)
    for name, values in plain_history.items():
        assert history[name] == pytest.approx(values, rel=1e-5)
    assert steps(tmp_path, run="train") == due
    assert by_name(tmp_path, run="train", kind="activation", step=21)["fc1"]["count"] == 6
    assert list(summaries(tmp_path / "train")["epoch"]) == [11, 22]
    assert [step for name, step in alone if name == "train"] == due
    assert [step for name, step in alone if name == "evaluate"] == [11, 22]


def test_nothing_is_traced_where_functions_run_eagerly(tmp_path):
    seen = []
    spy = keras.layers.Lambda(lambda x: seen.append(x.numpy()) or x, output_shape=(4,))
    model = toy.model(spy, run_eagerly=False, steps_per_execution=3)
    tf.config.run_functions_eagerly(True)
    try:
        toy.fit(model, tfs.MonitorCallback(tmp_path, schedule=3, diagnose=False))
    finally:
        tf.config.run_functions_eagerly(False)
    np.testing.assert_array_equal(np.concatenate(seen), toy.X)


@pytest.mark.parametrize("validation", [None, DATA])
def test_a_short_group_that_keras_does_not_report_is_counted(tmp_path, validation):
    """Under a strategy, the loop that was traced for endless data raises where data ends."""
    reduction = tf.distribute.ReductionToOneDevice()
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], reduction).scope():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=3)
    data = DATA.take(10)
    callback = tfs.MonitorCallback(tmp_path, schedule=100, evaluation_batches=1, diagnose=False)
    options = {"verbose": 0, "shuffle": False, "callbacks": [callback]}
    model.fit(data.repeat(), steps_per_epoch=6, **options)
    model.fit(data, epochs=2, validation_data=validation, **options)
    assert model.optimizer.iterations.numpy() == 26
    assert list(summaries(tmp_path / "train")["epoch"]) == [6, 16, 26]
    if validation is not None:
        assert steps(tmp_path, run="validation") == [16, 26]

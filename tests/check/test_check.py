"""`tfs.check`: what it finds, what it tries, and that it leaves no trace."""

import random
import re
import runpy
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from support.reference import steps

import tfsummaries as tfs
from tfsummaries._cli import main

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1280, 6)).astype("float32")
Y = X[:, :4].argmax(1)


def net(optimizer, *middle, package=keras):
    keras.utils.set_random_seed(0)
    package.utils.set_random_seed(0)
    layers = package.layers
    hidden = [layers.Dense(32, "relu"), *middle, layers.Dense(32, "relu")]
    model = package.Sequential([package.Input((6,)), *hidden, layers.Dense(4, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def answers(found):
    lines = (line.strip() for line in str(found).splitlines())
    words = ("passed", "failed", "doubtful", "inconclusive", "not applicable", "no time")
    return {line[15:].strip(): line[:15].strip() for line in lines if line.startswith(words)}


def test_a_sound_model_passes():
    found = tfs.check(net("adam"), X[:1000], Y[:1000], validation_data=(X[1000:], Y[1000:]))
    assert [finding for finding in found if finding.severity != "note"] == []
    assert set(answers(found).values()) == {"passed", "not applicable"}
    assert answers(found)["The model can fit one batch"] == "passed"
    assert "<img" in found._repr_html_() and "(yours)" in str(found)


@pytest.mark.parametrize(("rate", "rule"), [(3.0, "update_too_large"), (1e-6, "update_too_small")])
def test_a_tried_rate_helps_in_a_full_run(tmp_path, rate, rule):
    first = tfs.check(net(keras.optimizers.Adam(rate)), X, Y, logdir=tmp_path)[0]
    assert (first.rule, first.tried) == (rule, True) and first.message.endswith(first.fix)
    assert first.evidence["loss_with"] < first.evidence["loss_without"]
    assert tfs.diagnose(tmp_path)[0] == first
    model = net(keras.optimizers.Adam(first.evidence["learning_rate"]))
    assert model.fit(X, Y, epochs=10, verbose=0).history["accuracy"][-1] > 0.9


def test_scaled_inputs_are_tried():
    first = tfs.check(net("sgd"), 1000 * X + 5000, Y)[0]
    assert (first.rule, first.tried, "learning_rate" in first.evidence) == (
        "input_scale",
        True,
        False,
    )


def test_labels_that_do_not_belong_to_the_inputs_get_no_other_rate():
    x, y = RNG.normal(size=(12800, 6)), RNG.integers(0, 4, 12800)
    found = tfs.check(net(keras.optimizers.SGD(0.001)), x, y)
    assert not any(finding.fix for finding in found)
    assert answers(found)["It does better with its inputs than without"] == "failed"
    assert answers(found)["The learning rate is among those that work"] == "inconclusive"


def test_it_passes_only_what_it_was_given_and_says_that_one_batch_does_not_fit():
    model = keras.Sequential([keras.Input((6,)), L.Rescaling(0.0), L.Dense(4, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    found = answers(tfs.check(model, X[:320], Y[:320]))
    assert found["The model can fit one batch"] == "failed"
    assert found["The accuracy agrees with the predictions"] == "not applicable"
    assert found["Batches differ"] == "passed"


@pytest.mark.parametrize("version", ["keras", "tf_keras"])
@pytest.mark.parametrize("fails", [False, True])
def test_training_afterwards_is_as_without_it(tmp_path, monkeypatch, version, fails):
    package = keras if version == "keras" else pytest.importorskip("tf_keras")

    def trained(logs, between):
        middle = package.layers.BatchNormalization(), package.layers.Dropout(0.2, seed=1)
        rate = package.optimizers.schedules.CosineDecay(0.01, 100)
        model = net(package.optimizers.Adam(rate), *middle, package=package)
        model.fit(X[:64], Y[:64], verbose=0)
        between(model)
        state = [metric.result() for metric in model.metrics[:1]], model.history.history
        model.fit(X[:64], Y[:64], verbose=0, callbacks=[tfs.MonitorCallback(logs)])
        drawn = random.random(), np.random.rand(), float(keras.random.normal(()))
        return [w.tolist() for w in model.get_weights()], state, drawn, steps(logs)

    def check(model):
        if fails:
            monkeypatch.setattr("tfsummaries._check.trials._mixed_up", None)
        try:
            tfs.check(model, X[:128], Y[:128], seconds=5)
        except TypeError:
            assert fails

    assert trained(tmp_path / "a", check) == trained(tmp_path / "b", lambda model: None)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 20

    def __getitem__(self, number):
        return X[32 * number :][:32], np.ones(32)


@pytest.mark.parametrize(
    "data",
    [
        lambda: {"x": tf.data.Dataset.from_tensor_slices((X, np.ones(1280))).batch(50).repeat()},
        lambda: {"x": (Batches()[n % 20] for n in range(999))},
        lambda: {"x": Batches(), "validation_data": Batches()},
        lambda: {"x": X, "y": np.ones(1280), "sample_weight": np.ones(1280), "batch_size": 100},
    ],
    ids=["dataset", "generator", "py_dataset", "weights"],
)
def test_data_in_every_form(data):
    assert tfs.check(net("adam"), **data(), seconds=4)[0].rule == "bad_labels"


def test_it_says_what_it_had_no_time_for():
    def slow(x):
        return (
            tf.ensure_shape(
                tf.numpy_function(lambda: time.sleep(0.05) or np.float32(0), [], tf.float32), ()
            )
            + x
        )

    found = tfs.check(net("adam", L.Lambda(slow, output_shape=(32,))), X, Y, seconds=1)
    assert answers(found)["The model can fit one batch"] == "no time"


def test_bad_input():
    with pytest.raises(ValueError, match="compiled model"):
        tfs.check(keras.Sequential([L.Dense(1)]), X, Y)
    with pytest.raises(ValueError, match="seconds must be"):
        tfs.check(net("sgd"), X, Y, seconds=0)
    with pytest.raises(ValueError, match=r"^the model cannot train .* label value of 4 "):
        tfs.check(net("sgd"), X[:64], Y[:64] + 1)


def test_the_command_takes_examples_from_all_along_a_sorted_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tfsummaries._cli.check._BATCHES", 8)
    monkeypatch.chdir(tmp_path)
    net(keras.optimizers.Adam(3.0)).save("model.keras")
    np.savez("data.npz", images=X[Y.argsort()], labels=np.sort(Y))
    assert main(["check", "model.keras", "--data", "data.npz", "--logdir", "logs"]) == 1
    assert "Set the learning rate to" in capsys.readouterr().out
    assert "passed</td>" in tfs.report("logs", "report.html").read_text("utf-8")
    assert main(["check", "model.keras", "--data", "data.npz", "--images", "labels"]) == 2
    assert "the model takes the shape (None, 6)" in capsys.readouterr().err


def test_the_example_ends_with_a_model_that_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "will_not_learn.py"))
    first, _, last = map(int, re.findall(r"(\d+)% right", capsys.readouterr().out))
    assert first < 20 and last > 85


def test_a_model_that_its_step_builds_and_optimizers_that_it_holds_are_put_back():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.body, self.steppers = L.Dense(6), {"body": keras.optimizers.Adagrad(0.1)}

        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self.body(x) - x) ** 2)
            self.steppers["body"].apply(tape.gradient(loss, self.body.weights), self.body.weights)
            return {"loss": loss}

    def trained(is_checked):
        keras.utils.set_random_seed(0)
        (model := Own()).compile("sgd")
        if is_checked:
            assert "learning rate:" not in str(tfs.check(model, X[:128], seconds=5))
        model.fit(X[:128], verbose=0)
        return [w.tolist() for w in model.get_weights()]

    assert trained(True) == trained(False)


def test_a_long_warm_up_without_a_config_is_no_fault():
    class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.003 * tf.minimum(tf.cast(step, tf.float32) / 1000, 1)

    found = tfs.check(net(keras.optimizers.Adam(WarmUp())), X, Y, seconds=15)
    assert not any(finding.fix for finding in found) and "failed" not in answers(found).values()


def test_a_clock_that_ticks_more_slowly_than_a_step(monkeypatch):
    """As that of Windows does, ahead of Python 3.13."""
    fine, tick = time.monotonic, 1 / 64
    monkeypatch.setattr(time, "monotonic", lambda: fine() // tick * tick)
    assert answers(tfs.check(net("adam"), X, Y, seconds=8))

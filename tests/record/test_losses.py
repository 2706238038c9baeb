"""Each loss as it enters the total, its baseline, and its means."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras.losses import huber, mean_absolute_error
from support.kernels import force
from support.oldest import skip_there
from support.reference import by_name, summaries

import tfsummaries as tfs
from tfsummaries._read import find_runs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 5, 3)).astype("float32")
KNOWN = RNG.random((48, 5)) < 0.6
TAGS = np.where(KNOWN, RNG.integers(0, 4, (48, 5)), -1)


def still(*layers, loss, shape=(5, 3), **options):
    model = keras.Sequential([keras.Input(shape), *layers])
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def fit(model, logs, *data, **options):
    options = {"batch_size": len(data[0]), "shuffle": False, "verbose": 0} | options
    history = model.fit(*data, callbacks=[tfs.MonitorCallback(logs, diagnose=False)], **options)
    return summaries(logs / "train"), history.history


def cross_entropy(model):
    logits = model(X).numpy().astype("d")[KNOWN]
    picked = logits[np.arange(len(logits)), TAGS[KNOWN]]
    return np.mean(np.log(np.exp(logits).sum(-1)) - picked)


def by_hand(y, logits):
    each = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction=None)
    mask = tf.cast(y >= 0, tf.float32)
    return tf.reduce_sum(each(tf.maximum(y, 0), logits) * mask) / tf.reduce_sum(mask)


MASKS = {
    "ignore_class": keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1),
    "by_hand": by_hand,
}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("way", MASKS)
def test_masked_labels_do_not_count(tmp_path, way, eager):
    model = still(L.Dense(4), loss=MASKS[way], run_eagerly=eager)
    found, _ = fit(model, tmp_path, X, TAGS, validation_data=(X, TAGS))
    label = by_name(tmp_path, table="inputs", run="train")["label"]
    assert (label["count"], label["min"]) == (KNOWN.sum(), 0)
    assert found["task/loss"][0] == pytest.approx(cross_entropy(model), rel=1e-5)
    shares = np.bincount(TAGS[KNOWN]) / KNOWN.sum()
    assert found["task/baseline"][0] == pytest.approx(-np.sum(shares * np.log(shares)), rel=0.02)
    if not eager:
        assert by_name(tmp_path, table="inputs", run="validation")["label"]["count"] == KNOWN.sum()
    held_out = summaries(tmp_path / "validation")["task/loss"][1]
    assert held_out == pytest.approx(cross_entropy(model), rel=1e-5)
    assert "output_mismatch" not in [finding.rule for finding in tfs.diagnose(tmp_path)]


@pytest.mark.parametrize("function", [huber, mean_absolute_error, keras.losses.log_cosh])
def test_a_loss_function_under_any_name_with_a_mask_by_hand(tmp_path, function):
    model, y = still(L.Dense(1), loss=None), np.where(KNOWN, 1.0, 1000.0)[..., None].astype("f")

    def masked(x, y):
        each = function(y, model(x))
        tfs.scalar("loss", loss := tf.reduce_mean(tf.boolean_mask(each, KNOWN)))
        return loss

    def train(x, y):
        with tf.GradientTape() as tape:
            loss = masked(x, y)
            keras.losses.mean_squared_error(y, model(x))  # no part of the total
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    code = function.__code__
    with tfs.Monitor(tmp_path, model) as monitor:
        monitor.watch(tf.function(train))(X, y)
        with monitor.evaluation():
            monitor.watch(tf.function(masked))(X, y)
    assert function.__code__ is code
    for run, step in [("train", 0), ("validation", 1)]:
        found = summaries(tmp_path / run)
        assert found["task/loss"][step] == pytest.approx(found["loss"][step], rel=1e-5)
        assert by_name(tmp_path, table="inputs", run=run)["label"]["max"] == 1
    (label,) = (r for r in find_runs(tmp_path)["train"].rows("activation", "inputs") if r.loss)
    assert label.loss == function.__name__


@pytest.mark.parametrize("terms", [1, 2])
def test_a_loss_of_ones_own_is_recorded_whole(tmp_path, terms):
    def mixed(y, p):
        return 0.1 * sum(function(y, p) for function in (huber, mean_absolute_error)[:terms])

    model = still(L.Dense(3), loss=mixed)
    found, _ = fit(model, tmp_path, X, X)
    assert found["task/loss"][0] == pytest.approx(found["loss"][0], rel=1e-5)
    if terms == 2:  # with no one Keras loss inside, the constant is tried on the loss itself
        constant = float(np.mean(mixed(X, 0 * X + X.mean(0))))
        assert found["task/baseline"][0] == pytest.approx(constant, rel=1e-5)
    assert sum(tag.startswith("task/") for tag in found) == terms


def test_a_metric_is_not_taken_for_the_loss(tmp_path):
    model = still(L.Dense(3), loss=None)
    error = keras.metrics.MeanAbsoluteError()
    with tfs.Monitor(tmp_path, model) as monitor, monitor.evaluation():
        monitor.watch(tf.function(lambda x: error.update_state(x, model(x))))(X)
    assert "task/loss" not in summaries(tmp_path / "validation")


@pytest.mark.parametrize("target", ["small", "device"])
def test_an_examples_weight_covers_its_time_steps(tmp_path, monkeypatch, target):
    force(monkeypatch, target)
    weights = np.where(np.arange(48) < 12, 3.0, 0.0)
    y = np.where(np.arange(48) < 12, 1.0, 50.0)[:, None] * X[..., 0]
    found, _ = fit(still(L.Dense(1), loss="mse"), tmp_path, X, y, sample_weight=weights)
    assert found["task/baseline"][0] == pytest.approx(y[:12].var(), rel=1e-4)


def pictures(loss):
    """Labels that depend on the position alone, and the loss of the best constant for them."""
    level, noise = np.linspace(0.05, 0.95, 16).reshape(4, 4, 1), RNG.normal(size=(2000, 4, 4, 1))
    if loss in ("mse", "mae"):
        return 10 * level + noise, 1 if loss == "mse" else np.sqrt(2 / np.pi)
    y = (RNG.random(noise.shape) < level).astype("f")
    entropy = -np.mean(level * np.log(level) + (1 - level) * np.log(1 - level))
    return np.eye(2)[y[..., 0].astype(int)] if loss.startswith("cat") else y, entropy


@pytest.mark.parametrize("target", ["small", "device"])
@pytest.mark.parametrize(
    "loss",
    [
        "mse",
        "mae",
        "binary_crossentropy",
        "categorical_crossentropy",
        "sparse_categorical_crossentropy",
    ],
)
def test_each_position_has_its_own_constant(tmp_path, monkeypatch, loss, target):
    force(monkeypatch, target)
    (y, best), classes = pictures(loss), 1 + ("categorical" in loss)
    last = L.Dense(classes, "softmax" if classes > 1 else "sigmoid")
    found, _ = fit(still(last, loss=loss, shape=(4, 4, 1)), tmp_path, np.zeros((2000, 4, 4, 1)), y)
    assert found["task/baseline"][0] == pytest.approx(best, rel=0.025)


def test_chance_differences_between_positions_do_not_lower_the_baseline(tmp_path):
    y = RNG.integers(0, 8, (32, 200))
    model = still(L.Dense(8, "softmax"), loss="sparse_categorical_crossentropy", shape=(200, 1))
    found, _ = fit(model, tmp_path, np.zeros((32, 200, 1)), y)
    assert found["task/baseline"][0] == pytest.approx(np.log(8), rel=0.005)


class Reports(keras.Model):
    """Logs its batch's value through a running mean, and twice that value as it is."""

    def __init__(self, uses_the_mean=False):
        super().__init__()
        self.tracker, self.uses_the_mean = keras.metrics.Mean(name="d_loss"), uses_the_mean
        self.seen = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        return x

    def test_step(self, x):
        self.tracker.update_state(x[0])
        if self.uses_the_mean:
            self.seen.assign_add(self.tracker.result())
        return {"d_loss": self.tracker.result(), "g_loss": 2 * x[0]}

    train_step = test_step


def report(logs, values, **options):
    model = Reports(**options)
    model.compile()
    data = tf.data.Dataset.from_tensor_slices(np.float32(values)).batch(1)
    seen = []
    spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(dict(logs)))
    ours = [tfs.MonitorCallback(logs, diagnose=False)] if logs else []
    model.fit(data, validation_data=data, verbose=0, shuffle=False, callbacks=[spy, *ours])
    return [float(logs["d_loss"]) for logs in seen], float(model.seen.numpy())


def test_every_reported_loss_has_its_means(tmp_path):
    report(tmp_path, np.arange(24))
    found, held_out = (summaries(tmp_path / run) for run in ("train", "validation"))
    assert found["d_loss_mean"] == {9: 4.5, 19: 14.5, 23: 21.5}
    assert found["g_loss_mean"] == {9: 9, 19: 29, 23: 43}
    assert found["epoch/g_loss"] == held_out["epoch/g_loss"] == held_out["g_loss"] == {24: 23}


def test_a_leftover_batch_counts_by_its_size(tmp_path):
    skip_there("fit keeps its batch out of sight")
    model = Reports()
    model.compile()
    data = tf.data.Dataset.from_tensor_slices(np.float32([1, 1, 1, 1, 6])).batch(4)
    model.fit(data, validation_data=data, verbose=0, callbacks=[tfs.MonitorCallback(tmp_path)])
    for run in ("train", "validation"):
        assert summaries(tmp_path / run)["epoch/g_loss"] == {2: 4}


@pytest.mark.parametrize("wild", [1e12, np.inf])
@pytest.mark.parametrize("at", [0, 9])
def test_the_means_go_on_after_a_wild_batch_and_keras_logs_stay(tmp_path, wild, at):
    values = np.where(np.arange(30) == at, wild, np.arange(30.0))
    assert report(tmp_path, values) == report(None, values)
    found = summaries(tmp_path / "train")["d_loss_mean"]
    assert found == {9: pytest.approx(wild / 10), 19: 14.5, 29: 24.5}


def test_the_means_of_a_tf_keras_step_go_on_after_a_wild_batch(tmp_path):
    package = pytest.importorskip("tf_keras")

    class Own(package.Model):
        def train_step(self, x):
            return {"d_loss": self.tracker(x[0])}

    (model := Own()).tracker = package.metrics.Mean("d_loss")
    model.compile()
    data = tf.data.Dataset.from_tensor_slices(np.float32([1e12, *range(1, 20)])).batch(1)
    model.fit(data, verbose=0, callbacks=[tfs.MonitorCallback(tmp_path, diagnose=False)])
    assert summaries(tmp_path / "train")["d_loss_mean"][19] == 14.5


def test_the_means_are_right_where_a_callback_resets_them_before_each_batch(tmp_path):
    (model := Reports()).compile()
    reset = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: model.reset_metrics()
    )
    data = tf.data.Dataset.range(20, output_type="float32").batch(1)
    model.fit(data, verbose=0, callbacks=[tfs.MonitorCallback(tmp_path, diagnose=False), reset])
    assert summaries(tmp_path / "train")["d_loss_mean"] == {9: 4.5, 19: 14.5}


def test_a_mean_that_the_step_uses_is_left_alone(tmp_path):
    values = [1e12, *range(29)]
    assert report(tmp_path, values, uses_the_mean=True) == report(None, values, uses_the_mean=True)
    assert list(summaries(tmp_path / "train")["d_loss_mean"]) == [9]


class TrainsOnItsMean(keras.Sequential):
    def build(self, shape=None):
        super().build(shape)
        self.tracker = keras.metrics.Mean(name="own_loss")

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        self.tracker.update_state(loss := tf.reduce_mean((y - y_pred) ** 2))
        return loss / (self.tracker.total / self.tracker.count)


class DerivesAMetric(keras.Sequential):
    def compute_metrics(self, *given, **named):
        logs = super().compute_metrics(*given, **named)
        return {**logs, "rmse": tf.sqrt(logs["loss"])}


class LogsItTwice(keras.Sequential):
    def compute_metrics(self, *given, **named):
        logs = super().compute_metrics(*given, **named)
        return {**logs, "mse": logs["loss"]}


@pytest.mark.parametrize(
    ("sort", "options"),
    [
        (LogsItTwice, {}),
        (TrainsOnItsMean, {}),
        (DerivesAMetric, {}),
        (DerivesAMetric, {"run_eagerly": True}),
        (keras.Sequential, {"steps_per_execution": 4}),
        (keras.Sequential, {"jit_compile": True}),
    ],
)
def test_a_wild_batch_leaves_the_weights_and_logs_as_they_are_unwatched(tmp_path, sort, options):
    x = np.random.default_rng(0).normal(size=(7 * 40, 2)).astype("f")
    y = x[:, :1] + 3000 * (np.arange(len(x)) == 7 * 4)[:, None]

    def trained(*callbacks):
        keras.utils.set_random_seed(0)
        model, seen = sort([keras.Input((2,)), L.Dense(1)]), []
        model.compile("sgd", "mse", **options)
        spy = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: seen.append(dict(logs))
        )
        model.fit(x, y, 7, verbose=0, shuffle=False, callbacks=[spy, *callbacks])
        return [w.tolist() for w in model.get_weights()], seen

    assert trained(tfs.MonitorCallback(tmp_path, diagnose=False)) == trained()


def test_the_loss_is_the_batchs_own_where_the_step_cannot_be_captured(tmp_path):
    class Scaled(L.Layer):
        factor = 1.0

        def call(self, x):
            return x * self.factor

    model = still(scaled := Scaled(), L.Dense(3), loss="mse")
    own = ((model(X).numpy() - X).astype("d") ** 2).reshape(3, -1).mean(1)
    model.fit(X, X, 16, verbose=0)
    scaled.factor = 2.0
    with pytest.warns(RuntimeWarning, match="differs from your own"):
        found, _ = fit(model, tmp_path, X, X, batch_size=16)
    assert list(found["loss"].values()) == pytest.approx(list(own), rel=1e-5)


def test_figures_draw_the_baseline_in_the_units_of_a_summed_loss(tmp_path):
    y = X[:, 0, :1]
    last = L.Dense(
        1, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(y.mean())
    )
    model = still(L.Flatten(), last, loss=keras.losses.MeanSquaredError(reduction="sum"))
    fit(model, tmp_path, X, y, epochs=3)
    (figure,) = tfs.plot(tmp_path, "metrics", name="^loss")
    heights = np.concatenate([line.get_ydata() for line in figure.axes[0].lines])
    assert len(figure.axes[0].lines) == 3 and heights == pytest.approx(48 * y.var(), rel=1e-3)

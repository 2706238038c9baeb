"""What the defaults leave out, and the NaN that they date all the same."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import assert_row, by_name, statistics, steps, summaries

import tfsummaries as tfs

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(240, 4)).astype("f"), RNG.normal(size=(240, 1)).astype("f")


def regression(*hidden, **options):
    hidden = hidden or [keras.layers.Dense(8, "relu", name="fc")]
    model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(1, name="out")])
    model.compile("sgd", "mse", **options)
    return model


def fit(model, logdir, x=X, y=Y, fitting=None, **options):
    callback = tfs.MonitorCallback(logdir, diagnose=False, **options)
    model.fit(x, y, 4, verbose=0, shuffle=False, callbacks=[callback], **fitting or {})


def spoilt(array, step, value=np.nan):
    array = array.copy()
    array[4 * step + 1, 0] = value
    return array


def fetches_in_python():
    """Older versions of Keras take the batch inside their graph, where we cannot see it."""
    model = regression()
    model.make_train_function()
    return "get_next_as_optional" in inspect.getsource(model.train_function)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("name", ["input", "label"])
def test_a_nan_in_the_data_is_dated_and_named(tmp_path, name, xla):
    x, y = (spoilt(X, 45), Y) if name == "input" else (X, spoilt(Y, 45, np.inf))
    fit(regression(jit_compile=xla), tmp_path, x, y)
    first = tfs.diagnose(tmp_path)[0]
    assert (first.rule, first.step, first.block) == ("non_finite", 45, "")
    assert first.evidence["earliest_step"] == 45
    assert first.name == name or not fetches_in_python()


def test_a_nan_from_the_model_blames_neither_the_data_nor_a_block(tmp_path):
    root = keras.layers.Lambda(lambda x: tf.sqrt(x + 49) - 7)
    fit(regression(root, keras.layers.Dense(8)), tmp_path, spoilt(X, 21, -99))
    first = tfs.diagnose(tmp_path)[0]
    assert (first.rule, first.step, first.block, first.fix) == ("non_finite", 21, "", None)
    assert "the data" not in first.message or not fetches_in_python()


def test_a_nan_in_a_group_of_steps_is_dated_to_that_group(tmp_path):
    fit(regression(steps_per_execution=10), tmp_path, spoilt(X, 45))
    first = tfs.diagnose(tmp_path)[0]
    assert (first.evidence["earliest_step"], first.step, first.block) == (40, 49, "")


@pytest.mark.parametrize(("y", "name"), [(Y, "input"), (X, "argument 2")])
def test_a_nan_in_a_custom_loop_is_dated_and_named(tmp_path, y, name):
    """Where the labels have the input's size, nothing tells which argument is which."""
    model, x = regression(), spoilt(X, 45)
    with tfs.Monitor(tmp_path, model, diagnose=False) as monitor:

        @monitor.watch
        @tf.function
        def step(y, x):
            with tf.GradientTape() as tape:
                loss = keras.losses.MeanSquaredError()(y, model(x))
            model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)

        for start in range(0, 240, 4):
            step(y[start : start + 4], x[start : start + 4])
    first = tfs.diagnose(tmp_path)[0]
    assert (first.rule, first.step, first.block, first.name) == ("non_finite", 45, "", name)


def first_fault_of_a_loop(logdir, model, loss_of, batches, returned=lambda loss, *batch: loss):
    @tfs.Monitor(logdir, model, diagnose=False).watch
    @tf.function
    def step(*batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(*batch) ** 2)
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        return returned(loss, *batch)

    for batch in batches:
        step(*batch)
    return tfs.diagnose(logdir)[0]


def in_batches(*arrays):
    return zip(*(np.split(x, 60)[:10] for x in arrays), strict=True)


def test_a_nan_in_data_that_the_model_gets_second_blames_no_layer(tmp_path):
    model, batches = regression(), in_batches(X, spoilt(X, 4))  # a step that is recorded
    first = first_fault_of_a_loop(tmp_path, model, lambda a, b: model(a) - model(b), batches)
    assert (first.rule, first.step, first.block, first.name) == ("non_finite", 4, "", "argument 2")


def test_a_nan_is_dated_while_it_waits_among_accumulated_gradients(tmp_path):
    model, batches = regression(), in_batches(spoilt(X, 5), Y)
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=4))
    first = first_fault_of_a_loop(
        tmp_path, model, lambda x, y: model(x) - y, batches, lambda *given: None
    )
    assert (first.rule, first.step, first.block, first.name) == ("non_finite", 5, "", "input")


def test_the_loss_that_a_loop_returns_dates_a_nan_in_a_large_table(tmp_path):
    model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(20_000, 1)])
    model.compile("sgd")
    batches = in_batches(np.arange(240), spoilt(Y, 6))
    first = first_fault_of_a_loop(tmp_path, model, lambda x, y: model(x) - y, batches)
    assert (first.rule, first.step, first.evidence["earliest_step"]) == ("non_finite", 6, 6)


def test_a_returned_number_that_is_not_the_loss_may_be_nan(tmp_path):
    def mean_of_none(loss, x, y):
        return tf.reduce_mean(y[y > 99])

    model, batches = regression(), in_batches(spoilt(X, 6), Y)
    first = first_fault_of_a_loop(tmp_path, model, lambda x, y: model(x) - y, batches, mean_of_none)
    assert (first.rule, first.step, first.name) == ("non_finite", 6, "input")


@pytest.mark.parametrize("change", ["wraps", "wraps for good", "makes it anew"])
def test_steps_are_counted_where_a_later_callback_changes_the_function(tmp_path, change):
    class Meddler(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.own = own = model.train_function
            if change == "wraps" or (change == "wraps for good" and not batch):
                model.train_function = lambda iterator: own(iterator)
            elif change == "makes it anew" and batch == 4:
                model.make_train_function(force=True)

        def on_train_batch_end(self, batch, logs=None):
            model.train_function = self.own if change == "wraps" else model.train_function

    model, callbacks = regression(), [tfs.MonitorCallback(tmp_path, diagnose=False), Meddler()]
    model.fit(X[:40], spoilt(Y, 6)[:40], 4, verbose=0, shuffle=False, callbacks=callbacks)
    assert tfs.diagnose(tmp_path)[0].step == 6 and model.optimizer.iterations.numpy() == 10
    assert not hasattr(model.train_function, "is_a_swap")


def test_data_from_an_iterator_is_not_cleared(tmp_path):
    model, data = regression(), iter(tf.data.Dataset.from_tensor_slices(spoilt(X, 6)).batch(4))
    batches = [(data, tf.constant(1.0))] * 10
    first = first_fault_of_a_loop(
        tmp_path, model, lambda x, k: k * model(next(x)), batches, lambda loss, *_: {"loss": loss}
    )
    assert first.step == 6 and "or the data" in first.message


@pytest.mark.parametrize("form", [tf.sparse.from_dense, tf.RaggedTensor.from_tensor])
def test_a_nan_in_sparse_or_ragged_data_is_named(tmp_path, form):
    def loss_of(x):
        is_sparse = isinstance(x, tf.SparseTensor)
        return model(tf.sparse.to_dense(x) if is_sparse else x.to_tensor(shape=(4, 4)))

    model, batches = regression(), [(form(x),) for (x,) in in_batches(spoilt(X, 6))]
    first = first_fault_of_a_loop(tmp_path, model, loss_of, batches)
    assert (first.step, first.block, first.name) == (6, "", "argument 1")


def test_a_nan_is_dated_where_an_earlier_callback_raises_at_it(tmp_path):
    def stop(batch, logs):
        if np.isnan(logs["loss"]):
            raise FloatingPointError

    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_end=stop),
        tfs.MonitorCallback(tmp_path, diagnose=False),
    ]
    with pytest.raises(FloatingPointError):
        regression().fit(X, spoilt(Y, 6), 4, verbose=0, shuffle=False, callbacks=callbacks)
    first = tfs.diagnose(tmp_path)[0]
    assert (first.rule, first.step) == ("non_finite", 6)


@pytest.mark.parametrize(
    ("option", "measured"),
    [(None, [n * 60 // 16 for n in range(16)]), ("all", range(60)), (3, range(3))],
)
def test_the_tensors_of_a_pass_are_sampled_and_its_loss_is_not(tmp_path, option, measured):
    model, x = toy.model(run_eagerly=False), np.sort(X, 0)
    y = np.arange(240) % 3
    callback = tfs.MonitorCallback(tmp_path, evaluation_batches=option)
    model.evaluate(x, y, 4, verbose=0, callbacks=[callback])
    hidden, _, losses = toy.forward(model.get_weights(), x, y)
    sample = hidden.reshape(60, 4, -1)[list(measured)].reshape(-1, 6)
    assert_row(by_name(tmp_path, kind="activation")["fc1"], statistics(sample, "activation"))
    assert summaries(tmp_path / "test")["loss"][0] == pytest.approx(losses.mean(), rel=1e-5)


def test_a_custom_loop_spreads_its_sample_once_it_knows_the_length(tmp_path):
    monitor = tfs.Monitor(tmp_path)
    step = monitor.watch(lambda x: tfs.scalar("mean", tf.reduce_mean(tfs.activation("x", x))))
    for _ in range(2):
        with monitor.evaluation():
            for number in range(160):
                step(tf.fill([1, 1], float(number)))
        monitor.watch(lambda: tfs.scalar("loss", 0))()
    first, second = (by_name(tmp_path, run="validation", step=n)["x"] for n in (0, 1))
    assert (first["count"], first["max"], second["count"], second["mean"]) == (13, 128, 16, 75)
    assert summaries(tmp_path / "validation")["mean"] == {0: 79.5, 1: 79.5}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("schedule", [None, 16])
def test_the_default_seldom_looks_inside_a_frozen_backbone(tmp_path, schedule, eager):
    base = [keras.layers.Dense(8, "tanh", name=f"base{n}", trainable=False) for n in range(3)]
    validation = {"validation_data": (X[:8], Y[:8])}
    fit(regression(*base, run_eagerly=eager), tmp_path, fitting=validation, schedule=schedule)
    inner, last = (steps(tmp_path, name=name, kind="activation") for name in ("base1", "base2"))
    assert {0, 16, 32, 60} <= set(last) and inner == (last if schedule else [0])
    # A norm without some of its members would be another number.
    assert list(summaries(tmp_path / "train")["activation_norm"]) == [s for s in inner if s < 60]

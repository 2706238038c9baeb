"""Programs in which a second trace would differ from the first. Each trains to the same bits."""

import collections
import random
import re
import subprocess
import sys
import threading
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.random import normal
from support import toy
from support.reference import by_name, rows, steps, summaries

import tfsummaries as tfs
from tfsummaries._core import task
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import state

ALL_KINDS = {"weight", "gradient", "update", "activation", "activation_gradient"}


def net(*middle, package=keras, **options):
    package.utils.set_random_seed(1)
    layers = package.layers
    hidden = [layers.Dense(8, "tanh", name="a"), *(make() for make in middle)]
    model = package.Sequential([package.Input((4,)), *hidden, layers.Dense(1, name="b")])
    model.compile(package.optimizers.SGD(0.01, 0.5), "mse", **options)
    return model


def fit(model, *callbacks, **options):
    toy.fit(model, *callbacks, batch_size=3, **options)
    return np.concatenate([np.ravel(w) for w in model.get_weights()])


def watcher(logdir):
    return tfs.MonitorCallback(logdir, diagnose=False)


def kinds(logdir):
    return {row["kind"] for row in rows(logdir)} - {"state"}  # which not every model has


@pytest.mark.parametrize(
    ("source", "group"), [("numpy", 1), ("python", 2), ("generator", 1), ("imported", 1)]
)
def test_a_constant_that_is_drawn_while_tracing(tmp_path, source, group):
    class Shift(keras.layers.Layer):
        def build(self, shape):
            self.rng = np.random.default_rng(0)

        def call(self, x):
            shared = {"numpy": np.random.normal, "python": random.random}
            return x + (normal if source == "imported" else shared.get(source, self.rng.normal))()

    def trained(*callbacks):
        weights = fit(net(Shift, steps_per_execution=group), *callbacks)
        return *weights, np.random.normal(), random.random()

    assert trained(watcher(tmp_path)) == trained()
    assert kinds(tmp_path) == ALL_KINDS


CALLS = 0


class Annealing:
    temperature = 1.0

    def next(self):
        self.temperature *= 0.9
        return self.temperature


class Remembering(keras.layers.Layer):
    """Keeps state in a dict, in a helper and in a global."""

    def build(self, shape):
        self.ones, self.annealing = {}, Annealing()

    def call(self, x):
        global CALLS
        CALLS += 1
        ones = self.ones.setdefault(str(x.shape[0]), tf.ones([x.shape[0] or 1, 1]))
        return x * ones / self.annealing.next() + CALLS


def test_our_own_traces_leave_an_eager_models_python_state_alone(tmp_path):
    """The last batch has five examples, as the experiments on a layer of the user's own do."""
    x = np.random.default_rng(0).normal(size=(8 * 6 + 5, 4))

    def trained(*callbacks):
        global CALLS
        model, CALLS = net(lambda: keras.layers.Dense(3), Remembering, run_eagerly=True), 0
        model.layers[2].ones.clear()
        model.fit(x, x[:, 0], 8, verbose=0, shuffle=False, callbacks=list(callbacks))
        return [w.tolist() for w in model.get_weights()], CALLS, list(model.layers[2].ones)

    assert trained(watcher(tmp_path)) == trained()
    assert any(row["name"].startswith(task.ON_OTHERS) for row in rows(tmp_path, "task"))


def test_what_another_thread_does_during_our_trace_stays(tmp_path):
    """The layer stands in for a stop button, and for an input pipeline that draws meanwhile."""
    drawn, traces = [], []

    def elsewhere():
        model.stop_training = True
        model.arrived.append(1)
        drawn.append(normal())

    threads = [threading.Thread(target=elsewhere)]  # in a list, as no part of the traced code

    class Meanwhile(keras.layers.Layer):
        def call(self, x):
            if state.current():
                traces.append((threads[0].start(), threads[0].join()))
            return x + tf.random.normal([])  # as the imported function is named

    model = net(Meanwhile)
    model.arrived = []
    np.random.seed(0)
    fit(model, watcher(tmp_path), epochs=3)
    assert (len(traces), len(model.history.epoch), model.arrived) == (1, 1, [1])
    assert [*drawn, normal()] == list(np.random.RandomState(0).normal(size=2))


def test_a_list_of_a_tf_keras_model_has_no_entry_from_our_trace(tmp_path):
    package = pytest.importorskip("tf_keras")

    class Noting(package.Sequential):
        def call(self, x):
            self.seen.append(1)
            return super().call(x)

    def entries(*callbacks):
        (model := Noting([package.layers.Dense(1)])).seen = []
        model.compile("sgd", "mse")
        fit(model, *callbacks)
        model.save_weights(str(tmp_path / "weights"))
        return len(model.seen)

    assert entries(watcher(tmp_path)) == entries()


def test_data_that_a_step_once_named_is_not_kept_alive(tmp_path):
    table = np.ones((2, 2), "f")
    step = tfs.Monitor(tmp_path).watch(tf.function(lambda: tfs.activation("x", table + 1)))
    step()
    known, table = weakref.ref(table), None
    assert known() is None


def test_checks_of_numerics_cost_no_record(tmp_path):
    tf.debugging.enable_check_numerics()
    try:
        fit(net(), watcher(tmp_path))
    finally:
        tf.debugging.disable_check_numerics()
    assert kinds(tmp_path) == ALL_KINDS


def test_an_attribute_that_changed_since_the_trace_costs_the_record(tmp_path):
    def trained(*callbacks):
        fit(model := net(lambda: keras.layers.LeakyReLU(0.1)))
        model.layers[1].negative_slope = 0.9
        return fit(model, *callbacks)

    with pytest.warns(RuntimeWarning, match="differs from your own.* Compile the model") as caught:
        np.testing.assert_array_equal(trained(watcher(tmp_path)), trained())
    assert sum(w.category is RuntimeWarning for w in caught) == 1
    assert kinds(tmp_path) == {"weight", "update"}


@pytest.mark.parametrize("at", [0, 1])
def test_a_layer_that_a_callback_freezes(tmp_path, at):
    def trained(*callbacks):
        model = net()

        def freeze(epoch, logs):
            model.layers[0].trainable = epoch < at

        freezer = keras.callbacks.LambdaCallback(on_epoch_begin=freeze)
        return fit(model, *callbacks, freezer, epochs=3)

    np.testing.assert_array_equal(trained(watcher(tmp_path)), trained())
    # Once it is traced, Keras goes on training the layer.
    assert ("a/kernel" in by_name(tmp_path, kind="gradient", step=20)) == bool(at)


def test_batches_of_varying_length(tmp_path):
    x = np.random.default_rng(0).normal(size=(96, 30, 8)).astype("f")
    data = tf.data.Dataset.from_tensor_slices((x, x[:, 0, 0])).batch(16).enumerate()
    data = data.map(lambda n, batch: (batch[0][:, : 30 - n], batch[1]))

    def trained(*callbacks):
        keras.utils.set_random_seed(0)
        layers = keras.layers
        hidden = [layers.Conv1D(8, 3, activation="relu"), layers.GlobalAveragePooling1D()]
        model = keras.Sequential([keras.Input((None, 8)), *hidden, layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(data, verbose=0, shuffle=False, callbacks=list(callbacks))
        return np.concatenate([np.ravel(w) for w in model.get_weights()])

    np.testing.assert_array_equal(trained(watcher(tmp_path)), trained())
    assert steps(tmp_path, kind="activation") == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_seeded_noise_goes_on_after_the_monitor(tmp_path, name, group):
    package = pytest.importorskip(name)

    def noise():
        return package.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x), seed=3))

    def trained(*callbacks):
        fit(model := net(noise, package=package, steps_per_execution=group), *callbacks)
        return fit(model)

    np.testing.assert_array_equal(trained(watcher(tmp_path)), trained())
    assert kinds(tmp_path) == ALL_KINDS


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_a_noisy_residual_network(tmp_path, name):
    """A further reader of a tensor makes TensorFlow group such sums otherwise."""
    package = pytest.importorskip(name)
    layers = package.layers

    def blocks():
        x = start = package.Input((8,))
        for _ in range(3):
            x = x + layers.BatchNormalization()(layers.Dense(8, "relu")(x))
        return package.Model(start, layers.Lambda(lambda x: tf.nn.dropout(x, 0.1))(x))

    def trained(*callbacks):
        model = net(blocks, package=package)
        weights = fit(model, *callbacks, validation_data=(toy.X, toy.Y))
        return *weights, model.history.history

    assert trained(watcher(tmp_path)) == trained()
    assert kinds(tmp_path) == ALL_KINDS


DRAWS = {
    "noise": lambda: tf.random.normal([]),
    "branch": lambda: tf.cond(tf.random.uniform([]) < 2, DRAWS["noise"], lambda: 0.0),
    "loop": lambda: tf.reduce_sum(tf.map_fn(lambda x: x * DRAWS["noise"](), tf.ones(1))),
    "nested": lambda: tf.function(DRAWS["noise"])(),
    "xla": lambda: tf.function(DRAWS["noise"], jit_compile=True)(),
    "python": lambda: tf.reshape(tf.py_function(random.random, [], tf.float32), []),
}


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("draw", DRAWS)
def test_the_record_is_of_what_the_real_step_drew(tmp_path, draw, seed):
    def drawn(watch):
        tf.random.set_seed(seed)
        random.seed(seed)
        step = watch(tf.function(lambda: tfs.activation("x", tf.fill([1, 1], DRAWS[draw]()))))
        return [float(step()[0, 0]) for _ in range(5)]

    found = drawn(tfs.Monitor(tmp_path, schedule=2).watch)
    assert [row["mean"] for row in rows(tmp_path)] == found[::2] and len(set(found)) == 5
    assert found == drawn(lambda step: step) or not seed or draw == "xla"  # XLA ignores seeds


def test_a_table_is_looked_up_as_it_was_before_the_step(tmp_path):
    table, key = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0), np.int64(1)

    @tfs.Monitor(tmp_path, schedule=1).watch
    @tf.function
    def step():
        table.insert(key, tfs.activation("x", table.lookup(key)) + 1)

    step(), step(), step()
    assert [row["mean"] for row in rows(tmp_path)] == [0, 1, 2] and table.lookup(key) == 3


def test_a_rehearsal_calls_no_python_and_copies_no_optimizer_state(tmp_path, monkeypatch):
    model, optimizer, calls, copied = keras.layers.Dense(2), keras.optimizers.Adam(), [], []

    @tf.function
    def inner(scale=1.0, x=None):
        with tf.GradientTape() as tape:
            loss = scale * tf.reduce_sum(model(x) ** 2)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        tf.py_function(lambda: calls.append(1), [], [])

    model.build((None, 4))
    scratch = private.scratch_variable
    monkeypatch.setattr(
        private, "scratch_variable", lambda x, device: copied.append(x.shape) or scratch(x, device)
    )
    step = tf.function(lambda bias, x, unused=None: inner(x=x))
    tfs.Monitor(tmp_path, model).watch(step)(model.bias, toy.X)
    assert len(calls) == optimizer.iterations.numpy() == 1
    assert sorted(map(tuple, copied)) == [(2,), (4, 2)] and "gradient" in kinds(tmp_path)


def test_a_generator_that_a_helper_draws_from_while_tracing(tmp_path):
    class Trainer:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        @tf.function
        def step(self):
            return tfs.activation("x", tf.constant([[self.rng.normal()]]))

    def drawn(watch):
        trainer, rng = Trainer(), np.random.default_rng(1)

        def helper():
            return rng.normal()

        step = watch(tf.function(lambda: trainer.step() + helper()))
        return float(step()[0, 0]), trainer.rng.normal(), rng.normal()

    assert drawn(tfs.Monitor(tmp_path).watch) == drawn(lambda step: step)
    assert kinds(tmp_path) == {"activation"}


def test_the_second_half_of_a_game_sees_the_update_of_the_first(tmp_path):
    game = tf.Module()
    game.a, game.b = tf.Variable([1.0]), tf.Variable([1.0])
    optimizers = [keras.optimizers.SGD(0.5), keras.optimizers.SGD(0.5)]

    @tfs.Monitor(tmp_path, game, optimizers).watch
    @tf.function
    def step():
        for optimizer, own in zip(optimizers, (game.a, game.b), strict=True):
            with tf.GradientTape() as tape:
                loss = game.a * game.b
            optimizer.apply(tape.gradient(loss, [own]), [own])

    step()
    assert (game.a.numpy(), game.b.numpy()) == (0.5, 0.75)
    assert by_name(tmp_path, kind="gradient")["b"]["mean"] == 0.5


def test_a_loop_that_takes_its_own_batches_runs_untouched(tmp_path):
    total, batches = tf.Variable(0), iter(tf.data.Dataset.range(9, output_type=tf.int32))

    @tf.function
    def three_steps():
        for _ in tf.range(3):
            total.assign_add(next(batches))
        tfs.scalar("total", total)

    with pytest.warns(RuntimeWarning, match="in a loop that trains"):
        tfs.Monitor(tmp_path).watch(three_steps)()
    assert (total.numpy(), next(batches).numpy()) == (3, 3)


def test_tf_keras_trains_beside_its_own_tensorboard_callback(tmp_path):
    tf_keras = pytest.importorskip("tf_keras")
    stock = tf_keras.callbacks.TensorBoard(str(tmp_path / "stock"))
    watched = fit(net(package=tf_keras), stock, watcher(tmp_path / "ours"))
    np.testing.assert_array_equal(watched, fit(net(package=tf_keras)))
    assert kinds(tmp_path / "ours") == ALL_KINDS


def test_every_replica_takes_part_in_each_nccl_sum(tmp_path):
    """NCCL waits for all replicas, and TensorFlow drops an op that no result depends on."""
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.NcclAllReduce())
    with strategy.scope():
        layer, optimizer = keras.layers.Dense(1), keras.optimizers.SGD(clipnorm=1.0)
        layer.build((None, 4))
        optimizer.build(layer.weights)
    graphs = []

    def on_replica():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(toy.X))
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)

    def step():
        graphs.append(tf.compat.v1.get_default_graph())
        strategy.run(on_replica)

    with pytest.raises(tf.errors.OpError, match="Nccl"):  # a CPU has no kernel for it
        tfs.Monitor(tmp_path, layer, optimizer).watch(tf.function(step, autograph=False))()
    live, waiting = set(), [x.op for x in graphs[-1].outputs] + list(graphs[-1].control_outputs)
    while waiting:
        if (op := waiting.pop()) not in live:
            live.add(op)
            waiting += [x.op for x in op.inputs] + list(op.control_inputs)
    sums = [op.get_attr("shared_name") for op in live if op.type == "NcclAllReduce"]
    assert list(collections.Counter(sums).values()) == [2, 2]  # ours, and the optimizer's


WITH_MOVED_NAMES = """
import pkgutil, sys, keras, numpy as np
resolve = pkgutil.resolve_name
pkgutil.resolve_name = lambda name: resolve("moved" if sys.argv[2] in name else name)
import tfsummaries as tfs
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((6, 2)), np.ones(6), 2, verbose=0, callbacks=[tfs.MonitorCallback(sys.argv[1])])
assert model.optimizer.iterations.numpy() == 3
"""


@pytest.mark.parametrize("package", ["tensorflow", "keras"])
def test_private_names_that_have_moved_cost_only_what_needs_them(tmp_path, package):
    command = [sys.executable, "-c", WITH_MOVED_NAMES, str(tmp_path), f"{package}."]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(
        rf"tfsummaries: could not .*(has no {package}|{package}.* has no)", done.stderr
    )
    assert summaries(tmp_path / "train")["epoch/loss"]
    assert package != "keras" or kinds(tmp_path) == ALL_KINDS

"""Custom loops: modules, several optimizers, evaluation streams, replicas."""

import gc
import warnings

import keras
import matplotlib.figure
import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import (
    assert_histogram,
    assert_row,
    by_name,
    rows,
    statistics,
    steps,
    summaries,
    variances,
)

import tfsummaries as tfs


class Linear(tf.Module):
    def __init__(self, size):
        super().__init__()
        self.size, self.w = size, None

    def __call__(self, x):
        if self.w is None:
            self.w = tf.Variable(
                np.random.default_rng(0).normal(size=(x.shape[1], self.size)), dtype="float32"
            )
        if tf.reduce_sum(x) > 1e9:  # needs AutoGraph
            x = x / 2
        return tf.tanh(x @ self.w)


class Net(tf.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = [Linear(5)], Linear(2)

    def __call__(self, x):
        return self.head(self.hidden[0](x))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_a_lazy_module_trained_by_hand(tmp_path, wrap):
    net, twin, x = Net(), Net(), tf.constant(toy.X)

    @tfs.Monitor(tmp_path, net).watch
    @wrap
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net(x) ** 2)
        variables = net.trainable_variables
        for gradient, variable in zip(tape.gradient(loss, variables), variables, strict=True):
            variable.assign_sub(0.01 * gradient)
        return {"loss": loss}

    with tf.GradientTape() as tape:
        hidden = twin.hidden[0](x)
        loss = tf.reduce_sum(twin.head(hidden) ** 2)
    gradient, backward = tape.gradient(loss, [twin.hidden[0].w, hidden])
    assert step(x)["loss"].numpy() == pytest.approx(loss.numpy())
    change = net.hidden[0].w - twin.hidden[0].w
    for kind, name, value in [
        ("weight", "hidden/0/w", twin.hidden[0].w),
        ("gradient", "hidden/0/w", gradient),
        ("update", "hidden/0/w", change),
        ("activation", "hidden/0", hidden),
        ("activation_gradient", "hidden/0", backward),
    ]:
        found = by_name(tmp_path, kind=kind)
        assert next(iter(found)) == name
        assert len(found) == 2
        assert_row(found[name], statistics(value.numpy(), kind))


def test_a_gan_with_a_gradient_penalty(tmp_path):
    def network(name, size):
        return keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(size, "tanh", name="fc")], name=name
        )

    maker, judge, x = network("g", 4), network("d", 1), tf.constant(toy.X)
    optimizers = {"g": keras.optimizers.SGD(0.1), "d": keras.optimizers.Adam(0.01)}

    def passes():
        with tf.GradientTape(persistent=True) as tape:
            fake = maker(x)
            with tf.GradientTape() as inner:
                inner.watch(fake)
                score = judge(fake)
            penalty = tf.reduce_sum(inner.gradient(score, fake) ** 2)
            losses = tf.reduce_sum(score**2) + penalty, -3 * tf.reduce_sum(score)
        return tape, fake, score, losses

    @tfs.Monitor(tmp_path, [maker, judge], optimizers, schedule={"scalar": 1}).watch
    @tf.function
    def step():
        tape, _, _, losses = passes()
        zero = tf.UnconnectedGradients.ZERO
        found = [
            tape.gradient(loss, m.weights, unconnected_gradients=zero)
            for loss, m in zip(losses, (judge, maker), strict=True)
        ]
        for gradients, model in zip(found, (judge, maker), strict=True):
            optimizers[model.name].apply(gradients, model.weights)

    tape, fake, score, (d_loss, g_loss) = passes()
    expected = {
        ("activation_gradient", "g/fc"): tape.gradient(g_loss, fake),
        ("activation_gradient", "d/fc"): tape.gradient(d_loss, score),
        ("gradient", "g/fc/kernel"): tape.gradient(g_loss, maker.weights[0]),
        ("gradient", "d/fc/kernel"): tape.gradient(d_loss, judge.weights[0]),
    }
    step()
    for (kind, name), value in expected.items():
        assert_row(by_name(tmp_path, kind=kind)[name], statistics(value, kind))
    written = summaries(tmp_path / "train")
    assert written["learning_rate/g"][0] == pytest.approx(0.1)
    assert written["learning_rate/d"][0] == pytest.approx(0.01)


def test_functions_inside_a_watched_step_and_methods(tmp_path):
    monitor = tfs.Monitor(tmp_path, schedule=2)

    class Trainer:
        @tf.function
        def part(self, x):
            if x > 1:
                x = -x
            tfs.scalar("x", x)

        @monitor.watch
        def step(self, x):
            self.part(x)
            self.part(x + 1)

        @monitor.watch
        @tf.function
        def traced(self, x):
            self.part(x)

    trainer = Trainer()
    for number in range(5):
        (trainer.step if number < 3 else trainer.traced)(tf.constant(float(number)))
    assert summaries(tmp_path / "train") == {"x": {0: 0, 2: -2, 4: -4}, "x#2": {0: 1, 2: -3}}


def test_streams_are_pooled_and_written_once(tmp_path):
    sequences = np.random.default_rng(0).normal(size=(21, 3, 4)).astype(np.float32)
    sequences[..., 0], sequences[:16, :, 1] = 0, 0
    broken = sequences.copy()
    broken[9, 0, 2] = np.nan
    monitor = tfs.Monitor(tmp_path, evaluation_batches="all")

    @monitor.watch
    @tf.function(input_signature=[tf.TensorSpec([None, 3, 4])])
    def step(x):
        tfs.scalar("loss", tf.reduce_mean(tfs.activation("h", x)))
        tfs.scalar("only_in_test", 1, collections="test")

    def run(data, size, *args, **kwargs):
        with monitor.evaluation(*args, **kwargs):
            for start in range(0, 21, size):
                step(data[start : start + size])
                monitor.log({"peak": data[start : start + size, 0, 3].mean()})

    run(sequences, 8, "validation")
    for _ in range(2):
        monitor.watch(lambda: tfs.scalar("loss", 0))()
    run(broken, 8, "test", run="shifted/a")
    run(sequences, 1, "train")
    for stream, at in (("validation", 0), ("train_evaluation", 2)):
        expected = statistics(sequences, "activation") | variances(sequences)
        assert_row(by_name(tmp_path, run=stream, step=at)["h"], expected)
        written = summaries(tmp_path / stream)
        assert written["loss"] == {at: pytest.approx(sequences.mean(), abs=1e-7)}
        assert written["peak"] == {at: pytest.approx(sequences[:, 0, 3].mean(), abs=1e-7)}
        assert "only_in_test" not in written
    assert_histogram(summaries(tmp_path / "validation")["activation/h"][0], sequences[:8])
    traces = tfs.read(tmp_path / "validation").table("traces")
    assert list(traces["index"]) == [0, 1, 2] * 2
    over_time = [*sequences.mean((0, 2), "d"), *sequences.var((0, 2), "d")]
    np.testing.assert_allclose(traces["value"], over_time, rtol=1e-6)
    assert_row(by_name(tmp_path, run="shifted/a")["h"], statistics(broken, "activation"))
    shifted = summaries(tmp_path / "shifted/a")
    assert np.isnan([shifted["loss"][2], shifted["activation_norm"][2]]).all()
    assert shifted["only_in_test"] == {2: 1}


def test_host_side_values(tmp_path):
    figure = matplotlib.figure.Figure(figsize=(2, 1), dpi=50)
    with tfs.Monitor(tmp_path, schedule=100) as monitor:
        for number in range(3):
            monitor.watch(lambda: tfs.scalar("loss", 1))()
            monitor.log({"tokens": number}, prefix="data")
        monitor.log({"samples": figure, "rate": tf.constant(0.5)})
        with pytest.raises(TypeError, match="'words' is neither"):
            monitor.log({"words": "many"})
    written = summaries(tmp_path / "train")
    assert written["data/tokens"] == {0: 0, 1: 1, 2: 2}
    assert written["rate"] == {2: 0.5}
    assert list(written["samples"][2][:2]) == [b"100", b"50"]


def test_steps_carry_on_after_a_checkpoint(tmp_path):
    for restore in (False, True):
        model = toy.model()
        checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
        with tfs.Monitor(tmp_path / "logs", model, schedule={"weight": 1}) as monitor:
            if restore:
                checkpoint.read(str(tmp_path / "saved"))
            for _ in range(2):
                monitor.watch(model.train_step)((toy.X, toy.Y))
        checkpoint.write(str(tmp_path / "saved"))
    assert steps(tmp_path / "logs") == [0, 1, 2, 3]


def test_many_schedules_and_shapes_retrace_little(tmp_path):
    traces, names = [], "abcdefg"
    schedule = {name: lambda step, bit=bit: step >> bit & 1 for bit, name in enumerate(names)}

    @tfs.Monitor(tmp_path, schedule=schedule).watch
    @tf.function(reduce_retracing=True)
    def step(x):
        traces.append(1)
        for name in names:
            tfs.scalar(name, tf.reduce_sum(x), collections=name)

    for number in range(128):
        step(tf.ones([1 + number % 5]))
    assert len(traces) <= 4
    assert summaries(tmp_path / "train")["c"] == {n: 1 + n % 5 for n in range(128) if n & 4}


@pytest.mark.parametrize("fit", [True, False], ids=["fit", "loop"])
def test_two_replicas_equal_one_device(tmp_path, mirrored, fit):
    def train(folder, strategy):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = toy.model(run_eagerly=False)
        # In evaluation, the last batch leaves the second replica empty.
        data = tf.data.Dataset.from_tensor_slices((toy.X, toy.Y)).batch(10)
        if fit:
            callback = tfs.MonitorCallback(folder, schedule=1, diagnose=False)
            model.fit(
                data.take(2), validation_data=data, callbacks=[callback], verbose=0, shuffle=False
            )
            return

        def replica_step(x, y):
            with tf.GradientTape() as tape:
                losses = keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True)
                loss = tf.nn.compute_average_loss(losses, global_batch_size=len(toy.X))
            model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
            tfs.scalar("loss", tf.reduce_mean(losses))

        step = tfs.Monitor(folder, model).watch(
            tf.function(lambda b: strategy.run(replica_step, b))
        )
        for batch in strategy.experimental_distribute_dataset(data.unbatch().batch(21).repeat(2)):
            step(batch)

    train(tmp_path / "one", tf.distribute.get_strategy())
    train(tmp_path / "two", mirrored)
    one, two = (
        {(r["run"], r["kind"], r["name"], r["step"]): r for r in rows(tmp_path / name)}
        for name in ("one", "two")
    )
    assert sorted(one) == sorted(two)
    assert len({kind for _, kind, _, _ in one}) == 5
    for key, row in one.items():
        assert_row(two[key], {column: row[column] for column in list(row)[6:]})
    one, two = (summaries(tmp_path / name / "train") for name in ("one", "two"))
    np.testing.assert_allclose([*two["loss"].values()], [*one["loss"].values()], rtol=1e-5)
    np.testing.assert_allclose(two["activation/fc1"][0], one["activation/fc1"][0], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda folder: tfs.Monitor(folder, model="net"), "model must be"),
        (lambda folder: tfs.Monitor(folder, optimizer="adam"), "optimizer must be"),
        (lambda folder: tfs.Monitor(folder, schedule=tfs.powers_of_two("epoch")), "no epochs"),
        (lambda folder: tfs.Monitor(folder).evaluation(run="../out").__enter__(), "inside the log"),
        (lambda folder: tfs.Monitor(None), "logdir must be"),
        (lambda folder: tfs.every_seconds(0), "seconds must be"),
    ],
)
def test_bad_arguments(tmp_path, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tmp_path)


def test_a_step_that_shows_nothing_is_not_silent(tmp_path):
    monitor = tfs.Monitor(tmp_path)
    with pytest.warns(RuntimeWarning, match="outermost function"):
        assert tf.function(monitor.watch(lambda: 1))() == 1
    with pytest.warns(RuntimeWarning, match="ran no layer"):
        monitor.watch(lambda: None)()


def test_a_monitor_that_is_dropped_closes_its_files(tmp_path):
    gc.collect()  # what other tests have dropped
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        monitor = tfs.Monitor(tmp_path)
        monitor.log({"loss": 1.0})
        del monitor
        gc.collect()
    assert [str(warning.message) for warning in caught] == []
    assert [row["value"] for row in rows(tmp_path, "scalars", tag="loss")] == [1]

"""The callback: what it records and when, its step count, and how it fails."""

import copy
import inspect
import logging
import pydoc

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy
from support.reference import (
    assert_histogram,
    assert_row,
    by_name,
    statistics,
    steps,
    summaries,
    variances,
)

import tfsummaries as tfs
from tfsummaries._record.plan import schedules
from tfsummaries._record.tf import private
from tfsummaries._record.tf.kernels import packing
from tfsummaries._write import writer

GRADIENTS = {("gradient", "scalar"): 1}


def quiet(logdir, **options):
    return tfs.MonitorCallback(logdir, diagnose=False, **{"schedule": GRADIENTS} | options)


def test_loss_metrics_and_epoch_means(tmp_path):
    model, before = toy.model(metrics=["accuracy"], run_eagerly=False), []
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: before.append(model.get_weights())
    )
    toy.fit(model, spy, quiet(tmp_path), batch_size=8)
    written, losses = summaries(tmp_path / "train"), []
    for step, weights in enumerate(before):
        batch = slice(8 * step, 8 * step + 8)
        _, logits, loss = toy.forward(weights, toy.X[batch], toy.Y[batch])
        assert written["loss"][step] == pytest.approx(loss.mean(), rel=1e-5)
        assert written["accuracy"][step] == pytest.approx(np.mean(logits.argmax(1) == toy.Y[batch]))
        assert written["learning_rate"][step] == pytest.approx(0.1)
        losses += list(loss)
    assert written["epoch/loss"] == {3: pytest.approx(np.mean(losses), rel=1e-5)}
    norms = [row["l2_norm"] for row in by_name(tmp_path, step=1).values()]
    assert written["gradient_norm"][1] == pytest.approx(np.linalg.norm(norms))
    assert written["gradient_norm/fc1"][1] == pytest.approx(np.linalg.norm(norms[:2]))


@pytest.mark.parametrize("options", [{}, {"run_eagerly": False, "steps_per_execution": 2}])
def test_a_pass_is_pooled_exactly(tmp_path, options):
    model = toy.model(**options)
    callback = tfs.MonitorCallback(tmp_path, schedule={"activation": 100}, diagnose=False)
    toy.fit(model, callback, validation_data=(toy.X, toy.Y), validation_batch_size=4)
    model.evaluate(toy.X, toy.Y, batch_size=4, callbacks=[callback], verbose=0)
    hidden, _, loss = toy.forward(model.get_weights(), toy.X, toy.Y)
    for run in ("validation", "test"):
        assert steps(tmp_path, run=run) == [3]
        expected = statistics(hidden, "activation") | variances(hidden)
        assert_row(by_name(tmp_path, run=run)["fc1"], expected)
        written = summaries(tmp_path / run)
        assert written["loss"] == {3: pytest.approx(loss.mean(), rel=1e-5)}
        assert written["activation/fc1"][3][:, 2].sum() == 4 * 6  # the first batch


def test_selections_have_their_own_schedules(tmp_path):
    schedule = {
        ("gradient", "scalar"): 2,
        ("weight", "histogram"): tfs.powers_of_two(then_every="epoch"),
        "update": lambda step: step == 5,
    }
    model = toy.model()
    first = model.get_weights()[0]
    toy.fit(model, quiet(tmp_path, schedule=schedule), batch_size=3, epochs=2)
    written = summaries(tmp_path / "train")
    assert steps(tmp_path, kind="gradient") == list(range(0, 14, 2))
    assert steps(tmp_path, kind="update") == [5]
    assert steps(tmp_path, kind="weight") == steps(tmp_path, kind="activation") == []
    assert list(written["weight/fc1/kernel"]) == [0, 1, 2, 4, 7]
    assert list(written["loss"]) == [0, 1, 2, 4, 5, 6, 7, 8, 10, 12]
    assert "gradient/fc1/kernel" not in written
    assert_histogram(written["weight/fc1/kernel"][0], first)


def test_schedules():
    def due(schedule):
        return [step for step in range(1100) if schedule(step)]

    assert due(tfs.powers_of_two(then_every=500)) == [0, *(2**n for n in range(9)), 500, 1000]
    assert due(tfs.powers_of_two())[-2:] == [512, 1024]
    assert due(tfs.at_steps(7, range(3))) == [0, 1, 2, 7]
    ticks = iter(range(1100))
    assert due(schedules.EverySeconds(400, lambda: next(ticks))) == [0, 400, 800]


def test_steps_that_are_not_due_run_the_untouched_function(tmp_path):
    model, seen, traces = toy.model(run_eagerly=False), [], []
    original = model.train_step
    model.train_step = lambda data: traces.append(1) or original(data)
    patched = (keras.Operation.__call__, tf.GradientTape.gradient, keras.metrics.Mean.result)
    model.make_train_function()
    own = model.train_function

    def spy(iterator):
        seen.append(keras.Operation.__call__ is not patched[0])
        return own(iterator)

    model.train_function = spy
    toy.fit(model, quiet(tmp_path, schedule={("gradient", "scalar"): 4}), epochs=20)
    assert seen == [n % 4 == 0 for n in range(60)] and model.train_function is spy
    assert len(traces) <= 3  # the original, twice for the optimizer's variables, and ours
    assert patched == (
        keras.Operation.__call__,
        tf.GradientTape.gradient,
        keras.metrics.Mean.result,
    )
    assert "apply" not in vars(model.optimizer)


def test_include_exclude_and_blocks(tmp_path):
    options = {"include": ["fc1", "out"], "exclude": "out/bias", "blocks": {"kernels": "kernel$"}}
    toy.fit(toy.model(), quiet(tmp_path, **options))
    blocks = {name: row["block"] for name, row in by_name(tmp_path, step=0).items()}
    assert blocks == {"fc1/kernel": "kernels", "fc1/bias": "fc1", "out/kernel": "kernels"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": {"gradients": 1}}, "'gradients', which is no known collection.*gradient,"),
        ({"include": "conv"}, "include= matches no name"),
        ({"blocks": lambda name: 1 / 0}, "blocks=.*ZeroDivisionError"),
    ],
)
def test_options_that_prove_wrong_draw_one_warning(tmp_path, options, message):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        toy.fit(toy.model(), quiet(tmp_path, **options))
    assert sum(w.category is RuntimeWarning for w in caught) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"schedule": 0},
        {"schedule": 1.5},
        {"schedule": {"scalar": "often"}},
        {"schedule": {3: 1}},
        {"include": "("},
        {"exclude": 4},
        {"blocks": 0},
        {"blocks": "depth"},
        {"traces": -1},
        {"flight_recorder": "yes"},
        {"initial_step": -2},
        {"stop_on_error": 1},
    ],
)
def test_wrong_options_fail_at_construction(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        tfs.MonitorCallback(tmp_path, **options)


@pytest.mark.parametrize(
    ("name", "option"), [("MonitorCallback", "shedule"), ("Monitor", "stop_on_error")]
)
def test_an_unknown_option_fails_at_construction(tmp_path, name, option):
    with pytest.raises(TypeError, match=rf"^{name}\..*unexpected keyword argument '{option}'"):
        getattr(tfs, name)(tmp_path, **{option: True})


@pytest.mark.parametrize("name", ["Monitor", "MonitorCallback"])
def test_help_shows_the_options(name):
    text = pydoc.render_doc(getattr(tfs, name), renderer=pydoc.plaintext)
    assert "traces: int = 0" in text
    assert "**options" not in text
    assert inspect.signature(getattr(tfs, name)).parameters["traces"].kind.name == "KEYWORD_ONLY"


def test_an_unwritable_folder_fails_at_construction(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="logdir: cannot write"):
        tfs.MonitorCallback(tmp_path / "file" / "logs")


def test_steps_carry_on(tmp_path):
    model = toy.model(optimizer=keras.optimizers.SGD(gradient_accumulation_steps=2))
    toy.fit(model, quiet(tmp_path))
    toy.fit(model, quiet(tmp_path))
    model.save(tmp_path / "model.keras")
    restored = keras.saving.load_model(tmp_path / "model.keras")
    restored.run_eagerly = True
    toy.fit(restored, quiet(tmp_path))
    restored.compile("sgd", restored.loss, run_eagerly=True)
    toy.fit(restored, quiet(tmp_path))
    written = summaries(tmp_path / "train")
    assert list(written["loss"]) == list(range(12))
    assert list(written["accumulation_step"].values()) == [1, 0] * 4 + [1]


def test_steps_carry_on_after_backup_and_restore(tmp_path):
    def crash(epoch, logs=None):
        if epoch == 1:
            raise KeyError("the user's own")

    def callbacks():
        return quiet(tmp_path / "logs"), keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))

    with pytest.raises(KeyError):
        toy.fit(
            toy.model(),
            *callbacks(),
            keras.callbacks.LambdaCallback(on_epoch_begin=crash),
            epochs=2,
        )
    toy.fit(toy.model(), *callbacks(), epochs=2)
    assert list(tfs.read(tmp_path / "logs").table("stats")["step"][::4]) == [0, 1, 2, 3, 4, 5]


def test_a_count_that_cannot_be_known_names_initial_step(tmp_path):
    with pytest.warns(RuntimeWarning, match="initial_step="):
        toy.fit(toy.model(), quiet(tmp_path / "guess"), initial_epoch=2, epochs=3)
    toy.fit(toy.model(), quiet(tmp_path / "told", initial_step=6), initial_epoch=2, epochs=3)
    assert steps(tmp_path / "told") == [6, 7, 8]


def test_skipped_float16_steps_are_marked_and_counted(tmp_path):
    def make():
        optimizer = keras.optimizers.LossScaleOptimizer(
            keras.optimizers.SGD(), initial_scale=2.0**22
        )
        return toy.model(optimizer=optimizer)

    keras.config.set_dtype_policy("mixed_float16")
    model = make()
    toy.fit(model, quiet(tmp_path, schedule={"scalar": 1}), epochs=4)
    model.save_weights(tmp_path / "model.weights.h5")
    restored = make()
    restored.optimizer.build(restored.trainable_weights)
    restored.load_weights(tmp_path / "model.weights.h5")
    toy.fit(restored, quiet(tmp_path, schedule={"scalar": 1}))
    written = summaries(tmp_path / "train")
    skipped = np.array(list(written["skipped_step"].values()))
    assert list(written["skipped_step"]) == list(range(15))
    assert 0 < skipped.sum() == 15 - int(restored.optimizer.inner_optimizer.iterations) < 15
    assert [norm == 0 for norm in written["update_norm"].values()] == list(skipped)
    assert list(written["loss_scale"].values()) == list(2.0 ** (22 - skipped.cumsum() + skipped))


@pytest.mark.parametrize("known", [True, False])
def test_groups_of_steps_are_counted(tmp_path, known):
    data = tf.data.Dataset.from_tensor_slices((toy.X, toy.Y)).batch(3)
    model = toy.model(run_eagerly=False, steps_per_execution=3)
    callback = quiet(tmp_path, schedule={("gradient", "scalar"): 11})
    data = data if known else data.filter(lambda x, y: True)
    model.fit(data, epochs=2, verbose=0, shuffle=False, callbacks=[callback])
    assert steps(tmp_path) == [0, 11]
    assert list(summaries(tmp_path / "train")["epoch"]) == [7, 14]


def test_saving_during_and_after_monitoring(tmp_path):
    model = toy.model(run_eagerly=False)

    def save(*_, **__):
        model.save(tmp_path / "model.keras")
        assert len(copy.deepcopy(model).weights) == 4

    toy.fit(
        model, quiet(tmp_path / "logs"), keras.callbacks.LambdaCallback(on_train_batch_begin=save)
    )
    model.export(str(tmp_path / "saved"), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(loaded.serve(toy.X), model(toy.X), rtol=1e-6)
    assert steps(tmp_path / "logs") == [0, 1, 2]


def trained_weights(*callbacks, **options):
    keras.utils.set_random_seed(0)
    model = toy.model(**options)
    toy.fit(model, *callbacks)
    return np.concatenate([w.ravel() for w in model.get_weights()])


def fail(*args, **kwargs):
    raise OSError("No space left on device")


@pytest.mark.parametrize(
    ("owner", "name"),
    [(writer.RunWriter, "_append"), (packing, "pack"), (private, "clone")],
)
def test_a_failure_of_ours_is_one_warning(tmp_path, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, fail)
    with pytest.warns(RuntimeWarning, match="No space left") as caught:
        weights = trained_weights(quiet(tmp_path), run_eagerly=False)
    assert sum(w.category is RuntimeWarning for w in caught) == 1
    np.testing.assert_allclose(weights, trained_weights(), atol=1e-6)


@pytest.mark.parametrize("eager", [True, False])
def test_the_users_exception_passes_through(tmp_path, eager):
    class Mine(Exception):
        pass

    model = toy.model(run_eagerly=eager)
    original = model.train_step

    def train_step(data):
        if data[0].shape[0] != 8:
            raise Mine
        return original(data)

    def batches():
        yield from [(toy.X[:8], toy.Y[:8])] * 2 + [(toy.X[:5], toy.Y[:5])]

    model.train_step, call = train_step, keras.Operation.__call__
    monitor = tfs.Monitor(tmp_path, model, schedule=GRADIENTS)
    step = monitor.watch(
        model.train_step if eager else tf.function(model.train_step, autograph=False)
    )
    with pytest.raises(Mine) as caught:
        for batch in batches():
            step(batch)
    assert caught.value.__context__ is None
    assert keras.Operation.__call__ is call
    assert steps(tmp_path) == [0, 1]


def test_what_cannot_be_captured_is_named_once(tmp_path):
    class Looped(keras.layers.Layer):
        def build(self, shape):
            self.inner = keras.layers.Dense(4, name="inner")
            self.inner.build(shape)

        def call(self, x):
            return tf.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, self.inner(h)), (0, x))[1]

    model = toy.model(Looped(name="loop"), run_eagerly=False)
    with pytest.warns(RuntimeWarning, match="cannot capture 'loop/inner'") as caught:
        toy.fit(model, quiet(tmp_path, schedule={"scalar": 1}))
    assert sum(w.category is RuntimeWarning for w in caught) == 1
    assert list(by_name(tmp_path, kind="activation", step=1)) == ["loop", "out"]
    assert by_name(tmp_path, kind="gradient", step=1)["loop/inner/kernel"]["l2_norm"] > 0


def test_a_stale_train_function_is_not_traced_again(tmp_path):
    """Freezing without a new compile does not reach Keras' graph, so it must not reach ours."""
    model = toy.model(run_eagerly=False)
    toy.fit(model)
    model.layers[0].trainable = False
    before = model.layers[0].kernel.numpy()
    with pytest.warns(RuntimeWarning, match="Compile the model again"):
        toy.fit(model, quiet(tmp_path), steps_per_epoch=1)
    assert not np.array_equal(before, model.layers[0].kernel.numpy())


def test_seeded_noise_carries_on_under_a_second_callback(tmp_path):
    def trained(monitored):
        keras.utils.set_random_seed(0)
        noise = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))
        model = toy.model(noise, run_eagerly=False)
        for _ in range(2):
            toy.fit(model, *[quiet(tmp_path, schedule={("gradient", "scalar"): 2})] * monitored)
        return model.get_weights()[0]

    np.testing.assert_allclose(trained(True), trained(False), atol=1e-6)
    assert steps(tmp_path) == [0, 2, 4]


def test_logging(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "tfsummaries"):
        toy.fit(toy.model(), quiet(tmp_path / "info"))
    inventory, optimizer, end = (r.getMessage() for r in caplog.records if r.name == "tfsummaries")
    assert inventory.split()[1:5] == ["fc1/kernel", "(4,", "6)", "24"]
    assert inventory.split()[-2:] == ["total", "51"]
    assert "SGD" in optimizer
    assert "momentum" in optimizer
    assert "ms a step. Final metrics: loss" in end
    with caplog.at_level(logging.DEBUG, "tfsummaries"):
        toy.fit(toy.model(), quiet(tmp_path / "debug"))
    tables = [r.getMessage() for r in caplog.records if r.levelno == logging.DEBUG]
    assert sum("out/kernel" in table for table in tables) == 3


def test_another_keras_is_refused_in_one_sentence(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="needs a Keras model"):
        tfs.MonitorCallback(tmp_path).set_model(object())
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match="KERAS_BACKEND=tensorflow"):
        tfs.MonitorCallback(tmp_path)

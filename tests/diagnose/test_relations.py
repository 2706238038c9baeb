"""Mistakes that leave each tensor healthy, and sound programs that resemble them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

import tfsummaries as tfs
from tfsummaries._core import task
from tfsummaries._diagnose import truth
from tfsummaries._diagnose.evidence import read_evidence
from tfsummaries._diagnose.heads import heads_of
from tfsummaries._read import find_runs

SPARSE, BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


X, X_HELD = noise(640, 6), noise(320, 6)
TOKENS = np.random.default_rng(0).integers(1, 9, (640, 7))


def amount(x):
    return x[:, :1] - x[:, 1:2]


def stack(shape, *layers, loss="mse", dtype=None, **options):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *layers])
    model.compile(keras.optimizers.Adam(0.01), loss, **options)
    return model


def mlp(*last, **options):
    return stack((6,), L.Dense(16, "relu"), *(last or [L.Dense(1)]), **options)


def reader(*middle, **options):
    layers = L.Embedding(9, 16), *middle, L.Dense(9, "softmax")
    return stack((6,), *layers, loss=SPARSE, dtype="int32", **options)


def target_in_window():
    series = np.cumsum(noise(640, 5, 2), 1) / 2
    return stack((5, 2), L.Flatten(), L.Dense(1)), {"x": series, "y": 3 * series[:, -1, 1] + 1}


def overlapping_windows():
    wave = np.sin(np.arange(1000) / 7) + 0.01 * noise(1000)
    windows = np.lib.stride_tricks.sliding_window_view(wave, 7)[..., None]
    held_out = windows[640:, :6], windows[640:, 6]
    data = {"x": windows[:640, :6], "y": windows[:640, 6], "validation_data": held_out}
    return stack((6, 1), L.Flatten(), L.Dense(1)), data


def reads_ahead():
    window = L.Conv1D(16, 3, padding="same", activation="relu", name="culprit")
    return reader(window), {"x": TOKENS[:, :6], "y": TOKENS[:, 1:]}


def counting():
    return (TOKENS[:, :1] + np.arange(7)) % 8 + 1


def causal_model():
    return reader(L.Conv1D(16, 3, padding="causal")), {
        "x": counting()[:, :6],
        "y": counting()[:, 1:],
    }


def not_shifted():
    return reader(L.Conv1D(16, 3, padding="causal")), {"x": TOKENS[:, :6], "y": TOKENS[:, :6]}


def token_autoencoder():
    middle = L.Flatten(), L.Dense(96), L.Reshape((6, 16))
    return reader(*middle), {"x": TOKENS[:, :6], "y": TOKENS[:, :6]}


def masked_language_model():
    hidden = noise(640, 6) > 1
    x, y = np.where(hidden, 0, counting()[:, :6]), counting()[:, :6]
    return reader(L.Conv1D(16, 3, padding="same")), {"x": x, "y": y, "sample_weight": hidden * 1.0}


def tagger():
    tags = (TOKENS[:, 1:] > 4) * 1
    return reader(L.Conv1D(16, 3, padding="same")), {"x": TOKENS[:, :6], "y": tags}


def autoencoder():
    return mlp(L.Dense(6)), {"x": X, "y": X}


def one_label():
    return mlp(L.Dense(1, "sigmoid"), loss=BINARY), {"x": X, "y": np.ones(640)}


def rare_class_that_is_learnt():
    model = mlp(L.Dense(1, "sigmoid"), loss=BINARY, metrics=["accuracy"])
    return model, {"x": X, "y": amount(X) > 2.2, "epochs": 15}


def reversed_class_weights():
    y = 1 * (amount(X) + noise(640, 1) > 2.2)
    model = mlp(L.Dense(1, "sigmoid"), loss=BINARY)
    held_out = X_HELD, 1 * (amount(X_HELD) + noise(320, 1) > 2.2)
    return model, {"x": X, "y": y, "class_weight": {0: 1.0, 1: 0.05}, "validation_data": held_out}


def accuracy_by_output():
    y = np.eye(6)[np.argmax(X + noise(640, 6, 1)[..., 0], 1)]
    return mlp(L.Dense(6, "sigmoid"), loss=BINARY, metrics=["binary_accuracy"]), {"x": X, "y": y}


def several_labels_at_once():
    return mlp(L.Dense(6, "sigmoid"), loss=BINARY, metrics=["binary_accuracy"]), {
        "x": X,
        "y": X > 0,
    }


def stuck_generator():
    batches = ((X[:8], amount(X[:8])) for _ in range(999))
    return mlp(), {"x": batches, "steps_per_epoch": 20, "validation_data": (X_HELD, amount(X_HELD))}


def full_batches():
    return mlp(), {"x": X, "y": amount(X), "batch_size": 640, "epochs": 60}


def validation_is_training():
    return mlp(), {"x": X, "y": amount(X), "validation_data": (X[:200], amount(X[:200]))}


def few_different_inputs():
    x, held_out = np.sign(X), np.sign(X_HELD)
    return mlp(), {"x": x, "y": amount(x), "validation_data": (held_out, amount(held_out))}


def mixes_examples():
    centred = L.Lambda(lambda h: h - ops.mean(h, 0), name="culprit")
    return mlp(centred, L.Dense(4)), {"x": X, "y": X[:, :4] + X[:, 1:5]}


def two_inputs(second_is_used=False):
    a, b = keras.Input((3,)), keras.Input((3,))
    gate = L.Dense(4, kernel_initializer="zeros")(b) if second_is_used else L.Dense(4)(a)
    model = keras.Model([a, b], L.Dense(1)(L.Dense(4, "tanh")(a) + gate + 0 * ops.sum(b, 1, True)))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    return model, {"x": [X[:, :3], X[:, 3:]], "y": amount(X) / 3 + X[:, 4:5] * second_is_used}


def input_behind_a_zero_kernel():
    return two_inputs(second_is_used=True)


def no_positions():
    start = keras.Input((7,), dtype="int32")
    h = L.Embedding(9, 8)(start)
    h = L.GlobalAveragePooling1D()(h + L.MultiHeadAttention(1, 8)(h, h))
    model = keras.Model(start, L.Dense(1, "sigmoid")(h))
    model.compile(keras.optimizers.Adam(0.01), BINARY)
    return model, {"x": TOKENS, "y": TOKENS[:, 0] > TOKENS[:, -1], "epochs": 8}


def own_loss(loss):
    return mlp(loss=loss), {"x": X, "y": amount(X)[:, 0]}


def broadcasts():
    return own_loss(lambda y, p: ops.mean((y[:, 0] - p) ** 2))


def own_squared_error():
    return own_loss(lambda y, p: ops.mean((y - p) ** 2))


def own_loss_on_logits():
    model, _ = own_loss(lambda y, p: ops.mean(ops.softplus(p) - y * p))
    return model, {"x": X, "y": 1.0 * (amount(X) > 0)}


def dice(y, p):
    return (2 * ops.sum(y * p) + 1) / (ops.sum(y) + ops.sum(p) + 1)


def segments(loss, last):
    x = noise(640, 4, 4, 1)
    return stack((4, 4, 1), L.Dense(4, "tanh"), L.Dense(1, last), loss=loss), {
        "x": x,
        "y": 1.0 * (x > 0.5),
    }


def dice_as_it_is():
    return segments(dice, "sigmoid")


def dice_without_sigmoid():
    return segments(lambda y, p: 1 - dice(y, p), None)


def dice_loss():
    return segments(lambda y, p: 1 - dice(y, p), "sigmoid")


def one_unit():
    last = L.Dense(1, "sigmoid", name="culprit"), L.Dense(6, "softmax")
    return mlp(*last, loss=SPARSE), {"x": X, "y": X.argmax(1), "epochs": 8}


def never_loaded():
    base = L.Dense(2, "relu", trainable=False, name="culprit")
    return stack((6,), base, L.Dense(6, "softmax"), loss=SPARSE), {
        "x": X,
        "y": X.argmax(1),
        "epochs": 8,
    }


def padded_at_the_end():
    x = np.pad(TOKENS[:, :3], [(0, 0), (0, 60)])
    layers = L.Embedding(9, 4), L.GRU(4, name="culprit"), L.Dense(1, "sigmoid")
    return stack((63,), *layers, loss=BINARY, dtype="int32"), {
        "x": x,
        "y": x[:, 0] > 4,
        "epochs": 6,
    }


def accuracy_of_amounts():
    return mlp(metrics=["accuracy"]), {"x": X, "y": amount(X)}


def padding_is_scored(masked=False):
    real = np.arange(6) < 2
    tags = np.where(noise(640, 6) > 0.5, TOKENS[::-1, :6], TOKENS[:, :6]) % 4 + 1
    layers = L.Embedding(9, 8, mask_zero=masked), L.Dense(5, "softmax")
    model = stack((6,), *layers, loss=SPARSE, dtype="int32", weighted_metrics=["accuracy"])
    return model, {"x": TOKENS[:, :6] * real, "y": tags * real}


def padding_is_masked():
    return padding_is_scored(masked=True)


def masks_of_255():
    model, data = segments(keras.losses.Dice(), "sigmoid")
    return model, data | {"y": 255 * data["y"]}


def columns(y, second, *before):
    inputs = {name: keras.Input((1,), name=name) for name in "ab"}
    parts = [inputs["a"], keras.Sequential([*before, L.Dense(4)])(inputs["b"])]
    model = keras.Model(inputs, L.Dense(1)(L.Concatenate()(parts)))
    model.compile(keras.optimizers.Adam(0.03), "mse")
    return model, {"x": {"a": X[:, :1], "b": second}, "y": y}


def target_among_the_inputs():
    return columns(amount(X), amount(X))


def input_that_seldom_matters():
    return columns(X[:, :1] + (X[:, 1:2] > 2), X[:, 1:2], L.Discretization([2.0]))


def shift_inside_the_loss():
    def loss(y, p):
        return keras.losses.sparse_categorical_crossentropy(y[:, 1:], p[:, :-1])

    layers = L.Embedding(9, 16), L.Dense(9, "softmax")
    return stack((7,), *layers, loss=loss, dtype="int32"), {"x": counting(), "y": counting()}


MISTAKES = {
    target_among_the_inputs: "label_leak",
    accuracy_of_amounts: "misleading_metric",
    padding_is_scored: "misleading_metric",
    masks_of_255: "output_mismatch",
    target_in_window: "label_leak",
    reads_ahead: "label_leak",
    not_shifted: "label_leak",
    one_label: "bad_labels",
    reversed_class_weights: "class_imbalance",
    accuracy_by_output: "misleading_metric",
    stuck_generator: "repeated_data",
    validation_is_training: "repeated_data",
    mixes_examples: "batch_mixing",
    two_inputs: "unused_input",
    no_positions: "unused_input",
    broadcasts: "output_mismatch",
    dice_as_it_is: "output_mismatch",
    dice_without_sigmoid: "output_mismatch",
    one_unit: "bottleneck",
    never_loaded: "stale_weights",
    padded_at_the_end: "unmasked_padding",
}
SOUND = (
    input_that_seldom_matters,
    shift_inside_the_loss,
    padding_is_masked,
    overlapping_windows,
    causal_model,
    token_autoencoder,
    masked_language_model,
    tagger,
    autoencoder,
    rare_class_that_is_learnt,
    several_labels_at_once,
    full_batches,
    few_different_inputs,
    input_behind_a_zero_kernel,
    own_squared_error,
    own_loss_on_logits,
    dice_loss,
)


def train(program, *callbacks):
    keras.utils.set_random_seed(0)
    model, options = program()
    model.fit(**{"epochs": 5, "verbose": 0, "callbacks": list(callbacks)} | options)
    return model


def alarms(logs):
    return [finding for finding in tfs.diagnose(logs) if finding.severity != "note"]


@pytest.mark.filterwarnings("error:tfsummaries")
@pytest.mark.parametrize("program", MISTAKES, ids=lambda program: program.__name__)
def test_the_first_finding_names_the_mistake(tmp_path, program, capsys):
    model = train(program, tfs.MonitorCallback(tmp_path))
    assert [finding.rule for finding in alarms(tmp_path)[:1]] == [MISTAKES[program]], tfs.diagnose(
        tmp_path
    )
    if "culprit" in [layer.name for layer in model.layers]:
        assert alarms(tmp_path)[0].name.startswith("culprit")
    printed = capsys.readouterr()
    assert "could not" not in printed.err
    if MISTAKES[program] in ("label_leak", "batch_mixing"):
        assert printed.out.count("in the first steps") == 1


@pytest.mark.parametrize("program", SOUND, ids=lambda program: program.__name__)
def test_what_is_meant_draws_no_alarm(tmp_path, program, recwarn):
    train(program, tfs.MonitorCallback(tmp_path))
    assert alarms(tmp_path) == []
    assert not [w for w in recwarn if str(w.message).startswith("tfsummaries")]


@pytest.mark.parametrize("program", [reads_ahead, mixes_examples, broadcasts])
def test_the_experiments_leave_training_as_it_was(tmp_path, program):
    watched, plain = train(program, tfs.MonitorCallback(tmp_path)), train(program)
    for ours, theirs in zip(watched.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("rate", "bias", "rule"),
    [(0.001, 0, "not_learning"), (0.001, 0.1, "undertrained"), (1e-7, 0, "update_too_small")],
    ids=["new", "as if trained before", "another cause"],
)
def test_large_first_weights_are_suspected_only_of_a_new_model(tmp_path, rate, bias, rule):
    def program():
        wide, start = keras.initializers.RandomNormal(0, 2, 0), keras.initializers.Constant(bias)
        options = {"kernel_initializer": wide, "bias_initializer": start}
        model = stack((6,), L.Dense(32, "relu", **options), L.Dense(1, name="out", **options))
        model.optimizer.learning_rate = rate
        return model, {"x": X, "y": amount(X), "epochs": 11}

    train(program, tfs.MonitorCallback(tmp_path))
    first = alarms(tmp_path)[0]
    assert (first.rule, "he_normal" in first.message) == (rule, rule == "not_learning")
    assert rule != "not_learning" or (first.fix is None and "out/kernel" in first.message)


def loop(logs, loss_of, width=1, steps=200):
    keras.utils.set_random_seed(0)
    model = mlp(L.Dense(width))

    @tfs.Monitor(logs, model).watch
    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x))
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        tfs.scalar("loss", loss)

    for number in range(steps):
        x = X[32 * (number % 20) :][:32]
        step(x, amount(x)[:, 0])
    return tfs.diagnose(logs)


def test_a_loss_of_plain_arithmetic_keeps_the_tasks_rules_on(tmp_path):
    found = loop(tmp_path / "a", lambda y, p: tf.reduce_mean((y - p[:, 0]) ** 2))
    assert "the model learnt" in str(found) and not found
    found = loop(tmp_path / "b", lambda y, p: tf.reduce_mean((y - p) ** 2))
    assert (found[0].rule, found[0].severity) == ("output_mismatch", "warning")


def test_embeddings_that_fall_together(tmp_path):
    found = loop(tmp_path, lambda y, e: tf.reduce_mean((e[:, None] - e) ** 2) + 0.5, width=4)
    assert found[0].rule == "collapse"


def test_the_plain_truth_equals_numpys(tmp_path):
    def evaluated(name, model, x, y):
        model.evaluate(x, y, 100, verbose=0, callbacks=[tfs.MonitorCallback(tmp_path / name)])
        (head,) = heads_of(read_evidence(find_runs(tmp_path / name)["test"]))
        return truth.of(head, is_pass=True), model.predict(x, verbose=0).astype("d")

    y = X.argmax(1) % 3
    found, p = evaluated("a", mlp(L.Dense(3, "softmax"), loss=SPARSE), X, y)
    pairs = np.bincount(3 * y + p.argmax(1), minlength=9).reshape(3, 3)
    np.testing.assert_array_equal(found.confusion, pairs)
    assert found.accuracy == pytest.approx(np.trace(pairs) / 640)
    page = tfs.report(tmp_path / "a", tmp_path / "a.html").read_text("utf-8")
    assert f"Accuracy {np.trace(pairs) / 640:.1%}, from 640 labels" in page
    found, p = evaluated("b", mlp(), X, amount(X))
    assert found.r_squared == pytest.approx(
        1 - np.mean((p - amount(X)) ** 2) / amount(X).var(), 1e-4
    )
    model, data = segments(BINARY, "sigmoid")
    found, p = evaluated("c", model, data["x"], data["y"])
    ours, theirs = p > 0.5, data["y"] > 0
    assert found.overlap[1] == pytest.approx((ours & theirs).sum() / (ours | theirs).sum())


@pytest.mark.parametrize(
    ("trained", "held_out", "share"),
    [
        (X[:8], np.float64(np.concatenate([X[:2], X[8:14]])), 0.25),
        (TOKENS[:8], np.pad(np.int32(TOKENS[4:12]), [(0, 0), (0, 3)]), 0.5),
        (np.array([list("ab"), list("cd")] * 4), np.array([list("ab"), list("ba")] * 4), 0.5),
    ],
    ids=["in a wider type", "with more padding", "words"],
)
def test_a_training_example_is_known_again(tmp_path, trained, held_out, share):
    model = L.Lambda(tf.size, output_shape=(), autocast=False)
    with tfs.Monitor(tmp_path, model) as monitor:
        step = monitor.watch(lambda x: model(x))
        step(tf.constant(trained))
        with monitor.evaluation():
            step(tf.constant(held_out))
    table = tfs.read(tmp_path / "validation").table("task")
    assert table["mean"][table["name"] == f"{task.IN_TRAINING}/input"] == [share]


def test_a_model_that_is_right_but_unsure_is_not_said_to_have_hardly_learnt(tmp_path):
    def program():
        timid = L.Dense(6, "tanh"), L.Rescaling(0.1)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return stack((6,), *timid, loss=loss, metrics=["accuracy"]), {
            "x": X,
            "y": X.argmax(1),
            "epochs": 15,
        }

    train(program, tfs.MonitorCallback(tmp_path))
    text = " ".join(str(tfs.diagnose(tmp_path)).split())
    assert "most of its answers are right" in text and "hardly learnt" not in text

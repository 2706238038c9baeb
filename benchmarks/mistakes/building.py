"""Keras objects from the parts of a program."""

import keras
import numpy as np
import tensorflow as tf


class Sampling(keras.layers.Layer):
    """A variational autoencoder's code, from its means and log variances side by side."""

    def __init__(self, weight):
        super().__init__()
        self.weight, self.seeds = weight, keras.random.SeedGenerator(0)

    def call(self, inputs, training=False):
        mean, log_variance = tf.split(inputs, 2, axis=-1)
        divergence = tf.square(mean) + tf.exp(log_variance) - log_variance - 1
        self.add_loss(self.weight * tf.reduce_mean(divergence) / 2)
        if not training:
            return mean
        noise = keras.random.normal(tf.shape(mean), seed=self.seeds)
        return mean + tf.exp(log_variance / 2) * noise


def _triplets(y, output, hardest):
    distances = tf.reduce_sum(tf.square(output[:, None] - output[None]), -1)
    same = tf.cast(y[:, None] == y[None], "float32")
    if hardest:
        gaps = tf.reduce_max(distances * same, 1) - tf.reduce_min(distances + 1e6 * same, 1)
        return tf.reduce_mean(tf.nn.relu(gaps + 0.5))
    valid = same[:, :, None] * (1 - same)[:, None]
    gaps = distances[:, :, None] - distances[:, None]
    return tf.reduce_sum(valid * tf.nn.relu(gaps + 0.5)) / tf.reduce_sum(valid)


def _dice(y, output):
    return 1 - (2 * tf.reduce_sum(y * output) + 1) / (tf.reduce_sum(y + output) + 1)


# Losses as people write them in their own loops, without Keras' care for shapes and zeros.
BY_HAND = {
    "all_triplets": lambda y, output: _triplets(y, output, hardest=False),
    "hardest_triplets": lambda y, output: _triplets(y, output, hardest=True),
    "dice_by_hand": _dice,
    "squares_by_hand": lambda y, output: tf.reduce_mean(tf.square(y - output)),
    "log_by_hand": lambda y, output: -tf.reduce_mean(tf.reduce_sum(y * tf.math.log(output), -1)),
    "softmax_by_hand": lambda y, output: tf.reduce_mean(
        tf.nn.softmax_cross_entropy_with_logits(y, output)
    ),
}


def make_loss(part):
    if isinstance(part, dict):
        return {name: make_loss(loss) for name, loss in part.items()}
    return BY_HAND.get(part.kind) or getattr(keras.losses, part.kind)(**part.options)


def make_optimizer(part):
    options = dict(part.options)
    if decay := options.pop("decay", None):
        schedule = getattr(keras.optimizers.schedules, decay.kind)
        options["learning_rate"] = schedule(options["learning_rate"], **decay.options)
    return getattr(keras.optimizers, part.kind)(**options)


def make_layer(part, x=None):
    """`x` is the data to which a normalisation adapts."""
    options = dict(part.options)
    if "l1" in options or "l2" in options:
        penalty = keras.regularizers.L1L2(options.pop("l1", 0), options.pop("l2", 0))
        options["embeddings_regularizer" if "input_dim" in options else "kernel_regularizer"] = (
            penalty
        )
    if "activity_l1" in options:
        options["activity_regularizer"] = keras.regularizers.L1(options.pop("activity_l1"))
    if "stddev" in options and part.kind != "GaussianNoise":
        options["kernel_initializer"] = keras.initializers.RandomNormal(0, options.pop("stddev"))
    if "bias" in options:
        options["bias_initializer"] = keras.initializers.Constant(options.pop("bias"))
    if "layer" in options:
        options["layer"] = make_layer(options["layer"])
    if part.kind == "backbone":
        return keras.Sequential([make_layer(inner) for inner in options["layers"]])
    if part.kind == "sampling":
        return Sampling(**options)
    layer = getattr(keras.layers, part.kind)(**options)
    if part.kind == "Normalization":
        layer.adapt(x)
    return layer


def make_model(layers, x):
    """A Sequential model where that will do, and otherwise a Functional one."""
    if isinstance(x, dict):
        inputs = {name: _input(column, name) for name, column in x.items()}
    else:
        inputs = _input(x)
    if any(part.kind in ("branches", "heads", "residual", "attention") for part in layers):
        return keras.Model(inputs, _connect(layers, inputs, x))
    return keras.Sequential([inputs, *(make_layer(part, x) for part in layers)])


def as_arrays(data):
    """Integers stay integers, as tokens and classes do in people's programs."""

    def convert(values):
        values = np.asarray(values)
        return values.astype("int32" if values.dtype.kind == "i" else "float32")

    return keras.tree.map_structure(convert, data)


def _input(x, name=None):
    return keras.Input(x.shape[1:], name=name)


def _connect(layers, h, x):
    for part in layers:
        named = part.options.items()
        if part.kind == "branches":
            h = keras.layers.concatenate([_connect(own, h[key], x[key]) for key, own in named])
        elif part.kind == "heads":
            h = {key: _connect([*own[:-1], own[-1].but(name=key)], h, x) for key, own in named}
        elif part.kind == "residual":
            h = keras.layers.add([h, _connect(part.options["layers"], h, x)])
        elif part.kind == "attention":
            h = keras.layers.MultiHeadAttention(**part.options)(h, h)
        else:
            h = make_layer(part, x)(h)
    return h

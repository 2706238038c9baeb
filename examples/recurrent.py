"""A recurrent network that reads each digit as nine patches, one after another.

    python examples/recurrent.py logs/recurrent

Prints each sequence layer's variance across time, and draws its mean and variance at each time
step into the log folder. The patches are in TensorBoard's Images tab.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

import tfsummaries as tfs


class Patches(layers.Layer):
    """An 8 x 8 image as a sequence of nine overlapping 4 x 4 patches."""

    def call(self, images):
        corners = [(top, left) for top in (0, 2, 4) for left in (0, 2, 4)]
        patches = tf.stack([images[:, y : y + 4, x : x + 4] for y, x in corners], axis=1)
        # Enlarged and dimmed, so that the white lines between the frames stand out.
        enlarged = tf.repeat(tf.repeat(patches[:6], 8, axis=2), 8, axis=3)
        tfs.image("sequence", 0.75 * enlarged[..., None])  # a row of frames for each digit
        return tf.reshape(patches, (-1, 9, 16))


def network():
    return keras.Sequential(
        [
            keras.Input((8, 8)),
            Patches(name="patches"),
            layers.GRU(32, return_sequences=True, name="gru"),
            layers.GlobalAveragePooling1D(name="pool"),
            layers.Dense(10, "softmax", name="head"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logdir", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    digits = load_digits()
    x, y = digits.images / 16, digits.target
    model = network()
    optimizer = keras.optimizers.Adam(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    monitor = tfs.MonitorCallback(args.logdir, schedule=10, traces=4)
    model.fit(x, y, epochs=args.epochs, validation_split=0.2, callbacks=[monitor], verbose=2)

    stats = tfs.read(args.logdir / "train").table("stats")
    for name in ("patches", "gru"):
        rows = np.flatnonzero((stats["kind"] == "activation") & (stats["name"] == name))
        for row in rows[[0, -1]]:
            step, variance = stats["step"][row], stats["time_variance"][row]
            print(f"{name}: time_variance {variance:.4f} at step {step}", flush=True)

    plot = [sys.executable, "-m", "tfsummaries", "plot", args.logdir, "--figure", "traces"]
    subprocess.run([*plot, "--kind", "activation", "-o", args.logdir / "time.png"], check=True)


if __name__ == "__main__":
    main()

"""A classifier read from HDF5, trained directly or in a random subspace of its weights.

Usage: python examples/hdf5_subspace.py LOGDIR [--data FILE] [--dimensions D] [--epochs N]

It records steps 0, 1, 2, 4, ... and then the start of each epoch. Run it again with more epochs,
and it resumes from its snapshot in LOGDIR, and so do the steps. Without --data it first writes
scikit-learn's digits to LOGDIR/digits.h5.
"""

import argparse
import math
from pathlib import Path

import h5py
import keras
import numpy as np
from sklearn.datasets import load_digits

import tfsummaries as tfs


class Subspace(keras.layers.Layer):
    """A point in a few dimensions, which is all that is trained."""

    def __init__(self, dimensions, **options):
        super().__init__(**options)
        self.point = self.add_weight(shape=(dimensions,), initializer="zeros", name="point")


class ProjectedDense(keras.layers.Layer):
    """Its kernel and bias are `start + point @ directions`, for fixed random directions."""

    def __init__(self, units, activation=None, *, subspace, name):
        super().__init__(name=name)
        self.units, self.activation = units, keras.activations.get(activation)
        self.subspace = subspace

    def build(self, input_shape):
        shape = (input_shape[-1] + 1, self.units)  # the last row is the bias
        self.start = self.add_weight(shape=shape, trainable=False, name="start")
        self.directions = self.add_weight(
            shape=(*self.subspace.point.shape, *shape),
            initializer=keras.initializers.RandomNormal(stddev=math.prod(shape) ** -0.5),
            trainable=False,
            name="directions",
        )

    def call(self, x):
        weights = self.start + keras.ops.tensordot(self.subspace.point, self.directions, 1)
        return self.activation(x @ weights[:-1] + weights[-1])


def network(images, classes, dimensions):
    dense, shared = keras.layers.Dense, {}
    if dimensions:
        dense, shared = ProjectedDense, {"subspace": Subspace(dimensions, name="subspace")}
    return keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            keras.layers.Flatten(name="pixels"),
            dense(32, "relu", name="fc", **shared),
            dense(classes, "softmax", name="head", **shared),
        ]
    )


def write_digits(path):
    digits = load_digits()
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["images"], file["labels"] = np.float32(digits.images / 16), digits.target
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir", type=Path)
    parser.add_argument("--data", help="an HDF5 file with `images` and `labels`")
    parser.add_argument("--dimensions", type=int, default=0, help="0 trains the weights directly")
    parser.add_argument("--epochs", type=int, default=5, help="in all, with those of earlier runs")
    args = parser.parse_args()

    with h5py.File(args.data or write_digits(args.logdir / "digits.h5")) as file:
        images, labels = file["images"][:], file["labels"][:]
    keras.utils.set_random_seed(0)
    model = network(images, int(labels.max()) + 1, args.dimensions)
    optimizer = keras.optimizers.Adam(0.05 if args.dimensions else 0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

    snapshot = args.logdir / f"snapshot-{args.dimensions}"
    callbacks = [
        keras.callbacks.BackupAndRestore(str(snapshot), delete_checkpoint=False),
        tfs.MonitorCallback(args.logdir, schedule=tfs.powers_of_two(then_every="epoch")),
    ]
    model.fit(images, labels, 64, args.epochs, verbose=2, callbacks=callbacks, validation_split=0.2)


if __name__ == "__main__":
    main()

"""Does each branch still matter beside its shortcut? Three scaled paths a block, on digits.

    python examples/residual_paths.py logs/paths

Prints the table of paths, and draws the paths and the grids of distributions into the log folder.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import keras
from keras import layers
from sklearn.datasets import load_digits

import tfsummaries as tfs

COEFFICIENTS = (0.3, 0.15, 0.05)


def block(x, name):
    """relu(x + 0.3 f(x) + 0.15 g(x) + 0.05 h(x)). The monitor finds the paths by itself."""
    paths = [
        coefficient * layers.Dense(x.shape[-1], "tanh", name=f"{name}_path{number}")(x)
        for number, coefficient in enumerate(COEFFICIENTS, 1)
    ]
    return layers.ReLU(name=f"{name}_relu")(layers.Add(name=f"{name}_add")([x, *paths]))


def network():
    x = inputs = keras.Input((64,))
    for stage, width in enumerate((64, 32), 1):
        x = layers.Dense(width, name=f"stage{stage}_block0")(x)
        for number in (1, 2, 3):
            x = block(x, f"stage{stage}_block{number}")
    return keras.Model(inputs, layers.Dense(10, "softmax", name="head")(x))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logdir", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    x, y = load_digits(return_X_y=True)
    model = network()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    monitor = tfs.MonitorCallback(args.logdir, schedule=10)
    model.fit(x / 16, y, epochs=args.epochs, validation_split=0.2, callbacks=[monitor], verbose=2)

    def tfsummaries(command, *flags):
        sys.stdout.flush()
        subprocess.run(
            [sys.executable, "-m", "tfsummaries", command, args.logdir, *flags], check=True
        )

    tfsummaries("table", "--paths")
    tfsummaries("plot", "--figure", "paths", "-o", args.logdir / "paths.png")
    for kind in ("activation", "gradient"):
        target = args.logdir / f"{kind}s.png"
        tfsummaries("plot", "--figure", "distributions", "--kind", kind, "-o", target)


if __name__ == "__main__":
    main()

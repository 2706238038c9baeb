"""Refresh an HTML report every few epochs, while training goes on.

    python examples/live_report.py logs/live

Open report.html in the log folder, and reload it now and then.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import keras
from sklearn.datasets import load_digits

import tfsummaries as tfs


class LiveReport(keras.callbacks.Callback):
    """Draws in another process, so training does not wait. List it after the monitor."""

    def __init__(self, logdir, every):
        super().__init__()
        self.target, self.every, self.drawing = logdir / "report.html", every, None
        self.command = [sys.executable, "-m", "tfsummaries", "report", logdir, "-o", self.target]

    def on_epoch_begin(self, epoch, logs=None):
        busy = self.drawing is not None and self.drawing.poll() is None
        if epoch and epoch % self.every == 0 and not busy:
            print(f"Refreshing {self.target} after epoch {epoch}", flush=True)
            self.drawing = subprocess.Popen(self.command)

    def on_train_end(self, logs=None):
        if self.drawing is not None:
            self.drawing.wait()  # or an older report could replace the final one
        subprocess.run(self.command, check=True)
        print(f"The final report is {self.target}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logdir", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--every", type=int, default=5, help="epochs between two reports")
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    x, y = load_digits(return_X_y=True)
    hidden = [keras.layers.Dense(64, "relu", name=f"fc{n}") for n in (1, 2)]
    model = keras.Sequential([*hidden, keras.layers.Dense(10, "softmax", name="head")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    monitor = tfs.MonitorCallback(args.logdir, schedule=10, traces=4)
    callbacks = [monitor, LiveReport(args.logdir, args.every)]
    model.fit(x / 16, y, epochs=args.epochs, validation_split=0.2, callbacks=callbacks, verbose=2)


if __name__ == "__main__":
    main()

"""What `MonitorCallback(logdir)` costs as a user meets it: whole runs, first steps, peak memory.

Usage: python benchmarks/recording_runs.py [--gpu] [--onednn on|off] [--rounds N] [NAME ...]

Each figure comes from a fresh process, and the two sides take turns. Times leave out imports and
the making of the model and the data. Memory is the peak above what the process held before.
"""

import argparse
import contextlib
import functools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def classifier(shape, hidden, xla, **options):
    import keras

    model = keras.Sequential([keras.Input(shape), *hidden, keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=xla, **options)
    return model


def data(count, shape):
    import numpy as np

    rng = np.random.default_rng(0)
    return rng.random((count, *shape), np.float32), rng.integers(10, size=count)


def callbacks(logdir):
    import tfsummaries as tfs

    return [tfs.MonitorCallback(logdir)] if logdir else []


def wide_images(logdir, method, xla=False, count=32):
    from keras import layers

    hidden = [*(layers.Dense(32, "relu") for _ in range(12)), layers.GlobalAveragePooling2D()]
    run, batch = getattr(classifier((64, 64, 3), hidden, xla), method), data(count, (64, 64, 3))
    return lambda: run(*batch, batch_size=count, verbose=0, callbacks=callbacks(logdir))


def heavy_weights(logdir):
    from keras import layers

    model = classifier((2048,), [layers.Dense(2048, "relu") for _ in range(6)], False)
    return lambda: model.fit(*data(128, (2048,)), verbose=0, callbacks=callbacks(logdir))


def deep(logdir, depth, steps=1):
    from keras import layers

    model = classifier((8,), [layers.Dense(8, "relu") for _ in range(depth)], True)
    return lambda: model.fit(*data(32 * steps, (8,)), verbose=0, callbacks=callbacks(logdir))


def thousand_layers(logdir):
    from keras import layers

    sys.setrecursionlimit(10_000)  # Keras walks a model's graph by recursion
    model = classifier((8,), [layers.Dense(8, "relu") for _ in range(1000)], False)
    return lambda: model.fit(*data(32 * 30, (8,)), verbose=0, callbacks=callbacks(logdir))


def whole_fit(logdir, convolutions, xla=False, group=1):
    from keras import layers

    hidden = [layers.Flatten(), layers.Dense(128, "relu")]
    if convolutions:
        blocks = [(layers.Conv2D(n, 3, activation="relu"), layers.MaxPool2D()) for n in (32, 64)]
        hidden = [*blocks[0], *blocks[1], layers.Flatten()]
    shape = (28, 28, 1)
    model = classifier(shape, hidden, xla, steps_per_execution=group)
    options = {"batch_size": 128 if convolutions else 32, "validation_data": data(4000, shape)}
    x, y = data(16_000, shape)
    return lambda: model.fit(x, y, epochs=3, verbose=0, callbacks=callbacks(logdir), **options)


def new_head(logdir):
    """Transfer learning, where a validation batch costs as much as a training batch."""
    import keras

    shape = (96, 96, 3)
    base = keras.applications.MobileNetV2(shape, include_top=False, weights=None, pooling="avg")
    base.trainable = False
    model, (x, y) = classifier(shape, [base], False), data(1000, shape)
    options = {"epochs": 3, "validation_split": 0.2, "verbose": 0}
    return lambda: model.fit(x, y, callbacks=callbacks(logdir), **options)


def new_shapes(logdir):
    """Ten more lengths in a custom loop that has run already. Each one is recorded."""
    import keras
    import tensorflow as tf

    import tfsummaries as tfs

    hidden = [keras.layers.Dense(32, "relu"), keras.layers.GlobalAveragePooling1D()]
    model = classifier((None, 8), hidden, False)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = keras.losses.SparseCategoricalCrossentropy()(y, model(x))
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    if logdir:
        step = tfs.Monitor(logdir, model, model.optimizer, schedule=1).watch(step)
    step(*data(32, (4, 8)))
    return lambda: [step(*data(32, (length, 8))) for length in range(5, 15)]


P = functools.partial
ROWS = {
    "memory": ("MB", "12 x Dense(32), first step", P(wide_images, method="fit")),
    "memory_xla": ("MB", "The same under XLA", P(wide_images, method="fit", xla=True)),
    "memory_evaluate": ("MB", "The same in evaluate", P(wide_images, method="evaluate")),
    "memory_evaluate_xla": ("MB", "That under XLA", P(wide_images, method="evaluate", xla=True)),
    "memory_128_xla": (
        "MB",
        "First step under XLA, batch 128",
        P(wide_images, method="fit", xla=True, count=128),
    ),
    "memory_weights": ("MB", "6 x Dense(2048), four steps", heavy_weights),
    "first_30": ("s", "First step under XLA, 30 x Dense(8)", P(deep, depth=30)),
    "first_100": ("s", "The same with 100 layers", P(deep, depth=100)),
    "first_300": ("s", "The same with 300 layers", P(deep, depth=300)),
    # Step 3 is not due, so the plain function is compiled too.
    "start_30": ("s", "Five steps under XLA, 30 x Dense(8)", P(deep, depth=30, steps=5)),
    "thousand": ("s", "30 steps of 1,000 x Dense(8)", thousand_layers),
    "fit_convolutions": ("s", "Whole fit, two convolutions", P(whole_fit, convolutions=True)),
    "fit_dense": ("s", "Whole fit, Dense(128)", P(whole_fit, convolutions=False)),
    "fit_dense_xla": ("s", "The same under XLA", P(whole_fit, convolutions=False, xla=True)),
    "fit_grouped": (
        "s",
        "Dense(128), 100 steps a call",
        P(whole_fit, convolutions=False, group=100),
    ),
    "fit_frozen": ("s", "Whole fit, frozen MobileNetV2", new_head),
    "new_shapes": ("s", "Ten new input shapes in a custom loop", new_shapes),
}


def megabytes(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def measure(name, logdir, gpu):
    import tensorflow as tf

    import tfsummaries as tfs

    assert tfs.MonitorCallback  # loaded on first use, and imports do not count
    run = ROWS[name][2](logdir)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    held, began, used = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        run()
    tf.test.experimental.sync_devices()
    found = {"s": time.perf_counter() - began, "cpu": time.process_time() - used}
    peak = tf.config.experimental.get_memory_info("GPU:0")["peak"] / 1e6 if gpu else None
    return found | {"MB": peak or megabytes("VmHWM") - held}


def in_new_process(name, watched, gpu, onednn):
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn == "on"))}
    if not gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as logdir:
        arguments = json.dumps([name, logdir if watched else None, gpu])
        command = [sys.executable, __file__, "--measure", arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    # A monitor that has given up would look cheap.
    if done.returncode or "RuntimeWarning: tfsummaries" in done.stderr:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def compare(name, gpu, onednn, rounds):
    unit, label, _ = ROWS[name]
    runs = [[in_new_process(name, w, gpu, onednn) for w in (True, False)] for _ in range(rounds)]

    def ratio(key, unit):
        ours, plain = (statistics.median(run[side][key] for run in runs) for side in (0, 1))
        return f"{ours:7.2f} against {plain:7.2f} {unit:<2} {ours / plain:5.2f}x"

    aside = f"{ratio('cpu', 's of CPU')}; {ratio('MB', 'MB')}" if unit == "s" else ratio("s", "s")
    place = "GPU" if gpu else f"oneDNN {onednn}"
    print(f"{label:<38} {place:<10} {ratio(unit, unit)}   ({aside})", flush=True)


def require_gpu():
    probe = "import sys, tensorflow as tf; sys.exit(not tf.config.list_physical_devices('GPU'))"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        sys.exit(
            "TensorFlow sees no GPU here, so nothing was measured. If this machine has one, "
            f"install its libraries: {sys.executable} -m pip install 'tensorflow[and-cuda]'"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--gpu", action="store_true", help="time the GPU, and count its memory")
    parser.add_argument("--onednn", choices=["on", "off"], help="by default both")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ROWS]:
        parser.error(f"{unknown[0]!r} is none of: {', '.join(ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.measure:
        print(json.dumps(measure(*json.loads(options.measure))))
        return
    if options.gpu:
        require_gpu()
    for name in options.names or ROWS:
        for onednn in [options.onednn or "on"] if options.gpu or options.onednn else ["on", "off"]:
            compare(name, options.gpu, onednn, options.rounds)


if __name__ == "__main__":
    main()

"""Two worker processes train one model. The chief writes the statistics of the global batch.

Usage: python examples/two_workers.py LOGDIR [--epochs N]

Without TF_CONFIG in the environment, it starts both workers on this machine. While they run,
TensorFlow listens for them on every network interface, without authentication.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time

BATCH = 50  # over both workers


def launch():
    with socket.socket() as first, socket.socket() as second:
        for free in (first, second):
            free.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    workers = []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = os.environ | {"TF_CONFIG": config}
            workers.append(subprocess.Popen([sys.executable, *sys.argv], env=environment))
        while not any(codes := [worker.poll() for worker in workers]) and None in codes:
            time.sleep(0.1)
    finally:
        for worker in workers:
            worker.kill()  # one that has lost its partner would wait for ever
    return int(any(codes))


def work(logdir, epochs):
    import keras
    import tensorflow as tf
    from sklearn.datasets import load_digits

    import tfsummaries as tfs

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    keras.utils.set_random_seed(0)
    images, labels = load_digits(return_X_y=True)
    digits = tf.data.Dataset.from_tensor_slices((images.astype("float32") / 16, labels))
    batches = digits.shuffle(len(labels), seed=0).batch(BATCH, drop_remainder=True).repeat(epochs)

    with strategy.scope():
        layers = [keras.layers.Dense(64, "relu", name="fc"), keras.layers.Dense(10, name="head")]
        model = keras.Sequential([keras.Input((64,)), *layers])
        optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
        optimizer.build(model.trainable_variables)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))
            share = tf.reduce_sum(losses) / BATCH  # gradients are summed over the replicas
        tfs.scalar("loss", tf.reduce_mean(losses))  # and scalars averaged
        optimizer.apply(tape.gradient(share, model.trainable_variables), model.trainable_variables)

    # Every worker makes the same monitor and the same calls.
    with tfs.Monitor(logdir, model, optimizer, schedule=10) as monitor:

        @monitor.watch
        @tf.function
        def train_step(batch):
            strategy.run(replica_step, batch)

        for batch in strategy.experimental_distribute_dataset(batches):
            train_step(batch)
        print(f"worker {strategy.cluster_resolver.task_id}: {monitor.step} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    sys.exit(work(args.logdir, args.epochs) if "TF_CONFIG" in os.environ else launch())

"""A tf.compat.v1 Session loop that runs intersections of collections, each at its own pace.

Usage: python examples/v1_session.py LOGDIR [--steps N]
"""

import argparse
import os

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits

import tfsummaries as tfs


def dense(name, x, width):
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", (x.shape[1], width))
        return x @ kernel + tf.get_variable("bias", width, initializer=tf.zeros_initializer())


def network(x, y):
    """Returns the op that trains it."""
    hidden = tfs.activation("fc", tf.nn.relu(dense("fc", x, 64)))
    logits = dense("head", hidden, 10)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
    optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
    pairs = optimizer.compute_gradients(loss)

    tfs.scalar("loss", loss)
    tfs.gradients(pairs)
    tfs.histogram("logits", logits, collections=["validation", "debug"])
    return optimizer.apply_gradients(pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    images, rng = images / 16, np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        x, y = tf.placeholder(tf.float32, (None, 64)), tf.placeholder(tf.int64, (None,))
        train = network(x, y)
        # A summary is computed only by a run that asks for an op which holds it.
        periods = {tfs.merge("train", "scalar"): 10, tfs.merge("train", "histogram"): 50}
        checks = [tfs.merge("validation", "scalar"), tfs.merge("validation", "debug")]
        session.run(tf.global_variables_initializer())

        with (
            tf.summary.FileWriter(os.path.join(args.logdir, "train")) as train_writer,
            tf.summary.FileWriter(os.path.join(args.logdir, "validation")) as validation_writer,
        ):
            for step in range(args.steps):
                if step % 50 == 0:
                    for summary in session.run(checks, {x: images[1500:], y: labels[1500:]}):
                        validation_writer.add_summary(summary, step)
                batch = rng.choice(1500, 50, replace=False)
                due = [op for op, period in periods.items() if step % period == 0]
                summaries, _ = session.run([due, train], {x: images[batch], y: labels[batch]})
                for summary in summaries:
                    train_writer.add_summary(summary, step)
    print(f"Recorded {args.steps} steps in {args.logdir}")


if __name__ == "__main__":
    main()

"""A custom training loop under XLA, where no stock summary op compiles.

Usage: python examples/xla_loop.py LOGDIR [--epochs N]
"""

import argparse

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import tfsummaries as tfs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    images, labels = load_digits(return_X_y=True)
    digits = tf.data.Dataset.from_tensor_slices((images.astype("float32") / 16, labels))
    # XLA compiles once for each batch size, so all batches have the same.
    training = digits.take(1500).shuffle(1500).batch(50)
    validation = digits.skip(1500).batch(99)

    hidden, head = keras.layers.Dense(64, "relu", name="fc"), keras.layers.Dense(10, name="head")
    model = keras.Sequential([keras.Input((64,)), hidden, head])
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    optimizer.build(model.trainable_variables)

    def loss_of(x, y):
        logits = model(x)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        tfs.scalar("loss", loss)
        tfs.scalar("accuracy", tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == y, tf.float32)))
        return loss

    with tfs.Monitor(args.logdir, model, optimizer, schedule=10) as monitor:

        @monitor.watch
        @tf.function(jit_compile=True)
        def train_step(x, y):
            with tf.GradientTape() as tape:
                loss = loss_of(x, y)
            variables = model.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)

        test_step = monitor.watch(tf.function(loss_of, jit_compile=True))

        for epoch in range(args.epochs):
            for x, y in training:
                train_step(x, y)
            with monitor.evaluation("validation"):
                losses = [test_step(x, y) for x, y in validation]
            print(f"epoch {epoch + 1}: validation loss {tf.reduce_mean(losses):.4f}")


if __name__ == "__main__":
    main()

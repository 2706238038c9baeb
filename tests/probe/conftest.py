import warnings

import h5py
import keras
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def no_warning_of_ours():
    keras.utils.set_random_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [str(w.message) for w in caught if str(w.message).startswith("tfsummaries")] == []


@pytest.fixture(scope="session")
def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(40, 6)).astype(np.float32), rng.integers(0, 4, 40)


@pytest.fixture(scope="session")
def files(tmp_path_factory, data):
    """data.h5, and a model with a moving average and a seed, saved after 1, 2 and 3 batches."""
    folder = tmp_path_factory.mktemp("files")
    with h5py.File(folder / "data.h5", "w") as file:
        file["images"], file["labels"] = data
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((6,)),
            keras.layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.1), name="fc"),
            keras.layers.BatchNormalization(momentum=0.5, name="norm"),
            keras.layers.Dropout(0.5, seed=1, name="drop"),
            keras.layers.Dense(4, name="head"),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1, 0.9), loss, metrics=["acc"], run_eagerly=True)
    for batches in (1, 2, 3):
        model.train_on_batch(*data)
        model.save(folder / f"{batches}.keras")
        model.save_weights(folder / f"{batches}.weights.h5")
    return folder

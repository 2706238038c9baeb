"""What the cases are made of: programs as plain data, which need no TensorFlow until they run."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Part:
    """A layer, loss or optimizer: the name of its class, and its arguments."""

    kind: str
    options: dict

    def but(self, **options):
        return Part(self.kind, self.options | options)


@dataclasses.dataclass(frozen=True)
class Stage:
    """A further call of `compile` and `fit`, on the program's data unless it has its own."""

    optimizer: Part
    epochs: int
    data: tuple | None = None


@dataclasses.dataclass(frozen=True)
class Program:
    layers: list[Part]
    optimizer: Part
    loss: Part | dict[str, Part]
    score: str | dict[str, str]  # a name in `scores.py`; higher is better
    x: np.ndarray | dict[str, np.ndarray]
    y: np.ndarray | dict[str, np.ndarray]
    epochs: int
    batch_size: int = 32
    shuffle: bool = True
    shuffle_buffer: int | None = None  # of a dataset; by default it holds all the data
    validation: tuple | None = None
    validation_split: float = 0.0
    fit: dict = dataclasses.field(default_factory=dict)  # further arguments of `fit`
    loop: str = "fit"  # a name in `training.LOOPS`
    augment: Callable | None = None  # (x, y, generator) -> a training batch of a dataset
    truth: tuple | None = None  # what to score on, where the program has spoilt its labels
    before: Stage | None = None  # unmonitored, and gives the weights to start from
    frozen: int = 0  # so many of the first layers do not train until `then`
    then: Stage | None = None

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    build: Callable[..., Program]
    is_mistake: bool = False
    rules: tuple[str, ...] = ()  # any of these names the cause; none where no rule can
    source: str = ""

    def program(self, fixed):
        return self.build(fixed) if self.is_mistake else self.build()


class Cases(list):
    """The cases of one module, which its functions join by decorator."""

    def mistake(self, *rules, source=""):
        """For `build(fixed)`, which gives the faulty program or its mended twin."""

        def register(build):
            self.append(Case(build.__name__, build, True, rules, source))
            return build

        return register

    def sound(self, build):
        self.append(Case(build.__name__, build))
        return build


def part(kind, /, **options):
    return Part(kind, options)


BINARY = part("BinaryCrossentropy")
ONE_HOT = part("CategoricalCrossentropy")
SPARSE = part("SparseCategoricalCrossentropy")
MSE = part("MeanSquaredError")
MAE = part("MeanAbsoluteError")
HUBER = part("Huber")

FLATTEN = part("Flatten")
POOL = part("MaxPooling2D")
BATCH_NORM = part("BatchNormalization")
RELU = part("Activation", activation="relu")


def adam(rate=0.001, **options):
    return part("Adam", learning_rate=rate, **options)


def sgd(rate=0.01, **options):
    return part("SGD", learning_rate=rate, **options)


def rmsprop(rate=0.001):
    return part("RMSprop", learning_rate=rate)


def dense(units, activation=None, **options):
    """Beside Keras' arguments, layers take `l1`, `l2`, `activity_l1` and the weights' `stddev`."""
    return part("Dense", units=units, activation=activation, **options)


def stack(*widths, activation="relu", **options):
    return [dense(units, activation, **options) for units in widths]


def conv(filters, activation="relu", **options):
    options = {"kernel_size": 3, "padding": "same"} | options
    return part("Conv2D", filters=filters, activation=activation, **options)


def convolutions(**options):
    return [conv(8, **options), POOL, conv(16, **options), POOL, FLATTEN]


def dropout(rate):
    return part("Dropout", rate=rate)


def embedding(tokens, width, **options):
    return part("Embedding", input_dim=tokens, output_dim=width, **options)


def residual(*layers):
    return part("residual", layers=list(layers))


def branches(**layers):
    """The layers for each input of a dict, whose results are joined."""
    return part("branches", **layers)


def heads(**layers):
    """The layers for each output of a dict."""
    return part("heads", **layers)

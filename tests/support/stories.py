"""Scripted runs with labels and outputs on record, in which one thing varies at a time."""

import dataclasses

import numpy as np

import tfsummaries as tfs
from support.synthetic import Writer, pack
from tfsummaries._core.schema import Row

SPARSE, ONE_HOT = "sparse_categorical_crossentropy", "categorical_crossentropy"
BINARY, SQUARED = "binary_crossentropy", "mean_squared_error"
BATCH = 64


def fitted(done):
    return 0.05 + 0.95 * np.exp(-10 * done)


def stuck(done):
    return 1.0


def normal(width, scale=1, offset=0):
    return lambda rng, done: rng.normal(size=(BATCH, width)) * scale + offset


def among(*values, width=1):
    return lambda rng, done: rng.choice(values, (BATCH, width)).astype(float)


def softmax(width):
    return lambda rng, done: rng.dirichlet(np.ones(width), BATCH)


def moments(name, x):
    x = x.reshape(len(x), -1)
    return {
        Row(name, index=n): {"count": len(x), "mean": column.mean(), "std": column.std()}
        for n, column in enumerate(x.T)
    }


@dataclasses.dataclass
class Story:
    """Functions of `done`, the share of the steps that has run, give each batch and its loss."""

    loss: str = SPARSE
    settings: tuple = ()
    function: str = "softmax"
    inputs: object = normal(5)
    labels: object = among(0, 1, 2, 3)
    output: object = softmax(4)
    baseline: float = np.log(4)
    share: object = fitted  # the loss over the baseline
    steps: int = 400
    planned: int | None = 1  # times as many steps
    hidden: str = "relu"
    last: str = "Dense"  # the type of the layer that makes the output
    scaler: float | None = None  # a first layer multiplies the input by this
    update: float = 3e-3
    growth: float = 0  # of the weights in a step
    rate: object = lambda done: 1e-3
    penalty: object = None
    lag: float | None = None
    optimizers: tuple = ("Adam",)
    weighted: bool = False  # in training alone
    alias: str = ""  # of the hidden layer
    segment: int | None = None
    validation: dict | None = None  # the fields that differ there

    def findings(self, folder):
        rng = np.random.default_rng(0)
        with Writer(folder / "train") as writer:
            for step in range(self.steps):
                loss = self.loss_at(step / self.steps)
                if step == self.segment:
                    writer.scalars(step, {"segment": 1})
                if step % 20 == 0 or step in (1, 2, self.steps - 1):
                    self.record(writer, rng, step, training=True)
                if step % 10 == 9:
                    writer.scalars(step, {"loss_mean": loss * rng.normal(1, 0.002)})
                if step % 40 == 39:
                    writer.scalars(step + 1, {"epoch": step // 40 + 1})
        if self.validation is not None:
            with Writer(folder / "validation") as writer:
                for step in range(40, self.steps + 1, 40):
                    held_out = dataclasses.replace(self, **self.validation)
                    held_out.record(writer, rng, step, training=False)
        return tfs.diagnose(folder)

    def loss_at(self, done):
        return self.share(done) * self.baseline + (self.penalty(done) if self.penalty else 0)

    def record(self, writer, rng, step, training):
        done = step / self.steps
        x, y, out = (make(rng, done) for make in (self.inputs, self.labels, self.output))

        def row(name, value, **fields):
            return Row(name, shape=(None, *value.shape[1:]), dtype="float32", **fields)

        settings = ("reduction=sum_over_batch_size", *self.settings)
        depth = (1 if self.hidden else 2) * (self.last == "Dense")
        made = {"layer": "out", "function": self.function, "linear_depth": depth}
        tensors = {
            row("input", x): x,
            row("label", y, loss=self.loss, settings=settings): y,
            row("output", out, layer_type=self.last, **made): out,
        }
        figures = moments("features/input", x) | moments("features/output", out)
        figures |= moments("integer/label", (y == np.floor(y)).ravel())
        figures |= moments("loss/label", np.full(BATCH, self.share(done) * self.baseline))
        if self.loss == SPARSE:
            figures |= moments("classes/label", y == np.arange(out.shape[1]))
        else:
            figures |= moments("features/label", y)
        for name, value in {"label": y, "output": out}.items():
            if value.shape[1] > 1:
                figures |= moments(f"row_sum/{name}", value.sum(axis=1))
        one = {"count": 1, "mean": 0, "std": 0}
        figures |= {Row(f"optimizer/{name}", layer_type=name): one for name in self.optimizers}
        if training and self.planned:
            figures[Row("plan/fit")] = one | {"mean": self.planned * self.steps - 1}
        if training and self.weighted:
            figures |= moments("weight/label", rng.choice([1.0, 9.0], BATCH))
        if self.lag and step >= (self.segment or 0):
            figures[Row("lag/fc", layer="fc")] = one | {"mean": self.lag}
        writer.table(step, *pack("activation", tensors, "inputs"))
        writer.table(step, *pack("activation", figures, "task"))
        scalars = {"loss": self.loss_at(done)}
        if not self.loss.startswith("custom:"):
            scalars["task/baseline"] = self.baseline
        if self.penalty:
            scalars["task/penalty"] = self.penalty(done)
        if not training:
            writer.scalars(step, scalars)
            return
        scaled, kernel = x * (self.scaler or 1), np.random.default_rng(1).normal(0, 0.4, (5, 8))
        layers = {Row("scale", "scale", layer_type="Rescaling"): scaled} if self.scaler else {}
        hidden = Row("fc", "fc", layer_type="Dense", function=self.hidden, alias=self.alias)
        layers[hidden] = scaled @ kernel
        layers[Row("out", "out", layer_type="Dense", function=self.function)] = out
        weights = {
            Row(f"{name}/kernel", name, shape=(5, 8)): kernel * (1 + self.growth * step)
            for name in ("fc", "out")
        }
        updates = dict.fromkeys(weights, kernel * self.update)
        recorded = {"activation": layers, "weight": weights, "update": updates}
        writer.record(step, recorded, scalars=scalars | {"learning_rate": self.rate(done)})


def regression(**fields):
    usual = {"function": "", "labels": normal(1), "output": normal(1), "baseline": 1}
    return Story(SQUARED, **usual | fields)


def binary(**fields):
    usual = {"function": "sigmoid", "labels": among(0, 1), "output": among(0.1, 0.9)}
    return Story(BINARY, baseline=np.log(2), **usual | fields)

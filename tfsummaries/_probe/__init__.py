"""The public probe: a recorded pass over saved models, and what it prints."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfsummaries._core.blocks import BlocksOption
from tfsummaries._core.text import printable
from tfsummaries._core.urls import without_credentials
from tfsummaries._probe.data import Names, is_stream, read_batch
from tfsummaries._record.plan.schedules import whole_number

if TYPE_CHECKING:
    from tfsummaries._probe.passes import Probed
    from tfsummaries._record.plan.options import Patterns


def probe(
    model: Any,
    data: Any,
    logdir: str | os.PathLike[str],
    *,
    batch_size: int = 32,
    training: bool = False,
    loss: Any = None,
    images: Names = "images",
    labels: Names = "labels",
    steps: Iterable[int] | None = None,
    run: str | None = None,
    top_k: int = 5,
    verbose: bool = True,
    include: "Patterns" = None,
    exclude: "Patterns" = None,
    blocks: BlocksOption = None,
    traces: int = 0,
) -> "list[Probed]":
    """Record one forward and backward pass of each checkpoint. Nothing of a model changes.

    Args:
        model: A Keras 3 model or a `.keras` file, or a list of them, which become the steps of one
            run. `.weights.h5` files in the list are loaded into the model before them.
        data: An HDF5 or `.npz` file; a tuple `(x, y)` or `(x, y, sample_weight)` of arrays or
            `.npy` files; or a dataset or generator, whose first batch is taken.
        logdir: Gets the run.
        batch_size: How many examples to take from the start of the data.
        training: Run dropout and batch normalisation as in training.
        loss: Anything that `compile` takes, in place of the compiled loss.
        images: The name of the inputs in the file, or one for each input. The model's own names
            are matched by name, and others by position.
        labels: The same for the labels.
        steps: A step for each checkpoint. By default the optimizers' own counts where they all
            differ, else 0, 1, 2, ...
        run: The folder under `logdir`. By default "train", or where that is taken, "probe",
            "probe2" and so on.
        top_k: How many of the first example's outputs to print.
        verbose: Whether to print.
        include, exclude, blocks, traces: As for `MonitorCallback`.

    Returns:
        For each checkpoint, in the order of their steps, an object with `source`, `step`, `loss`
        and `outputs`: the first example's, by position or key, which is `""` for a lone output.
    """
    top_k = whole_number(top_k, "top_k", 0)
    if steps is not None:
        if not isinstance(steps, Iterable):
            raise TypeError(f"steps must be a list with a step for each checkpoint, not {steps!r}")
        steps = [whole_number(step, "each of steps", 0) for step in steps]
    size = whole_number(batch_size, "batch_size", 1)
    batch = None if is_stream(data) else read_batch(data, images, labels, size)

    # Only now, so that bad data is refused before the seconds that TensorFlow takes to load.
    from tfsummaries._probe import batches, checkpoints, passes
    from tfsummaries._record import monitor
    from tfsummaries._record.plan.options import switch
    from tfsummaries._record.tf.files import files_for
    from tfsummaries._write.files import check_writable

    training, verbose = switch(training, "training"), switch(verbose, "verbose")
    options = passes.ProbeOptions(
        logdir, schedule=1, include=include, exclude=exclude, blocks=blocks, traces=traces
    )
    if run not in (None, "train"):
        monitor.check_run(run)
    sources = checkpoints.checkpoints_of(model)
    if steps is not None:
        passes.check_steps(steps, len(sources))
    check_writable(options.logdir, files_for(options.logdir))

    measured = list(passes.measure(sources, batch or batches.first(data), options, loss, training))
    found = passes.numbered([one for one, _ in measured], steps)
    run = run or passes.free_run(options.logdir)
    records = {one.step: record for one, (_, record) in zip(found, measured, strict=True)}
    passes.write(os.path.join(options.logdir, run), records)

    found.sort(key=lambda one: one.step)
    if verbose:
        for one in found:
            print(*map(printable, _describe(one, top_k)), sep="\n")
        print(printable(f"Recorded in {without_credentials(os.path.join(logdir, run))}"))
    return found


def _describe(one: "Probed", top_k: int) -> Iterator[str]:
    yield f"{one.source}: step {one.step}, loss {one.loss:.6g}"
    for name, output in one.outputs.items():
        flat = output.ravel()
        top = np.argsort(-flat, kind="stable")[:top_k]
        if len(top):
            which = f" ({name})" if name else ""
            yield f"  first example's top {len(top)} of {flat.size} outputs{which}"
            for at in top:
                index = ",".join(map(str, np.unravel_index(at, output.shape or (1,))))
                yield f"    [{index}] {flat[at]:.6g}"
            with np.errstate(all="ignore"):
                whole, part = (values.max() / values.mean() for values in (flat, flat[top]))
            yield f"  max-to-mean ratio: {whole:.4g} over all, {part:.4g} over the top {len(top)}"

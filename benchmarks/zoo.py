"""How often the diagnosis is right, on real trainings with and without a planted fault.

    python benchmarks/zoo.py [--half calibration] [--logdir DIR] [--only REGEX] [--seed N]

Runs that `--logdir` already holds are scored without training again.
"""

import argparse
import gc
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from zoo_cases import ANYWHERE, HALVES, NOWHERE, trials
from zoo_models import BATCH, build, compile_model, load, shaped

import tfsummaries as tfs
from tfsummaries._diagnose import diagnose_run, problems
from tfsummaries._read import find_runs


def train(plan, logdir):
    """Record the statistics of every step; with the flight recorder, use the default schedule."""
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(plan.seed)
    x, y = load(plan.data)
    x, epochs = shaped(plan, x), 1
    if plan.whole_epochs:
        epochs = plan.steps * BATCH // len(x)
    else:
        picks = np.random.default_rng(plan.seed).integers(len(x), size=plan.steps * BATCH)
        x, y = x[picks], y[picks]
    if plan.alter_batch:
        batch = slice(plan.step * BATCH, (plan.step + 1) * BATCH)
        plan.alter_batch(x[batch], y[batch])
    keras.config.set_dtype_policy(plan.policy)
    try:
        model = build(plan, x.shape[1:], y.shape[1])
    finally:
        keras.config.set_dtype_policy("float32")
    compile_model(plan, model)

    def alter_on_time(batch, logs):
        if plan.alter_at_step and batch == plan.step - 1:
            plan.alter_weights(model)

    if plan.alter_weights and not plan.alter_at_step:
        plan.alter_weights(model)
    schedule = {"scalar": tfs.powers_of_two(then_every=100) if plan.recorder else 1}
    callbacks = [
        tfs.MonitorCallback(
            logdir, schedule=schedule, flight_recorder=plan.recorder, diagnose=False
        ),
        keras.callbacks.LambdaCallback(on_train_batch_end=alter_on_time),
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gradients do not exist")
        model.fit(x, y, BATCH, epochs, 0, callbacks, shuffle=plan.whole_epochs)


class OnDefaultSchedule:
    """A run that was recorded on every step, as the default schedule would have left it."""

    def __init__(self, run):
        due = tfs.powers_of_two(then_every=100)
        self._run, self._steps = run, [step for step in run.steps("weight") if due(int(step))]

    def history(self, kind, table, statistics):
        return self._run.history(kind, table, statistics, self._steps)

    def scalars(self, tag):
        return self._run.scalars(tag, self._steps)

    def __getattr__(self, name):
        return getattr(self._run, name)


def judge(trial, logdir):
    """`(right, errors and warnings)` as recorded, and on the default schedule."""
    run = find_runs(logdir)["train"]
    blocks = {row.name: row.block for row in run.rows("activation")} | {NOWHERE: ""}
    verdicts = []
    for view in (run, run if trial.plan.recorder else OnDefaultSchedule(run)):
        found = problems(diagnose_run(view).findings)
        if trial.rule is None or not found:
            verdicts.append((trial.rule is None and not found, found))
            continue
        placed = ANYWHERE in trial.layers or found[0].block in map(blocks.get, trial.layers)
        verdicts.append((found[0].rule == trial.rule and placed, found))
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--seed", type=int, help="draw fresh trainings of the same kinds")
    parser.add_argument("--logdir", type=Path, help="keep the runs here")
    parser.add_argument("--only", default="", help="a regular expression for the runs' names")
    args = parser.parse_args()
    # Tracing is most of the work here, and threads and frequent collections only slow it.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    gc.freeze()
    gc.set_threshold(100_000)
    scores = {"healthy": [], "faulty": []}
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.logdir or Path(scratch)) / f"{args.half}{args.seed or ''}"
        for trial in trials(args.half, args.seed):
            if not re.search(args.only, trial.name):
                continue
            if not (root / trial.name).exists():
                train(trial.plan, Path(scratch, "draft"))
                root.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(scratch, "draft"), root / trial.name)
            verdicts = judge(trial, root / trial.name)
            scores["faulty" if trial.rule else "healthy"].append([right for right, _ in verdicts])
            print(f"{trial.name:42}", *(f"{_describe(*verdict):46}" for verdict in verdicts))
    print(f"\n{'':44}{'every step':>12}{'default':>12}")
    labels = {"healthy": "healthy runs with no warning", "faulty": "faulty: right rule and block"}
    for group, rights in scores.items():
        counts = (f"{sum(column)}/{len(column)}" for column in zip(*rights, strict=True))
        print(f"{labels[group]:44}" + "".join(f"{count:>12}" for count in counts))


def _describe(right, found):
    first = f"{found[0].rule} {found[0].block} @{found[0].step}" if found else "-"
    more = f" +{len(found) - 1}" if found[1:] else ""
    return f"{'ok   ' if right else 'WRONG'} {first}{more}"


if __name__ == "__main__":
    main()

"""The experiments of a log folder, and a few facts about each: the run list and the Runs view."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tensorboard_plugin.blocks.protocol import Query
from tensorboard_plugin.blocks.routes.findings import Excerpts, excerpts, findings, one_at_a_time
from tensorboard_plugin.blocks.runs import names
from tensorboard_plugin.blocks.runs.pool import RunPool
from tensorboard_plugin.blocks.runs.writers import SNIPPETS
from tfsummaries._core.tags import (
    EPOCH_MEAN,
    LOSS,
    LOSS_MEAN,
    TRAIN,
    VALIDATION,
    is_block_norm,
    is_housekeeping,
    split_run,
    validation_loss,
)
from tfsummaries._diagnose.finding import SEVERITIES
from tfsummaries._export.columns import NumberColumn, RowBatch, TextColumn
from tfsummaries._export.delimited import csv_chunks

_QUICK_BYTES = 64 * 2**20  # A larger run is not read just for its mark in the run list.
_MOST_METRICS = 24  # of a run
_NO_METRIC = re.compile(r"^task/|_mean$|^epoch$|_vs_iterations$|learning_rate$")
_LOWER_IS_BETTER = re.compile(
    r"(?i)loss|err|entropy|perplex|diverg|hinge|cosh|poisson|false_"
    r"|(?<![a-z])(r?mse|mae|mape|msle|[wc]er|ppl|nll)(?![a-z])"
)
_LOSSES = ("loss", "validation_loss")


def experiments(pool: RunPool) -> dict[str, Any]:
    found: Any = pool.discover()
    return {**found, "experiments": names.experiments(found["runs"]), "snippets": SNIPPETS}


def summary(pool: RunPool, query: Query) -> dict[str, Any]:
    """Of the experiment that `run` belongs to. With `quick`, a large one may get no answer."""
    return _summary(pool, _experiment(pool, query.text("run")), quick=query.flag("quick"))


def _experiment(pool: RunPool, run: str) -> names.Experiment:
    pool.extent(run)  # An unknown name is refused here.
    return _by_run(tuple(pool.names))[run]


@functools.lru_cache(maxsize=1)
def _by_run(runs: tuple[str, ...]) -> dict[str, names.Experiment]:
    return {run: found for found in names.experiments(runs) for run in found.runs}


def _summary(pool: RunPool, experiment: names.Experiment, *, quick: bool = False) -> dict[str, Any]:
    extents = tuple(map(pool.extent, [*experiment.runs[1:], *_above(pool, experiment.runs[0])]))
    key = ("summary", experiment.runs, pool.state(experiment.runs[0]), extents)
    if (found := pool.cache.get(key)) is not None:
        return found
    unread = (pool.extent(run).size for run in experiment.runs if not pool.is_open(run))
    if quick and sum(unread) > _QUICK_BYTES:
        return {"health": "unread"}
    with one_at_a_time:
        found = _summarise(pool, experiment.runs, excerpts(pool))
    pool.cache.put(key, found, len(str(found)))
    return found


def _above(pool: RunPool, run: str) -> list[str]:
    """The runs in the folders that hold it, the outermost first. A trial's settings lie there."""
    return [name for name in map(str, reversed(PurePosixPath(run).parents)) if name in pool.names]


def _summarise(pool: RunPool, phases: Sequence[str], runs: Excerpts) -> dict[str, Any]:
    diagnoses = [findings(pool, name, runs) for name in phases]
    found = [finding for diagnosis in diagnoses for finding in diagnosis["findings"]]
    first = min(found, key=lambda one: SEVERITIES.index(one["severity"]), default=None)
    verdict = diagnoses[0]["verdict"]
    main = runs[phases[0]]
    held_out = [name for name in phases if split_run(name)[1] not in (TRAIN, "")]
    # A mean says more about where training ended than one batch does.
    loss_tags = [EPOCH_MEAN + LOSS, LOSS_MEAN, main.best_tag(LOSS)]
    losses = {
        "loss": None if phases[0] in held_out else _last(main, loss_tags),
        "validation_loss": _last(main, [validation_loss(main.scalar_tags())]),
    }
    for name in [name for name in held_out if split_run(name)[1] == VALIDATION][:1]:
        losses["validation_loss"] = _last(runs[name], [runs[name].best_tag(LOSS)])
    settings: dict[str, str] = {}
    for name in reversed([*phases, *_above(pool, phases[0])]):  # the user's own lead, and win
        settings |= {key: str(x) for key, x in runs[name].hparams().items() if key not in settings}
    layered = [name for name in phases if runs[name].kinds()]
    health = {"unknown": "unknown", "unlearnt": "warning"}.get(verdict, "fine")
    # That a model has not learnt may be only a note, but such a run is not a healthy one.
    if first and (first["severity"] != "note" or health == "fine"):
        health = first["severity"]
    return {
        "health": health,
        "finding": first,
        "outcome": diagnoses[0]["outcome"],
        "layered": layered,
        "settings": settings,
        "metrics": {key: own for name in phases for key, own in _metrics(name, runs[name])},
        **losses,
    }


def _metrics(name: str, run: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The best and the last point of each, so that a run that was stopped early ranks fairly."""
    known, phase = run.scalar_tags(), split_run(name)[1]
    # An epoch's mean stands for the same metric of single batches.
    tags = [t for t in known if EPOCH_MEAN + t not in known and not _NO_METRIC.search(t)]
    tags = [t for t in tags if not (is_housekeeping(t) or is_block_norm(t))]
    tags = [t for t in tags if not (t.startswith("epoch_") and t.removeprefix("epoch_") in known)]
    for tag in tags[:_MOST_METRICS]:
        points, falls = run.scalars(tag), bool(_LOWER_IS_BETTER.search(tag))
        best = int(np.nan_to_num(points.values * (1 if falls else -1), nan=np.inf).argmin())
        ends = {"best": _point(tag, points, best), "last": _point(tag, points, -1)}
        metric = tag.removeprefix(EPOCH_MEAN).removeprefix("epoch_")  # as Keras' callback has it
        yield f"{phase} {metric}".strip(), {"falls": falls, **ends}


def _point(tag: str, points: Any, at: int) -> dict[str, Any]:
    """As text, since JSON has no NaN."""
    return {"tag": tag, "step": int(points.steps[at]), "value": repr(float(points.values[at]))}


def _last(run: Any, tags: Sequence[str]) -> dict[str, Any] | None:
    """The latest point of these tags, the first among equals."""
    curves = {tag: points for tag in tags if len((points := run.scalars(tag)).steps)}
    if not curves:
        return None
    tag = max(curves, key=lambda tag: curves[tag].steps[-1])
    return _point(tag, curves[tag], -1)


def runs_csv(pool: RunPool, query: Query) -> Iterator[bytes]:
    """A row for the experiment of each `run`, in the order given."""
    chosen = [_experiment(pool, run) for run in query.texts("run") or [query.text("run")]]
    found = [_summary(pool, experiment) for experiment in chosen]

    def numbers(points: Sequence[Any], field: str) -> NumberColumn:
        cells = [(point or {}).get(field) for point in points]
        values = np.array([np.nan if cell is None else float(cell) for cell in cells])
        return NumberColumn(values, np.array([cell is not None for cell in cells]), field == "step")

    batch: RowBatch = {"experiment": TextColumn.of(experiment.name for experiment in chosen)}
    batch["health"] = TextColumn.of(one["health"] for one in found)
    for field in ("rule", "block"):
        batch[field] = TextColumn.of((one["finding"] or {}).get(field, "") for one in found)
    batch["step"] = numbers([one["finding"] for one in found], "step")
    for loss in _LOSSES:
        points = [one[loss] for one in found]
        batch |= {loss: numbers(points, "value"), f"{loss}_step": numbers(points, "step")}
    for name in dict.fromkeys(name for one in found for name in one["settings"]):
        batch[f"setting/{name}"] = TextColumn.of(one["settings"].get(name, "") for one in found)
    for name in dict.fromkeys(name for one in found for name in one["metrics"]):
        for end in ("best", "last"):
            points = [one["metrics"].get(name, {}).get(end) for one in found]
            batch[f"{end}/{name}"] = numbers(points, "value")
    return csv_chunks(list(batch), [batch])

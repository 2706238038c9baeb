"""The experiments of a log folder, and a few facts about each: the run list and the Runs view."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorboard_plugin.blocks.protocol import Query
from tensorboard_plugin.blocks.routes.findings import Excerpts, findings, one_at_a_time
from tensorboard_plugin.blocks.runs import names
from tensorboard_plugin.blocks.runs.pool import RunPool
from tfsummaries._core.tags import EPOCH_MEAN, LOSS, LOSS_MEAN, TRAIN, split_run, validation_loss
from tfsummaries._export.columns import NumberColumn, RowBatch, TextColumn
from tfsummaries._export.delimited import csv_chunks

_SEVERITIES = ("error", "warning")
_QUICK_BYTES = 64 * 2**20  # The run list has no larger run read just for its mark.
_LOSSES = ("loss", "validation_loss")


def experiments(pool: RunPool) -> dict[str, Any]:
    return {**pool.discover(), "experiments": names.experiments(pool.names)}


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
    extents = tuple(map(pool.extent, experiment.runs[1:]))
    key = ("summary", experiment.runs, pool.state(experiment.runs[0]), extents)
    if (found := pool.cache.get(key)) is not None:
        return found
    unread = (pool.extent(run).size for run in experiment.runs if not pool.is_open(run))
    if quick and sum(unread) > _QUICK_BYTES:
        return {"health": "unread"}
    with one_at_a_time:
        found = _summarise(pool, experiment.runs, Excerpts(pool))
    pool.cache.put(key, found, len(str(found)))
    return found


def _summarise(pool: RunPool, phases: Sequence[str], runs: Excerpts) -> dict[str, Any]:
    diagnoses = [findings(pool, name, runs) for name in phases]
    found = [finding for diagnosis in diagnoses for finding in diagnosis["findings"]]
    first = next((f for worst in _SEVERITIES for f in found if f["severity"] == worst), None)
    verdict = diagnoses[0]["verdict"]
    # That a model has not learnt may be only a note, but such a run is not a healthy one.
    first = first or next(iter(found if verdict == "unlearnt" else ()), None)
    main = runs[phases[0]]
    held_out = [name for name in phases if split_run(name)[1] not in (TRAIN, "")]
    losses = {
        "loss": None if phases[0] in held_out else _last(main, _loss_tags(main)),
        "validation_loss": _last(main, [validation_loss(main.scalar_tags())]),
    }
    if held_out:
        validation = runs[min(held_out, key=lambda name: split_run(name)[1] != "validation")]
        losses["validation_loss"] = _last(validation, [validation.best_tag(LOSS)])
    layered = [name for name in phases if runs[name].kinds()]
    health = {"unknown": "unknown", "unlearnt": "warning"}.get(verdict, "fine")
    if first:
        health = "error" if first["severity"] == "error" else "warning"
    return {
        "health": health,
        "finding": first,
        "outcome": diagnoses[0]["outcome"],
        "layered": layered,
        "settings": {name: str(value) for name, value in main.hparams().items()},
        **losses,
    }


def _loss_tags(run: Any) -> list[str]:
    """A mean says more about where training ended than one batch does."""
    return [EPOCH_MEAN + LOSS, LOSS_MEAN, run.best_tag(LOSS)]


def _last(run: Any, tags: Sequence[str]) -> dict[str, Any] | None:
    """The latest point of these tags, the first among equals. As text, since JSON has no NaN."""
    curves = {tag: points for tag in tags if len((points := run.scalars(tag)).steps)}
    if not curves:
        return None
    tag = max(curves, key=lambda tag: curves[tag].steps[-1])
    points = curves[tag]
    return {"tag": tag, "step": int(points.steps[-1]), "value": repr(float(points.values[-1]))}


def runs_csv(pool: RunPool, query: Query) -> Iterator[bytes]:
    """A row for the experiment of each `run`, in the order given."""
    chosen = [_experiment(pool, run) for run in query.texts("run") or [query.text("run")]]
    found = [_summary(pool, experiment) for experiment in chosen]

    def texts(values: Sequence[str]) -> TextColumn:
        return TextColumn(values, np.arange(len(values)))

    def numbers(part: str, field: str, *, counts: bool = False) -> NumberColumn:
        cells = [(one[part] or {}).get(field) for one in found]
        values = np.array([np.nan if cell is None else float(cell) for cell in cells])
        return NumberColumn(values, np.array([cell is not None for cell in cells]), counts)

    batch: RowBatch = {"experiment": texts([experiment.name for experiment in chosen])}
    batch["health"] = texts([one["health"] for one in found])
    for field in ("rule", "block"):
        batch[field] = texts([(one["finding"] or {}).get(field, "") for one in found])
    batch["step"] = numbers("finding", "step", counts=True)
    for loss in _LOSSES:
        batch |= {loss: numbers(loss, "value"), f"{loss}_step": numbers(loss, "step", counts=True)}
    for name in dict.fromkeys(name for one in found for name in one["settings"]):
        batch[f"setting/{name}"] = texts([one["settings"].get(name, "") for one in found])
    return csv_chunks(list(batch), [batch])

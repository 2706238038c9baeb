"""Loss and metrics, with training and validation on one panel."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tfsummaries._core import schema, tags
from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._read import BUCKETS, InputError, built_in, recognise
from tfsummaries._views.figures import scales
from tfsummaries._views.figures.lines import Grid, Line, Panel
from tfsummaries._views.figures.page import COLOURS, Look, Page, chunks
from tfsummaries._views.losses import reported_loss, unit
from tfsummaries._views.thinning import polylines, reader_of
from tfsummaries._views.view import RunView

_COLUMNS, _ROWS = 3, 5
_PHASES = {"train": "-", "validation": "--", "test": ":"}
_BASELINE, _DATA_LOSS = "best constant prediction", "loss on the data alone"
_GUIDES: dict[str, Look] = {
    _BASELINE: {"color": "#777777", "linestyle": (0, (1, 1.5)), "linewidth": 1.0},
    _DATA_LOSS: {"color": COLOURS[3], "linewidth": 0.9},
}
_TASK_TAGS = (tags.TASK_LOSS, tags.TASK_BASELINE, tags.TASK_PENALTY)
_PENALTY_SHARE = 0.05  # of the loss, from which the loss on the data gets a line of its own
_BELOW_MEANS = 10  # single batches widen an axis to this factor below the least mean
_LOG_RANGE = 100  # a positive metric that spans this factor gets a log scale
_XAxis = Callable[[Ints], Array]  # from steps


@dataclasses.dataclass(frozen=True)
class MetricCurve:
    metric: str
    experiment: str
    phase: str
    x: Array
    y: Array
    broken: Mask
    faint: bool = False  # single batches, behind their means
    guide: str = ""  # a key of `_GUIDES`


def check_x(x: str | None) -> None:
    if x not in (None, "step", "epoch"):
        raise InputError(f"x must be 'step' or 'epoch', not {x!r}")


def metric_tags(view: RunView) -> list[str]:
    """Norms by block, and other per-tensor scalars, have figures of their own."""
    scalars = view.run.scalar_tags()
    if view.name_patterns:
        return [tag for tag in scalars if view.shows_name(tag)]
    conventions = [c for c in (*view.run.conventions, *built_in()) if c.statistic != BUCKETS]
    scalars = [tag for tag in scalars if tag != tags.EPOCH and not tags.is_block_norm(tag)]
    scalars = [t for t in scalars if not tags.is_marker(t) and not t.startswith(_TASK_TAGS)]
    if tags.is_evaluation(view.run.name, view.run.found_with, view.run.kinds()):
        # The norm of a whole pass cannot stand beside a batch's.
        scalars = [tag for tag in scalars if tag not in map(tags.norm_tag, schema.ACTIVATION_KINDS)]
    return [tag for tag in scalars if recognise(tag, conventions) is None]


def metrics(views: Sequence[RunView], by_epoch: bool = False) -> list[Page]:
    found, segments = [], {}
    for experiment, members in _experiments(views).items():
        for view in members:
            x_of = functools.partial(_in_epochs, view, members) if by_epoch else _in_steps
            found += [*_curves(view, experiment, x_of), *_guides(view, experiment, x_of)]
            if starts := view.segment_starts():
                segments[experiment] = x_of(np.array(starts)).tolist()
    pages = []
    for experiments in chunks(list(dict.fromkeys(c.experiment for c in found)), len(COLOURS)):
        panels = _panels([curve for curve in found if curve.experiment in experiments], experiments)
        rows = chunks(panels, 2 if len(panels) in (2, 4) else _COLUMNS)
        height = 1.3 if rows and len(rows[0]) == _COLUMNS else 1.8
        marks = sorted({x for name in experiments for x in segments.get(name, ())})
        grid = Grid(_ROWS, height, (5, 5), ("epoch" if by_epoch else "step", ""), marks)
        note = "A faint line is single batches." if any(c.faint for c in found) else ""
        pages += grid.pages("metrics", rows, note)
    return pages


def _experiments(views: Sequence[RunView]) -> dict[str, list[RunView]]:
    """The runs of each training, by what the legend calls it."""
    found: dict[str, list[RunView]] = {}
    for view in views:
        name = tags.split_run(view.run.name)[0]
        found.setdefault(name or ("run" if view.reference else ""), []).append(view)
    if views and (reference := views[0].reference):
        own = tags.split_run(reference.name)[0]
        found["the reference" if "reference" in found else "reference"] = [
            dataclasses.replace(views[0], run=run, reference=None)
            for name, run in reference.found_with.items()
            if tags.split_run(name)[0] == own
        ]
    return found


def _line(view: RunView, tag: str, x_of: _XAxis) -> tuple[Array, Array, Mask]:
    series = view.run.scalars(tag, view.step_range)
    ((steps, y, broken),) = polylines(series.steps, 1, reader_of(series.values))
    return x_of(steps), y, broken


def _curves(view: RunView, experiment: str, x_of: _XAxis) -> Iterator[MetricCurve]:
    scalars = metric_tags(view)
    # The monitor's dense mean of a loss takes the place of its means by epoch.
    means = tags.dense_curves(scalars)
    losses = {tag: name for name, tag in means.items()}
    for tag in scalars:
        metric, phase = tags.split_tag(losses.get(tag, tag))
        phase = phase or tags.split_run(view.run.name)[1]
        has_means = tag in means or tags.EPOCH_MEAN + tag in scalars
        if tag in (tags.EPOCH_MEAN + name for name in means):
            continue
        line = _line(view, tag, x_of)
        if len(line[0]) and not (has_means and phase not in ("", "train")):
            name = metric.removeprefix(tags.EPOCH_MEAN)
            yield MetricCurve(name, experiment, phase, *line, has_means)


def _guides(view: RunView, experiment: str, x_of: _XAxis) -> Iterator[MetricCurve]:
    """The baseline of each output's loss, and the loss without regularisation."""
    if tags.is_evaluation(view.run.name, view.run.found_with, view.run.kinds()):
        return

    def guide(tag: str, output: str, name: str) -> MetricCurve:
        x, y, broken = _line(view, tag, x_of)
        metric, y = reported_loss(view.run, output), y * unit(view.run, output)
        return MetricCurve(metric, experiment, "", x, y, broken, guide=name)

    for tag in view.run.scalar_tags():
        output = tag.removeprefix(tags.TASK_BASELINE)
        if output != tag and len((curve := guide(tag, output, _BASELINE)).x):
            yield curve
    penalty, loss = (view.run.scalars(t).values for t in (tags.TASK_PENALTY, tags.TASK_LOSS))
    least = _PENALTY_SHARE * unit(view.run)
    if len(penalty) and len(loss) and abs(penalty).max() > least * abs(loss).max():
        yield guide(tags.TASK_LOSS, "", _DATA_LOSS)


def _rank(metric: str) -> int:
    if tags.is_housekeeping(metric):
        return 2
    return 0 if "loss" in metric.lower() else 1


def _in_steps(steps: Ints) -> Array:
    return steps.astype(float)


def _in_epochs(view: RunView, siblings: Sequence[RunView], steps: Ints) -> Array:
    """An unfinished epoch is taken to be as long as the last one."""
    series = max((v.run.scalars(tags.EPOCH) for v in siblings), key=lambda s: len(s.steps))
    ends, counts = [0.0], [0.0]  # the steps at which the count of epochs rose, and those counts
    for step, count in zip(series.steps.tolist(), series.values.tolist(), strict=True):
        if count > counts[-1] and step > ends[-1] and np.isfinite(count):
            ends.append(step)
            counts.append(count)
    if len(ends) == 1:
        raise InputError(
            f"--x epoch: run {view.run.name!r} has no finished epoch (the scalar 'epoch' of its "
            "training run tells); use --x step"
        )
    rate = (counts[-1] - counts[-2]) / (ends[-1] - ends[-2])
    return np.asarray(np.interp(steps, ends, counts) + np.maximum(steps - ends[-1], 0) * rate)


def _panels(curves: Sequence[MetricCurve], experiments: Sequence[str]) -> list[Panel]:
    """One for each metric. A guide alone makes none."""
    phased = {curve.experiment for curve in curves if curve.phase}
    lines: dict[str, list[Line]] = {}
    for curve in sorted(curves, key=lambda curve: (bool(curve.guide), _rank(curve.metric))):
        if curve.metric in lines or not curve.guide:
            look, label = _look(curve, experiments, curve.experiment in phased)
            line = Line(curve.x, curve.y, curve.broken, look, label, curve.faint)
            lines.setdefault(curve.metric, []).append(line)
    return [Panel(metric, own, _scale(own)) for metric, own in lines.items()]


def _look(curve: MetricCurve, experiments: Sequence[str], has_phases: bool) -> tuple[Look, str]:
    """With its label, which says "train" for no phase only if its experiment has other phases."""
    if curve.guide:
        return _GUIDES[curve.guide] | ({"marker": ""} if len(curve.x) > 1 else {}), curve.guide
    phase = curve.phase or "train"
    label = phase if has_phases else ""
    if len(experiments) == 1:
        return {"color": COLOURS[list(_PHASES).index(phase)]}, label
    look = {"color": COLOURS[experiments.index(curve.experiment)], "linestyle": _PHASES[phase]}
    return look, f"{curve.experiment or '.'} {label}".strip()


def _scale(lines: Sequence[Line]) -> scales.Scale:
    values = np.concatenate([line.y for line in lines])
    means = np.concatenate([[], *(line.y for line in lines if not line.faint)])
    finite, least = values[np.isfinite(values)], np.fmin.reduce(means, initial=np.nan)
    if least > 0:  # one easy batch with a loss of 1e-6 would flatten all the rest
        finite = np.maximum(finite, least / _BELOW_MEANS)
    log = bool(finite.size and 0 < finite.min() < finite.max() / _LOG_RANGE)
    return scales.fit(finite, log)

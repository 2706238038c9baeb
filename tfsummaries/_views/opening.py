"""From the options that the functions and the commands share to runs, and to views of them."""

import os
from collections.abc import Iterable, Sequence

from tfsummaries._core import blocks, tags
from tfsummaries._core.errors import compile_patterns, select, unknown
from tfsummaries._export.filters import Filters, Patterns
from tfsummaries._read import InputError, Logdirs, Run, StepRange, find_runs, parse_convention
from tfsummaries._views.feedback import progress, warn
from tfsummaries._views.view import RunView

Folder = str | os.PathLike[str]
Steps = int | tuple[int | None, int | None] | StepRange | None

_MOST_NAMED = 5


def choose_runs(logdir: Logdirs, run: Patterns, tag_patterns: Patterns) -> dict[str, Run]:
    """The runs in whose names a pattern of `run` is found, not yet read."""
    texts = [tag_patterns] if isinstance(tag_patterns, str) else tag_patterns or ()
    conventions = [parse_convention(text) for text in texts]
    runs = find_runs(logdir, conventions=conventions, on_error=warn)
    return {name: runs[name] for name in select("run", run, runs)}


def open_runs(logdir: Logdirs, run: Patterns, tag_patterns: Patterns) -> dict[str, Run]:
    """`choose_runs`, then reads them and warns of damaged files."""
    runs = _indexed(choose_runs(logdir, run, tag_patterns))
    check_tag_patterns(list(runs.values()))
    return runs


def check_tag_patterns(runs: Sequence[Run]) -> None:
    """A misspelt name for the loss is an error: a verdict on another tag would mislead."""
    conventions = runs[0].conventions if runs else ()
    known = [t for run in runs if conventions for t in (*run.scalar_tags(), *run.histogram_tags())]
    for convention in conventions:
        if not any(map(convention.pattern.fullmatch, known)):
            error = unknown("whole tag", convention.pattern.pattern, known)
            problem = f"the tag pattern for {convention.kind}: {error}"
            if convention.kind in tags.USUAL_SCALARS:
                raise InputError(problem)
            warn(problem)


def _indexed(runs: dict[str, Run]) -> dict[str, Run]:
    with progress("Reading", sum(one.size() for one in runs.values())) as advance:
        for one in runs.values():
            one.refresh(advance)
    for one in runs.values():
        warn(*one.notices())
    return runs


def open_training_run(role: str, folder: Folder, tag_patterns: Patterns) -> Run:
    """The one run in a folder that is no evaluation of another. `role` names it in an error."""
    runs = _indexed(choose_runs(folder, None, tag_patterns))
    names = [name for name, run in runs.items() if not tags.is_evaluation(name, runs, run.kinds())]
    # Keras' own callback leaves a few values in the folder above `train`.
    names = [name for name in names if tags.split_run(name)[1] == tags.TRAIN] or names or [*runs]
    if len(names) > 1:
        listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")
        raise InputError(
            f"the {role}'s folder holds {len(names)} runs ({listed}); give one of them"
        )
    return runs[names[0]]


def open_views(
    logdir: Logdirs,
    run: Patterns,
    tag_patterns: Patterns,
    block: Patterns,
    name: Patterns,
    regroup: blocks.BlocksOption,
    steps: Steps = None,
    reference: Folder | None = None,
) -> list[RunView]:
    """What a table, a figure or a report is to show."""
    rule = None if regroup is None else blocks.block_rule(regroup)
    patterns = compile_patterns("block", block), compile_patterns("name", name)
    step_range = Filters(steps=steps).steps
    runs = open_runs(logdir, run, tag_patterns)
    other = None if reference is None else open_training_run("reference", reference, tag_patterns)
    return [RunView(one, rule, *patterns, step_range, other) for one in runs.values()]


def check_names(
    views: Sequence[RunView],
    tables: Sequence[str],
    kinds: Sequence[str] = (),
    other_names: Iterable[str] = (),
) -> None:
    """Raises if a kind or a pattern matches nothing in these tables, and suggests near names."""
    found = [(view, kind, t) for view in views for t in tables for kind in view.run.kinds(t)]
    known = [kind for _, kind, _ in found]
    for kind in kinds:
        if kind not in known:
            raise unknown("recorded kind", kind, known)
    rows = [
        (view, row)
        for view, kind, table in found
        if not kinds or kind in kinds
        for row in view.run.rows(kind, table, blocks=view.grouping)
    ]
    block_names = [name for view, row in rows for name in view.block_names(row.block)]
    names = [name for view, row in rows for name in (row.name, view.tensor_label(row.name))]
    select("block", views[0].block_patterns, block_names)
    select("name", views[0].name_patterns, [*names, *other_names])

"""Comparison: where a run parts from a reference, with the cause ahead of what it spreads to."""

import numpy as np

from tfsummaries._compare import onsets
from tfsummaries._compare.difference import SETTING, Difference, parting
from tfsummaries._compare.gaps import nearest_steps
from tfsummaries._compare.matching import match_runs
from tfsummaries._compare.settings import settings, structure
from tfsummaries._core import tags
from tfsummaries._read import InputError, Run

__all__ = ["SETTING", "Difference", "compare_runs", "match_runs", "nearest_steps", "parting"]


def compare_runs(run: Run, reference: Run) -> list[Difference]:
    """Of two training runs, each with the validation run that was found beside it.

    Settings come first, then layers that are set up otherwise or that only one side has, then
    each block's first difference in training. Raises `InputError` if nothing can be compared.
    """
    matching = match_runs(run, reference)
    with np.errstate(all="ignore"):  # NaN and infinity are data here
        judged = [onsets.of_tensors(run, reference, matching), onsets.of_loss(run, reference)]
        ours, theirs = _validation(run), _validation(reference)
        if ours and theirs:
            judged.append(onsets.of_loss(ours, theirs, evaluation=True))
        found = [*settings(run, reference), *structure(matching)]
    if not parting(found) and all(part is None for part in judged):
        raise InputError(
            "the runs have no loss and no statistic of a tensor in common, or not at steps near "
            "each other; `tfsummaries list` shows what each holds"
        )
    first: dict[tuple[str, str], Difference] = {}
    for onset in sorted(onset for part in judged for onset in part or ()):
        difference = onset.difference
        place = difference.block, "" if difference.block else difference.name
        first.setdefault(place, difference)
    return [*found, *first.values()]


def _validation(run: Run) -> Run | None:
    name = tags.validation_run(run.name, run.found_with)
    return run.found_with[name] if name and tags.split_run(run.name)[1] == tags.TRAIN else None

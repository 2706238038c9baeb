"""What `check` has looked at, and how each came out."""

from collections.abc import Iterator, Sequence

from tfsummaries._core import task
from tfsummaries._diagnose.case import Case
from tfsummaries._diagnose.evidence import ACCURACY
from tfsummaries._diagnose.finding import Finding
from tfsummaries._diagnose.heads import rows_of_part

PASSED, FAILED, NOT_APPLICABLE, NO_TIME = "passed", "failed", "not applicable", "no time"
DOUBTFUL = "doubtful"  # there is a note
INCONCLUSIVE = "inconclusive"  # the trial ran, and allows no answer
_METRIC = "The accuracy agrees with the predictions"
_BATCHES = "Batches differ"

# By question: the rules that fail it, and the parts of the table `task` that it needs one of.
_CHECKS = {
    "The output, the loss and the labels fit each other": ("output_mismatch", task.DATA_LOSS),
    "The labels vary, and agree with each other": ("bad_labels", task.DATA_LOSS),
    "The labels cannot be read off the inputs": ("label_leak", task.COLUMN, task.SHIFT),
    "The inputs and targets have a usual scale": ("input_scale target_scale", task.INTEGER),
    _BATCHES: ("repeated_data data_order", task.TWINS),
    _METRIC: ("misleading_metric", task.CORRECT),
    "Rare classes are predicted too": ("class_imbalance", task.CONFUSION),
    "An output depends on its own example alone": ("batch_mixing", task.ON_OTHERS),
    "Each input, and a sequence's order, has an effect": (
        "unused_input",
        task.ON_INPUT,
        task.ON_ORDER,
    ),
}


def of(case: Case, findings: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    """Empty for a run that is not `check`'s."""
    if not (trials := case.trials):
        return
    found = [own for finding in findings for own in (finding, *finding.consequences)]
    for question, (rules, *parts) in _CHECKS.items():
        severities = {finding.severity for finding in found if finding.rule in rules.split()}
        applies = any(rows_of_part(case.evidence, part) for part in parts)
        applies &= question != _METRIC or bool(case.evidence.curves[ACCURACY])
        if question == _BATCHES and case.losses.held_out:
            question += ", and validation has its own examples"
        if severities:
            yield question, DOUBTFUL if severities == {"note"} else FAILED
        else:
            yield question, PASSED if applies else NOT_APPLICABLE
    is_wrong = any(f.tried and f.fix and "learning rate" in f.fix for f in found)
    is_wrong |= trials.rate_change == "lower_rate"
    is_right = not is_wrong if is_wrong or trials.some_rate_works else None
    answers = {
        "The model can fit one batch": ("one_batch", trials.fits_one_batch),
        "It does better with its inputs than without": ("without_inputs", trials.uses_inputs),
        "The learning rate is among those that work": ("rates", is_right),
    }
    for question, (name, answer) in answers.items():
        has_run = bool(trials.rates) if name == "rates" else name in trials.results
        missing = INCONCLUSIVE if has_run else NOT_APPLICABLE
        missing = NO_TIME if trials[f"no_time/{name}"] == 1 else missing
        yield question, missing if answer is None else PASSED if answer else FAILED

"""The last activation, the loss and the labels, which must fit each other."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tfsummaries._core import task
from tfsummaries._diagnose.case import Case, NoData, Span, Stage, Symptom, symptom
from tfsummaries._diagnose.evidence import ACCURACY
from tfsummaries._diagnose.finding import FAR_FROM_FITTED, Severity
from tfsummaries._diagnose.heads import Head

_PROBABILITIES = ("softmax", "sigmoid")
_RANGES = {
    **dict.fromkeys((*_PROBABILITIES, "hard_sigmoid"), (0.0, 1.0)),
    **dict.fromkeys(("tanh", "softsign", "hard_tanh"), (-1.0, 1.0)),
    **dict.fromkeys(("relu", "softplus", "exponential"), (0.0, np.inf)),
    "relu6": (0.0, 6.0),
    "elu": (-1.0, np.inf),
}
_ROUNDING = 0.02  # of probabilities and their sums, in 16 bits too
_LABEL_NOISE = 0.3  # that recipes for GANs add to 0 and 1
_PER_CLASS = 10  # labels, for the lack of one class to be no accident
_MOST_CLASSES = 100  # whole numbers beyond this are more likely amounts than classes
_OUT_OF_REACH = 0.1  # of the labels' range


@dataclasses.dataclass(frozen=True)
class Clash:
    found: str
    advice: str
    is_certain: bool = True  # else it can be meant, and only a poor result makes it a warning


def output_mismatch(case: Case) -> Iterator[Symptom]:
    if not case.learning.heads:
        yield from _without_labels(case)
    for head in case.learning.heads:
        clashes = [clash for check in _CHECKS if (clash := check(case, head))]
        if not (clash := min(clashes, key=lambda clash: not clash.is_certain, default=None)):
            continue
        message = clash.found
        severity: Severity | None = "warning" if clash.is_certain else case.harm()
        if not clash.is_certain and np.isfinite(case.learning.share):
            message += f" In the end {case.learning.score}."
        if severity:
            labels, output = head.labels, head.output
            yield symptom(
                case.from_start(severity),
                Stage.MISMATCH if clash.is_certain else Stage.MODEL,  # after faults of the data
                case.layer(output.row.layer) if output.row.layer else output.row.name,
                f"{message} {clash.advice}",
                label_min=labels.low,
                label_max=labels.high,
                output_min=output.low,
                output_max=output.high,
            )


def _without_labels(case: Case) -> Iterator[Symptom]:
    outputs = case.sound("activation")
    if not (outputs and outputs.rows[-1].function == "softmax"):
        raise NoData("labels")
    if (outputs["min"][:, -1] < 1 - _ROUNDING).any() or len(outputs.rows[-1].shape or ()) < 2:
        raise NoData("labels")
    row = outputs.rows[-1]
    message = f"{row.name} is a softmax over one unit, so its output is always 1. Use a sigmoid."
    span = Span.at(outputs.steps, 0, len(outputs.steps) - 1)
    yield symptom(span, Stage.MISMATCH, ("activation", row), message, output_min=1, output_max=1)


def _label_range(head: Head) -> str:
    kind = "whole numbers " if head.labels.is_whole_numbers else ""
    return f"the labels are {kind}from {head.labels.low:.3g} to {head.labels.high:.3g}"


def _is_probability(head: Head) -> bool:
    return head.labels.low >= -_ROUNDING and head.labels.high <= 1 + _ROUNDING


def _suitable(head: Head) -> str:
    """The output and the loss that these labels ask for."""
    labels = head.labels
    if labels.is_whole_numbers and labels.low >= 0 and 2 <= labels.high <= _MOST_CLASSES:
        return (
            f"If they are classes, use a softmax over {labels.high + 1:.0f} units with "
            f"{task.SPARSE}; if amounts, one linear unit with {task.SQUARED}."
        )
    return f"Use a linear output with {task.SQUARED}, or scale the labels to between 0 and 1."


def _one_unit(case: Case, head: Head) -> Clash | None:
    if head.output.width != 1 or head.labels.row.setting("axis") not in ("", "-1"):
        return None
    if head.output.row.function == "softmax" and head.output.low >= 1 - _ROUNDING:
        found = f"{head.name} is a softmax over one unit, so its output is always 1."
        advice = "Use a sigmoid."
    elif head.loss in (task.SPARSE, *task.CATEGORICAL, "cosine_similarity"):
        found = f"{head.name} has one unit, and {head.loss} needs several to compare."
        advice = "Use a sigmoid."
    else:
        return None
    if not _is_probability(head):
        return Clash(f"{found} And {_label_range(head)}.", _suitable(head))
    if head.loss in (task.SPARSE, *task.CATEGORICAL, "cosine_similarity"):
        advice = f"Use a sigmoid with {task.BINARY[0]}."
    return Clash(found, advice)


def _binary_labels(case: Case, head: Head) -> Clash | None:
    if head.loss not in task.BINARY or _is_probability(head):
        return None
    labels = head.labels
    found = f"{head.loss} needs labels between 0 and 1, and {_label_range(head)}."
    if labels.low >= -_LABEL_NOISE and labels.high <= 1 + _LABEL_NOISE:
        return Clash(found, "Clip the labels to between 0 and 1.", is_certain=False)
    # Only labels that all lie at the two ends of their range have so large a variance.
    mean = labels.whole.value
    if labels.whole.variance[0] >= 0.99 * (labels.high - mean) * (mean - labels.low) > 0:
        return Clash(found, f"Map the labels {labels.low:.3g} and {labels.high:.3g} to 0 and 1.")
    if head.may_be_masked and labels.is_whole_numbers and labels.high <= 1:
        return None  # a negative number marks the labels that are missing
    if (labels.width or 0) > 1 or len(labels.row.shape or ()) > 2:
        return Clash(
            found,
            f"Scale the labels to between 0 and 1, or use a linear output with {task.SQUARED}.",
        )
    return Clash(found, _suitable(head))


def _class_numbers(case: Case, head: Head) -> Clash | None:
    labels, classes = head.labels, head.output.width
    if head.loss != task.SPARSE or not classes:
        return None
    if not labels.is_whole_numbers:
        found = f"{head.loss} needs class numbers, and {_label_range(head)}, with fractions."
        return Clash(found, f"Use one linear unit with {task.SQUARED}, or pass the class numbers.")
    ignored = float(labels.row.setting("ignore_class") or "nan")
    if not any(
        label != ignored and not 0 <= label < classes for label in (labels.low, labels.high)
    ):
        return None
    found = (
        f"{head.name} has {classes} units, for classes 0 to {classes - 1}, and "
        f"{_label_range(head)}."
    )
    if labels.low > 0 and labels.high - labels.low < classes:
        return Clash(found, f"Subtract {labels.low:.0f} from the labels.")
    if labels.low < 0:
        return Clash(found, f"Number the classes from 0, or pass ignore_class={labels.low:.0f}.")
    return Clash(found, f"Give it {labels.high + 1:.0f} units.")


def _one_of_several(case: Case, head: Head) -> Clash | None:
    """A softmax and a categorical loss share out a total of 1."""
    sums, is_softmax = head.labels.part(task.ROW_SUM), head.output.row.function == "softmax"
    if not sums or not (head.loss in task.CATEGORICAL or (is_softmax and head.loss in _KNOWN)):
        return None
    which = f"{head.name} is a softmax, whose outputs" if is_softmax else f"for {head.loss} they"
    found = (
        f"An example's labels sum to {sums.value:.3g} +/- {sums.spread:.2g}, and {which} sum to 1."
    )
    if not _is_probability(head):
        advice = f"Use a linear output with {task.SQUARED}, or pass one-hot labels."
        return Clash(found, advice, not case.learning.is_a_game)
    # Sums of 0 and 1 are one-hot labels with padding. Their variance is no more than this.
    if sums.value > 1 + _ROUNDING or sums.variance[0] > sums.value * (1 - sums.value) + _ROUNDING:
        advice = f"For labels that can hold together, use a sigmoid with {task.BINARY[0]}."
        return Clash(found, advice, head.labels.is_whole_numbers)
    return None


def _rows_without_a_class(case: Case, head: Head) -> Clash | None:
    """One-hot coding gives a row of zeros for a class number that is too high."""
    labels, missing = head.labels, 1 - head.labels.part(task.ROW_SUM).value
    is_one_hot = head.loss in task.CATEGORICAL and labels.is_whole_numbers and labels.low == 0
    if not is_one_hot or len(labels.row.shape or ()) != 2 or not missing > _ROUNDING:
        return None
    if labels.features.mean[0] > 0 or labels.features.count < _PER_CLASS * (labels.width or 0):
        return None  # examples without a label can be meant
    found = f"{missing:.0%} of the one-hot labels are all zeros, and none is of class 0."
    return Clash(found, "Number the classes from 0 before they are coded.")


def _dropped_outputs(case: Case, head: Head) -> Clash | None:
    dropped = head.output.column("zero_fraction")[0]
    if not head.output.row.layer_type.endswith("Dropout") or not dropped > 0:
        return None
    found = f"{head.name} sets {dropped:.0%} of the model's outputs to 0, and rescales the rest."
    return Clash(found, "Move the dropout ahead of the last layer.", _takes_probabilities(head))


def _takes_probabilities(head: Head) -> bool:
    takes_them = head.is_classifier or head.loss == "kl_divergence"
    return takes_them and not (head.has("from_logits") or head.has("finds_logits"))


def _not_probabilities(case: Case, head: Head) -> Clash | None:
    row, output = head.output.row, head.output
    if not _takes_probabilities(head):
        return None
    outside = output.low < -_ROUNDING or output.high > 1 + _ROUNDING
    unbounded = _RANGES.get(row.function) != (0, 1) and (row.function or row.linear_depth)
    if not outside and not (unbounded and "Dropout" not in row.layer_type):
        return None
    wanted = "sigmoid" if head.loss in task.BINARY else "softmax"
    makes = f"ends in {row.function}" if row.function else "has no activation"
    found = (
        f"{head.loss} expects probabilities, and {head.name} {makes}: its outputs run from "
        f"{output.low:.3g} to {output.high:.3g}."
    )
    if row.function:
        return Clash(found, f"Use a {wanted} in place of {row.function}.")
    return Clash(found, f"Use a {wanted}, or give the loss from_logits=True.")


def _squashed_logits(case: Case, head: Head) -> Clash | None:
    """Logits that are bounded cannot give a confident prediction."""
    row = head.output.row
    if head.has("from_logits") and not head.has("finds_logits"):
        sums = head.output.part(task.ROW_SUM)
        function = row.function
        # A reshape or an op of the user's own can hide the function, but not its range.
        if not function and not row.linear_depth and 0 <= head.output.low <= head.output.high <= 1:
            function = "softmax" if abs(sums.value - 1) + sums.spread < _ROUNDING else "sigmoid"
        if function in _RANGES:
            found = f"The loss has from_logits=True, and {head.name} already ends in {function}."
            advice = f"Remove the {function}"
            advice += ", or pass from_logits=False." if function in _PROBABILITIES else "."
            return Clash(found, advice, is_certain=False)
    layers = case.tensors("activation").rows
    last = next((n for n, layer in enumerate(layers) if layer.name == row.layer), 0)
    if last and row.function in _PROBABILITIES and row.layer_type in ("Activation", "Softmax"):
        before = layers[last - 1]
        if before.function in _RANGES and before.shape == layers[last].shape:
            found = (
                f"{head.name} applies a {row.function} to the {before.function} of {before.name}."
            )
            twice = before.function in _PROBABILITIES or row.function == "sigmoid"
            return Clash(
                found,
                f"Remove the {before.function} of {before.name}.",
                twice and head.is_classifier,
            )
    return None


def _out_of_reach(case: Case, head: Head) -> Clash | None:
    function, labels = head.output.row.function, head.labels
    is_known = head.loss in (*task.REGRESSIONS, *_HINGES)
    if function not in _RANGES or not (is_known or head.misfit >= FAR_FROM_FITTED):
        return None
    low, high = _RANGES[function]
    reach = f"from {low:g} to {high:g}" if high < np.inf else f"of {low:g} and more"
    found = f"{head.name} ends in {function}, which gives values {reach}"
    if head.loss in _HINGES:
        found += f", and {head.loss} asks for -1 or less and for 1 or more."
        return Clash(found, "Use a linear output.") if low == 0 else None
    slack = _OUT_OF_REACH * (labels.high - labels.low)
    near = (
        labels.whole.value - 2 * labels.whole.spread,
        labels.whole.value + 2 * labels.whole.spread,
    )
    if (labels.low < low - slack and near[0] < low) or (
        labels.high > high + slack and near[1] > high
    ):
        advice = "Use a linear output, or scale the labels into that range."
        return Clash(f"{found}, and {_label_range(head)}.", advice, is_known)
    if function == "relu" and (head.output.column("max")[-2:] == 0).all() and labels.high > 0:
        found = f"{head.name} ends in relu and gives only zeros, which pass no gradient back."
        return Clash(found, "Use a linear output.", is_certain=False)
    return None


def _broadcast(case: Case, head: Head) -> Clash | None:
    shapes = [data.row.shape or () for data in (head.labels, head.output)]
    sizes = [[n for n in shape[1:] if n != 1] for shape in shapes]
    if head.loss not in task.REGRESSIONS or None in (*sizes[0], *sizes[1]) or sizes[0] == sizes[1]:
        return None
    found = (
        f"The labels have the shape {shapes[0]} and the output {shapes[1]}, so {head.loss} "
        "compares each label with several outputs, or each output with several labels."
    )
    units, labels = head.output.width or 0, head.labels
    if not sizes[0] and labels.is_whole_numbers and labels.low >= 0 and 1 <= labels.high < units:
        return Clash(found, f"For class numbers, use a softmax with {task.SPARSE}.")
    if len(sizes[1]) > len(sizes[0]) and len(shapes[1]) > 2:
        return Clash(
            found, "Flatten or pool ahead of the last layer, to give it the labels' shape."
        )
    return Clash(found, f"Give {head.name} {labels.width} unit{'' if labels.width == 1 else 's'}.")


def _classes_as_amounts(case: Case, head: Head) -> Clash | None:
    labels, function = head.labels, head.output.row.function
    if head.loss not in task.REGRESSIONS or not labels.is_whole_numbers or labels.low < 0:
        return None
    # One sigmoid unit learns well enough from a squared error.
    if (
        labels.high == 1
        and function in _PROBABILITIES
        and (labels.width, head.loss) != (1, task.SQUARED)
    ):
        wanted = task.CATEGORICAL[0] if function == "softmax" else task.BINARY[0]
        found = f"The labels are classes, and {head.loss} gives a {function} little gradient."
        return Clash(found, f"Use {wanted}.", is_certain=False)
    if 2 <= labels.high <= _MOST_CLASSES and labels.width == 1 and case.evidence.curves[ACCURACY]:
        found = f"The model reports an accuracy, and {head.loss} takes its labels for amounts."
        return Clash(found, _suitable(head), is_certain=False)
    return None


_HINGES = ("hinge", "squared_hinge")
_KNOWN = (*task.BINARY, *task.REGRESSIONS)
# The first that is certain is reported, so wrong labels come ahead of the outputs made for them.
_CHECKS: tuple[Callable[[Case, Head], Clash | None], ...] = (
    _one_unit,
    _binary_labels,
    _class_numbers,
    _broadcast,
    _one_of_several,
    _rows_without_a_class,
    _dropped_outputs,
    _not_probabilities,
    _squashed_logits,
    _out_of_reach,
    _classes_as_amounts,
)

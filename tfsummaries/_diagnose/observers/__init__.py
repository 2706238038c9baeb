"""The observers: for each rule, a function from a `Case` to the facts that the rule rests on.

One may raise `NoData`. What its facts mean is for the table in causes.py to say.
"""

from collections.abc import Callable, Iterable

from tfsummaries._diagnose.case import Case
from tfsummaries._diagnose.observation import Observation
from tfsummaries._diagnose.observers import (
    backward,
    data,
    float16,
    forward,
    model,
    non_finite,
    outputs,
    result,
    spike,
    updates,
)

Observe = Callable[[Case], Iterable[Observation]]

_BY_SCOPE: dict[str, tuple[Observe, ...]] = {
    # A run keeps only the latest description of its task.
    "last segment": (
        outputs.output_mismatch,
        data.input_scale,
        data.target_scale,
        data.data_order,
        data.split_mismatch,
        model.penalty_dominates,
        model.no_nonlinearity,
        model.batch_norm_lag,
        result.overfitting,
        result.undertrained,
        result.not_learning,
    ),
    "each segment": (
        backward.vanishing_gradient,
        backward.exploding_gradient,
        forward.vanishing_activation,
        forward.exploding_activation,
        forward.dead_units,
        forward.saturation,
        updates.update_too_small,
        updates.update_too_large,
        backward.no_gradient,
        forward.residual_imbalance,
        spike.spike,
        result.setback,
    ),
    "run": (non_finite.non_finite, float16.float16_range),
}
# By rule: the function of that name, and the stretches of a run that it is given.
OBSERVERS = {f.__name__: (f, scope) for scope, each in _BY_SCOPE.items() for f in each}

"""The rules. Each takes a `Case`, and yields its symptoms or raises `NoData`."""

from collections.abc import Callable, Iterable

from tfsummaries._diagnose.case import Case, Symptom
from tfsummaries._diagnose.rules.activations import exploding_activation, vanishing_activation
from tfsummaries._diagnose.rules.float16 import float16_range
from tfsummaries._diagnose.rules.gradients import exploding_gradient, vanishing_gradient
from tfsummaries._diagnose.rules.no_gradient import no_gradient
from tfsummaries._diagnose.rules.non_finite import non_finite
from tfsummaries._diagnose.rules.residual import residual_imbalance
from tfsummaries._diagnose.rules.spike import spike
from tfsummaries._diagnose.rules.units import dead_units, saturation
from tfsummaries._diagnose.rules.update_large import update_too_large
from tfsummaries._diagnose.rules.update_small import update_too_small

Rule = Callable[[Case], Iterable[Symptom]]

RULES: tuple[Rule, ...] = (
    non_finite,
    vanishing_gradient,
    exploding_gradient,
    vanishing_activation,
    exploding_activation,
    dead_units,
    saturation,
    update_too_small,
    update_too_large,
    no_gradient,
    residual_imbalance,
    spike,
    float16_range,
)

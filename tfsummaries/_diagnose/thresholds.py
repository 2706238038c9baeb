"""The numbers that a user can replace. docs/diagnosis.md gives the reason for each.

The other constants stand beside the code that uses them.
"""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Thresholds:
    patience_steps: float = 10
    passing_share: float = 0.2
    learnt_loss_share: float = 0.5
    fair_trial_steps: float = 100
    fitted_share: float = 0.15
    poor_share: float = 0.6
    unlearnt_share: float = 0.99
    input_scale_factor: float = 20
    target_scale_factor: float = 100
    offset_factor: float = 10
    sorted_share: float = 0.4
    split_factor: float = 3
    batch_norm_lag: float = 0.3
    worse_share: float = 0.15
    vanishing_gradient_factor: float = 1e3
    exploding_gradient_factor: float = 1e3
    gradient_growth_factor: float = 100
    vanishing_activation_factor: float = 1e3
    exploding_activation_factor: float = 100
    dead_share: float = 0.75
    saturated_share: float = 0.5
    lost_share: float = 0.95
    small_update_ratio: float = 1e-5
    large_update_ratio: float = 0.3
    block_update_factor: float = 30
    residual_factor: float = 10
    spike_deviations: float = 6
    spike_loss_factor: float = 3
    spike_gradient_factor: float = 10
    subnormal_share: float = 0.9
    headroom_factor: float = 8
    loss_scale_factor: float = 1024


def with_overrides(overrides: Mapping[str, float] | None) -> Thresholds:
    """The defaults with some values replaced, or an error that names the bad entry."""
    if overrides is None:
        return Thresholds()
    if not isinstance(overrides, Mapping):
        raise TypeError(f"thresholds must be a {{name: number}} mapping, not {overrides!r}")
    names = [field.name for field in dataclasses.fields(Thresholds)]
    for name, value in overrides.items():
        if name not in names:
            near = difflib.get_close_matches(str(name), names) or names
            raise ValueError(f"unknown threshold {name!r}; choose from {', '.join(near)}")
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"threshold {name} must be a number, not {value!r}")
        if not 0 < float(value) < math.inf:
            raise ValueError(f"threshold {name} must be positive and finite, not {value!r}")
        if name.endswith("_share") and float(value) > 1:
            raise ValueError(f"threshold {name} is a share and cannot exceed 1, not {value!r}")
        if name.endswith("_factor") and float(value) <= 1:
            raise ValueError(f"threshold {name} is a factor and must exceed 1, not {value!r}")
    return Thresholds(**{name: float(value) for name, value in overrides.items()})

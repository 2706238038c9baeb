"""See inside TensorFlow training: which block is at fault, and since when.

Names load on first use, so that reading logs never imports TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfsummaries._diagnose import diagnose
    from tfsummaries._monitor import Monitor, MonitorCallback
    from tfsummaries._probe import probe
    from tfsummaries._read import read
    from tfsummaries._record.ops import (
        activation,
        activation_gradients,
        gradients,
        histogram,
        image,
        residual,
        scalar,
        updates,
        weights,
    )
    from tfsummaries._record.schedules import at_steps, every_seconds, powers_of_two
    from tfsummaries._record.v1 import merge

__version__ = "0.1.0"

__all__ = [
    "Monitor",
    "MonitorCallback",
    "activation",
    "activation_gradients",
    "at_steps",
    "diagnose",
    "every_seconds",
    "gradients",
    "histogram",
    "image",
    "merge",
    "powers_of_two",
    "probe",
    "read",
    "residual",
    "scalar",
    "updates",
    "weights",
]

_HOMES = {
    "Monitor": "_monitor",
    "MonitorCallback": "_monitor",
    "activation": "_record.ops",
    "activation_gradients": "_record.ops",
    "at_steps": "_record.schedules",
    "diagnose": "_diagnose",
    "every_seconds": "_record.schedules",
    "gradients": "_record.ops",
    "histogram": "_record.ops",
    "image": "_record.ops",
    "merge": "_record.v1",
    "powers_of_two": "_record.schedules",
    "probe": "_probe",
    "read": "_read",
    "residual": "_record.ops",
    "scalar": "_record.ops",
    "updates": "_record.ops",
    "weights": "_record.ops",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfsummaries' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"tfsummaries.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

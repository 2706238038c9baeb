"""See inside TensorFlow training: which block is at fault, and since when.

Names load on first use, so that reading logs never imports TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfsummaries._diagnose import diagnose
    from tfsummaries._read import read

__version__ = "0.1.0"

__all__ = ["diagnose", "read"]

_HOMES = {
    "diagnose": "_diagnose",
    "read": "_read",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfsummaries' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"tfsummaries.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

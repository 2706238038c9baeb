"""One kind of tensor over time: steps x tensors x statistics."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfsummaries import _rollup
from tfsummaries._schema import Row

Array = NDArray[np.float64]


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Rows are in forward order and all have a block. Steps rise strictly.

    A cell is NaN where the row was not recorded at that step (`present` is False), where the
    statistic does not apply to it (`Row.omit`), or where the statistic is undefined.
    """

    kind: str
    rows: tuple[Row, ...]
    steps: NDArray[np.int64]
    wall_times: Array
    columns: Mapping[str, Array]  # statistic -> [steps, rows]; only those that were recorded
    present: NDArray[np.bool_]  # [steps, rows]
    estimated: bool = False  # derived from another writer's histogram buckets

    def column(self, statistic: str) -> Array:
        """`[steps, rows]`; all NaN for a statistic that was not recorded."""
        if statistic in self.columns:
            return self.columns[statistic]
        return np.full(self.present.shape, np.nan)

    def blocks(self) -> dict[str, list[int]]:
        """The row numbers of each block, in forward order."""
        members: dict[str, list[int]] = {}
        for number, row in enumerate(self.rows):
            members.setdefault(row.block, []).append(number)
        return members

    def roll_up(self, statistic: str, members: list[int] | slice = slice(None)) -> Array:
        """`[steps]`: the statistic of some rows together, by default all."""
        needed = {name: self.column(name)[:, members] for name in _rollup.inputs(statistic)}
        return _rollup.roll_up(needed, statistic)

"""A short column of pandas' Arrow text, held as Python strings while rows are taken and edited.

Each call into Arrow costs more than moving a few hundred references to strings.
"""

from __future__ import annotations

import sys
from typing import Any

from scfe._tables.storage import Cells, all_instances
from scfe._tables.table import FEW_ROWS, Edit
from scfe._typing import Ints


class ShortTexts:
    """Stands in for an `ArrowStringArray`, with those of its methods that a table needs.

    It is never changed. It has its cells, its Arrow array or both, and makes the other on demand.
    """

    __slots__ = "_arrow", "_cells", "dtype"

    def __init__(self, dtype: Any, cells: Cells | None, arrow: Any = None) -> None:
        self.dtype, self._cells, self._arrow = dtype, cells, arrow

    @classmethod
    def of(cls, array: Any) -> ShortTexts:
        return cls(array.dtype, None, array.__arrow_array__())

    @property
    def cells(self) -> Cells:
        """Strings, and None where one is missing. Do not write to it."""
        if self._cells is None:
            self._cells = self._arrow.to_numpy()
        return self._cells

    def to_pandas(self) -> Any:
        """A new array each time, since its holder may assign to it."""
        if self._arrow is None:
            pyarrow = sys.modules["pyarrow"]
            self._arrow = pyarrow.chunked_array([self.cells.tolist()], pyarrow.large_string())
        return self.dtype.__from_arrow__(self._arrow)

    def copy(self) -> ShortTexts:
        return self

    def __getitem__(self, rows: slice) -> ShortTexts:
        return ShortTexts(self.dtype, self.cells[rows])

    def take(self, index: Ints) -> Any:
        if len(index) > FEW_ROWS:
            return self.to_pandas().take(index)
        return ShortTexts(self.dtype, self.cells.take(index))

    def edited(self, edit: Edit) -> Any:
        cells = self.cells.copy()
        cells[edit.rows] = edit.values[edit.picks]
        if all_instances(edit.values, str):
            return ShortTexts(self.dtype, cells)
        return self.dtype.construct_array_type()._from_sequence(cells, dtype=self.dtype)

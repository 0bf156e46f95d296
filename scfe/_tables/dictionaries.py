"""pandas columns of Arrow's dictionary type. A model may read their codes, so those are kept."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pandas as pd

from scfe._tables.table import Edit
from scfe._typing import Ints


def is_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and bool(
        sys.modules["pyarrow"].types.is_dictionary(dtype.pyarrow_dtype)
    )


def codes_and_levels(array: Any) -> tuple[Ints, list[Any]]:
    """Each cell's place in the dictionary, or −1 if it is missing, and the dictionary."""
    whole = array.__arrow_array__().unify_dictionaries().combine_chunks()
    codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
    return codes.astype(np.intp), whole.dictionary.to_pylist()


def from_codes(codes: Ints, levels: list[Any], dtype: Any) -> Any:
    pa, kind = sys.modules["pyarrow"], dtype.pyarrow_dtype
    indices = pa.array(codes, mask=codes < 0).cast(kind.index_type)
    dictionary = pa.array(levels, kind.value_type)
    whole = pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered)
    return pd.arrays.ArrowExtensionArray(whole)


def recoded(array: Any, like: Any) -> Any:
    """The same cells, with a dictionary that starts with all the levels of `like`."""
    codes, own = codes_and_levels(array)
    levels = list(dict.fromkeys([*codes_and_levels(like)[1], *own]))
    code_of = {level: code for code, level in enumerate(levels)}
    return from_codes(np.array([*map(code_of.get, own), -1])[codes], levels, array.dtype)


def edited(array: Any, edit: Edit) -> Any:
    """A copy with new cells. A level that the dictionary lacks is added at its end."""
    codes, levels = codes_and_levels(array)
    code_of = {level: code for code, level in enumerate(levels)}
    for value in edit.values.tolist():
        if value not in code_of:
            code_of[value] = len(levels)
            levels.append(value)
    codes[edit.rows] = np.array([code_of[value] for value in edit.values.tolist()])[edit.picks]
    return from_codes(codes, levels, array.dtype)

"""`Table.with_rows` builds the returned counterfactuals, so it must keep every cell exactly."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from scfe._tables import as_table
from scfe._tables.storage import objects

BIG = 2**53 + 1
NAN_WITH_PAYLOAD = np.array([0x7FF8000000000123], dtype=np.uint64).view(np.float64)[0]
FLOATS = np.array([-0.0, NAN_WITH_PAYLOAD, 5e-324, 0.1])
INTEGERS = [BIG, None, -1, 0]
TEXT = ["b", None, "", "a"]
DECIMALS = [Decimal("0.10"), None, Decimal("-2.50"), Decimal("3.00")]
TIMES = pd.to_datetime([1, None, BIG, -1], unit="ns")
MIXED = [1, "1", None, (1.0, True)]

# For each part: the positions that it replaces, and the rows of the same table that go there.
PARTS = {
    "none": [],
    "empty": [([], [])],
    "one": [([1], [3])],
    "interleaved": [([0, 3], [1, 2]), ([2], [0])],
    "all at once": [([0, 1, 2, 3], [3, 2, 1, 0])],
    "all in two": [([1, 3], [0, 0]), ([0, 2], [1, 3])],
}
each_split = pytest.mark.parametrize("split", PARTS)


def replaced(X, split):
    """The result of `with_rows`, and for each of its rows the row of X that it should equal."""
    table, source, parts = as_table(X), list(range(len(X))), []
    for positions, rows in PARTS[split]:
        parts.append((np.array(positions, np.intp), table.take(np.array(rows, np.intp))))
        for position, row in zip(positions, rows, strict=True):
            source[position] = row
    result = table.with_rows(parts)
    assert type(result) is type(table) and type(result.native) is type(X)
    return result.native, source


def exactly(cells):
    """Cells in a form that tells apart 1 and 1.0, 0.0 and -0.0, and one NaN from another."""
    return [
        (type(cell), np.array(cell).tobytes() if isinstance(cell, float) else repr(cell))
        for cell in cells
    ]


ARRAYS = {
    "float64": lambda: np.column_stack([FLOATS, FLOATS[::-1]]),
    "float16": lambda: FLOATS.astype(np.float16)[:, None],
    "big-endian": lambda: FLOATS.astype(">f8")[:, None],
    "uint64": lambda: np.array([[2**64 - 1], [BIG], [0], [1]], dtype=np.uint64),
    "bool": lambda: np.eye(4, dtype=bool),
    "text": lambda: np.array([["a"], ["long"], [""], ["b"]]),
    "times": lambda: TIMES.to_numpy()[:, None],
    "objects": lambda: objects(MIXED)[:, None],
    "rank 4": lambda: np.arange(48.0).reshape(4, 3, 2, 2),
    "fortran": lambda: np.asfortranarray(np.arange(24.0).reshape(4, 3, 2)),
    "reversed": lambda: np.arange(24.0).reshape(4, 6)[::-1, ::-2],
    "broadcast": lambda: np.broadcast_to(FLOATS[:, None], (4, 3)),
}


@each_split
@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array(kind, split):
    X = ARRAYS[kind]()
    before = X.tobytes()
    result, source = replaced(X, split)
    assert (result.dtype, result.shape) == (X.dtype, X.shape)
    assert result.tobytes() == X[source].tobytes() and X.tobytes() == before
    assert result.flags.writeable and not np.shares_memory(result, X)


@each_split
@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_a_tensor(dtype, split):
    torch = pytest.importorskip("torch")
    X = torch.arange(24).reshape(4, 2, 3).to(getattr(torch, dtype)).transpose(1, 2)
    result, source = replaced(X, split)
    assert result.dtype == X.dtype and torch.equal(result, X[source])
    assert not np.shares_memory(result.numpy(), X.numpy())


def arrow(cells, kind):
    return pd.arrays.ArrowExtensionArray(pa.array(cells, kind))


PANDAS_COLUMNS = {
    "float64": lambda: FLOATS.copy(),
    "int64": lambda: np.array([BIG, 1, -1, 0]),
    "Int64": lambda: pd.array(INTEGERS, "Int64"),
    "Float64": lambda: pd.arrays.FloatingArray(FLOATS.copy(), np.arange(4) == 3),
    "boolean": lambda: pd.array([True, None, False, True], "boolean"),
    "python text": lambda: pd.array(TEXT, "string[python]"),
    "arrow text": lambda: pd.array(TEXT, "string[pyarrow]"),
    "object text": lambda: pd.Series(TEXT, dtype=object),
    "object times": lambda: pd.Series([dt.datetime(2024, 1, d) for d in range(1, 5)], dtype=object),
    "objects": lambda: objects(MIXED),
    "category": lambda: pd.Categorical(TEXT, ["unused", "b", "a", ""]),
    "ordered": lambda: pd.Categorical([3, 1, None, 2], [3, 2, 1], ordered=True),
    "object category": lambda: pd.Categorical(TEXT, pd.Index(["b", "a", ""], dtype=object)),
    "binned": lambda: pd.cut([1, 5, 9, np.nan], [0, 4, 8, 12]),
    "sparse float": lambda: pd.arrays.SparseArray(np.float32([0, 0.1, np.nan, 0]), fill_value=0),
    "sparse NaN": lambda: pd.arrays.SparseArray(np.float32([np.nan, -0.0, np.nan, 1])),
    "sparse int": lambda: pd.arrays.SparseArray([0, BIG, 0, 1], kind="block"),
    "sparse int8": lambda: pd.arrays.SparseArray(np.int8([0, 0, 0, 0])),
    "sparse bool": lambda: pd.arrays.SparseArray([False, True, False, False]),
    "times": lambda: TIMES.to_numpy(copy=True),
    "seconds": lambda: TIMES.to_numpy().astype("M8[s]"),
    "zoned": lambda: TIMES.tz_localize("Europe/Paris").array,
    "spans": lambda: (TIMES - TIMES[0]).to_numpy(),
    "periods": lambda: TIMES.to_period("M").array,
    "intervals": lambda: pd.arrays.IntervalArray.from_breaks([0, 1, 2, 3, BIG], closed="left"),
    "arrow int": lambda: arrow(INTEGERS, pa.int64()),
    "arrow float": lambda: arrow(FLOATS, pa.float64()),
    "arrow decimal": lambda: arrow(DECIMALS, pa.decimal128(5, 2)),
    "arrow list": lambda: arrow([[1], None, [], [2, None]], pa.list_(pa.int8())),
    "arrow dictionary": lambda: arrow(TEXT, pa.dictionary(pa.int8(), pa.string())),
}


def numpy_buffers(column):
    """The NumPy arrays behind a column. Arrow's own buffers cannot be written to."""
    names = ("_ndarray", "_data", "_mask", "_sparse_values", "_left", "_right")
    found = (getattr(column.array, name, None) for name in names)
    return [buffer for buffer in found if isinstance(buffer, np.ndarray)]


def assert_pandas_rows(result, X, source):
    pd.testing.assert_index_equal(result.index, X.index, exact=True)
    pd.testing.assert_index_equal(result.columns, X.columns, exact=True)
    for (_, new), (_, old) in zip(result.items(), X.items(), strict=True):
        assert new.dtype == old.dtype
        if old.dtype == "category":
            pd.testing.assert_index_equal(new.cat.categories, old.cat.categories, exact=True)
            assert new.array.codes.tolist() == old.array.codes[source].tolist()
        else:
            assert exactly(new.array) == [exactly(old.array)[row] for row in source]
        assert new.array is not old.array
        for ours, theirs in zip(numpy_buffers(new), numpy_buffers(old), strict=True):
            assert not np.shares_memory(ours, theirs)


@each_split
@pytest.mark.parametrize("kind", PANDAS_COLUMNS)
def test_a_pandas_column(kind, split):
    X = pd.DataFrame({"n": np.arange(4, dtype=np.int8), "x": PANDAS_COLUMNS[kind]()})
    result, source = replaced(X, split)
    assert_pandas_rows(result, X, source)


INDEXES = {
    "repeated": lambda: pd.Index(["a", "a", "b", "a"], name="who"),
    "multi": lambda: pd.MultiIndex.from_arrays([list("aabb"), [1, 1, 2, 1]], names=["who", "n"]),
    "range": lambda: pd.RangeIndex(9, 1, -2),
    "dates": lambda: pd.date_range("2024-01-01", periods=4),
}


@each_split
@pytest.mark.parametrize("dtypes", [{}, {0: "Int8"}], ids=["one dtype", "mixed"])
@pytest.mark.parametrize("index", INDEXES)
def test_pandas_labels_stay_in_place(index, dtypes, split):
    X = pd.DataFrame(np.arange(16.0).reshape(4, 4)).astype(dtypes)
    X.index, X.columns = INDEXES[index](), INDEXES[index]()
    result, source = replaced(X, split)
    assert_pandas_rows(result, X, source)
    for labels in (result.index, result.columns):
        labels.names = [f"renamed {level}" for level in range(labels.nlevels)]
    assert X.index.names == X.columns.names == INDEXES[index]().names


POLARS_COLUMNS = {
    "Float64": lambda: pl.Series(FLOATS.copy()),
    "Int64": lambda: pl.Series(INTEGERS),
    "String": lambda: pl.Series(TEXT),
    "Categorical": lambda: pl.Series(TEXT, dtype=pl.Categorical),
    "Enum": lambda: pl.Series(TEXT, dtype=pl.Enum(["unused", "b", "a", ""])),
    "Object": lambda: pl.Series(MIXED, dtype=pl.Object),
    "List": lambda: pl.Series([[BIG], None, [], [2, None]]),
    "List of Categorical": lambda: pl.Series(
        [["b"], None, [], ["a"]], dtype=pl.List(pl.Categorical)
    ),
    "Array": lambda: pl.Series([[1, 2], None, [3, 4], [5, None]], dtype=pl.Array(pl.Int8, 2)),
    "Struct": lambda: pl.Series([{"a": 1, "b": "x"}, None, {"a": None, "b": None}, {"a": 2}]),
    "Decimal": lambda: pl.Series(DECIMALS, dtype=pl.Decimal(5, 2)),
    "Datetime": lambda: pl.Series(INTEGERS).cast(pl.Datetime("ns", "Europe/Paris")),
    "Binary": lambda: pl.Series([b"\0", None, b"", b"a"]),
    "Null": lambda: pl.Series([None] * 4),
}


@each_split
@pytest.mark.parametrize("name", ["x", "*", "^n.*$"])  # Polars reads the last two as patterns
@pytest.mark.parametrize("kind", POLARS_COLUMNS)
def test_a_polars_column(kind, name, split):
    numbers = np.arange(4.0)
    X = pl.DataFrame([pl.Series("n", numbers), POLARS_COLUMNS[kind]().alias(name)])
    result, source = replaced(X, split)
    assert result.schema == X.schema
    for new, old in zip(result.get_columns(), X.get_columns(), strict=True):
        if old.dtype.is_temporal():  # Python's times lack nanoseconds
            new, old = new.cast(pl.Int64), old.cast(pl.Int64)
        assert exactly(new.to_list()) == [exactly(old.to_list())[row] for row in source]
    # Polars wraps a NumPy array without a copy, and its owner can still write to it.
    assert not np.shares_memory(result.to_series(0).to_numpy(), numbers)

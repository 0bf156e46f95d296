import numpy as np
import pandas as pd
import polars as pl
import pytest

from scfe._tables import as_table
from scfe._tables.storage import objects, recast
from scfe._tables.table import FEW_ROWS, Edit

VALUES = np.arange(12.0).reshape(4, 3)
CONTAINERS = {
    "array": lambda: VALUES.copy(),
    "fortran": lambda: np.asfortranarray(VALUES),
    "strided": lambda: np.repeat(VALUES, 2, axis=1)[:, ::2],
    "image": lambda: VALUES.reshape(4, 1, 3, 1),
    "objects": lambda: VALUES.astype(object),
    "list": VALUES.tolist,
    "pandas": lambda: pd.DataFrame(VALUES),
    "mixed pandas": lambda: pd.DataFrame(VALUES).astype({0: "Int8", 1: "float32"}),
    "polars": lambda: pl.DataFrame(VALUES),
    "tensor": lambda: pytest.importorskip("torch").tensor(VALUES, requires_grad=True),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_reads_alike(container):
    table = as_table(CONTAINERS[container]())
    assert (len(table), table.n_columns) == (4, 3)
    assert table.column(1).tolist() == [1, 4, 7, 10]
    assert (table.copy().to_floats() == VALUES).all()
    assert (table.take(np.array([3, 0, 3])).to_floats() == VALUES[[3, 0, 3]]).all()
    assert (table.slice(1, 9).to_floats() == VALUES[1:]).all()
    assert table.take(np.array([], dtype=int)).to_floats().shape == (0, 3)
    assert type(table.take(np.array([1])).native) is type(table.native)


@pytest.mark.parametrize("container", ["array", "strided", "pandas", "mixed pandas", "polars"])
def test_wrapping_keeps_the_object_itself(container):
    X = CONTAINERS[container]()
    assert as_table(X).native is X


@pytest.mark.parametrize("container", ["array", "pandas", "mixed pandas"])
def test_a_copy_shares_nothing(container):
    X = CONTAINERS[container]()
    table = as_table(X)
    for position in range(3):
        assert not np.shares_memory(table.copy().column(position), table.column(position))
    assert not np.shares_memory(table.to_floats(), table.column(2))


@pytest.mark.parametrize("repeats", [1, FEW_ROWS])
@pytest.mark.parametrize("dtype", ["string[pyarrow]", "str"])
def test_arrow_text_is_taken_and_edited_as_pandas_would(dtype, repeats):
    halves = [
        pd.DataFrame({"a": cells * repeats}, dtype=dtype) for cells in (["x", None], ["é", ""])
    ]
    X = pd.concat(halves, ignore_index=True)  # in two chunks
    before, rows = X.copy(), np.array([1, -1, 0, 1])
    pd.testing.assert_frame_equal(as_table(X).take(rows).native, X.take(rows))
    for new in ("z", None):
        expected = X.copy()
        expected.loc[[0, 3], "a"] = new
        edit = Edit(np.array([0, 3]), objects(["unused", new]), np.array([1, 1]))
        pd.testing.assert_frame_equal(as_table(X).edited({0: edit}).native, expected)
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("repeats", [1, FEW_ROWS])
def test_a_mixed_frame_is_put_together_as_it_was(repeats):
    cells = {"a": [1, 2], "b": ["x", None], "c": [0.5, np.nan], 4: [True, False], "e": [3, 4]}
    X = pd.concat([pd.DataFrame(cells, index=["p", "q"])] * repeats).astype({"c": "float32"})
    table = as_table(X).copy()
    pd.testing.assert_frame_equal(table.native, X)
    table.native.iloc[0] = X.iloc[1]
    assert X["a"].iloc[0] == 1 and X["b"].iloc[0] == "x"


@pytest.mark.parametrize("dtype", ["string[pyarrow]", "str"])
def test_short_text_grows_long_and_back(dtype):
    X = pd.DataFrame({"a": ["x", None, "é"], "b": [None, None, None]}, dtype=dtype)
    table, many = as_table(X), np.arange(FEW_ROWS + 1) % 3
    long = table.take(many)
    pd.testing.assert_frame_equal(long.native, X.take(many))
    pd.testing.assert_frame_equal(long.slice(1, 3).native, X.iloc[1:])
    pd.testing.assert_frame_equal(table.slice(1, 3).native, X.iloc[1:])
    expected = X.take(many)
    expected.iloc[0] = X.iloc[2]
    mixed = long.with_rows([(np.array([0]), table.slice(2, 3))])
    pd.testing.assert_frame_equal(mixed.native, expected)


def test_writing_to_short_text_reaches_no_other_table():
    X = pd.DataFrame({"a": ["x", "y"], "n": [1, 2]}).astype({"a": "string[pyarrow]"})
    table = as_table(X)
    table.column(0)[0] = "written"
    frame = table.copy().native
    frame.loc[1, "a"] = "assigned"
    table.edited({0: Edit(np.array([0]), objects(["edited"]), np.array([0]))})
    assert table.column(0).tolist() == table.copy().native["a"].tolist() == ["x", "y"]


def test_a_large_frame_is_never_copied():
    column = np.zeros(2**21 + 1, dtype=np.int8)
    scattered = pd.DataFrame({"a": column, "b": column.copy()}, copy=False)
    for X in (scattered, pd.DataFrame(scattered.to_numpy())):
        assert np.shares_memory(as_table(X).column(0), X.iloc[:, 0].to_numpy())


@pytest.mark.parametrize("repeats", [1, FEW_ROWS])
@pytest.mark.parametrize(
    "make",
    [
        lambda cells: objects(cells)[:, None],
        lambda cells: pd.DataFrame({"a": cells}),
        lambda cells: pd.DataFrame({"a": cells}, dtype="category"),
        lambda cells: pd.DataFrame({"a": cells}).convert_dtypes(),
        lambda cells: pl.DataFrame({"a": cells}),
    ],
)
@pytest.mark.parametrize("cells", [["b", None, "a", "b"], [2, None, 1, 2], [None, True, False]])
def test_distinct_values_rebuild_the_column(cells, make, repeats):
    places, values = as_table(make(cells * repeats)).distinct(0)
    assert len(values) == 2
    assert [[*values, None][place] for place in places] == cells * repeats


def test_a_list_keeps_its_numbers_exact():
    assert as_table([[1.5, "a"]]).native.tolist() == [[1.5, "a"]]
    assert as_table([[1.5, 2**53 + 1]]).native.tolist() == [[1.5, 2**53 + 1]]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.1], "float32"),
        ([0.5], "int64"),
        ([np.nan], "int64"),
        ([300], "int8"),
        ([-1], "uint64"),
        ([2**53 + 1], "float64"),
        ([2.0**63], "int64"),
        ([2], "bool"),
        (["1"], "float64"),
        (["long"], "U2"),
        ([1], "U2"),
    ],
)
def test_a_cast_that_alters_a_cell_is_declined(values, dtype):
    assert recast(np.array(values), np.dtype(dtype)) is None
    assert recast(objects(values), np.dtype(dtype)) is None

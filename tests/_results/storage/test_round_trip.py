import datetime as dt
import json
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support.results import answered, assert_same, loans

import scfe
from scfe import Explanations, Range

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

BIG = 2**53 + 1
STAMPS = pd.to_datetime(["2024-03-31 00:30:00.000000001", None])
PARIS = ZoneInfo("Europe/Paris")


def strict(text):
    """Parse as a reader would that has only float64 numbers and no NaN."""

    def whole(digits):
        assert abs(int(digits)) <= 2**53
        return int(digits)

    return json.loads(text, parse_constant=pytest.fail, parse_int=whole)


def reopened(result):
    text = result.to_json()
    strict(text)
    again = Explanations.from_json(text)
    assert_same(again, result)
    assert again.to_json() == text
    return again


def passing_through(old):
    """A result in which only the first column is a feature."""
    return answered(old, [{old.columns[0]: 9.5}], fit={"ignored": range(1, old.shape[1])})


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("rows", [slice(None), slice(0), [3, 1, 1]])
def test_a_mixed_table_with_alternatives(library, rows):
    result = loans(library)[rows]
    assert str(reopened(result).summary(by="sex")) == str(result.summary(by="sex"))


def test_the_header():
    document = strict(loans().to_json())
    assert (document["format"], document["scfe_version"]) == (4, scfe.__version__)
    assert document["options"] == {"max_changes": 2, "constraints": [{"immutable": ["sex"]}]}


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "g", "i1", "u8", "?", "O"])
@pytest.mark.parametrize("shape", [(6, 2), (3, 1, 2, 2)])
def test_arrays(dtype, shape):
    old = np.asfortranarray((np.arange(12).reshape(shape) % 3 / 0.7).astype(dtype))
    result = answered(old, [{0: 1}])
    reopened(result)
    reopened(result[:0])


def test_awkward_numbers_keep_their_bits():
    old = np.array([[0.1, -0.0, 5e-324, np.nan, np.inf, -np.inf]])
    assert reopened(answered(old, fit={"ignored": [3, 4, 5]})).factuals.tobytes() == old.tobytes()
    reopened(answered(np.array([[BIG, -(2**63)]])))
    reopened(answered(np.array([["a", "é\ud800"], ["bb", ""]]), [{0: "bb"}]))


def test_tensors():
    torch = pytest.importorskip("torch")
    result = answered(torch.arange(8.0).reshape(2, 2, 2) / 3, [{1: 0.25}])
    again = Explanations.from_json(result.to_json()).counterfactuals
    assert again.dtype == torch.float32 and torch.equal(again, result.counterfactuals)


PANDAS_CELLS = [
    np.array([BIG, -1]),
    np.array([2**64 - 1, 0], dtype=np.uint64),
    np.array([0.1, np.nan], dtype=np.float32),
    np.array(["a", None], dtype=object),
    pd.array([BIG, None], dtype="Int64"),
    pd.array([0.1, None], dtype="Float32"),
    pd.array([True, None], dtype="boolean"),
    pd.array(["NaN", None], dtype="string[python]"),
    pd.array(["", None], dtype="string[pyarrow]"),
    pd.Index(["a", None]).array,
    pd.Categorical(["b", None], ["c", "b", "a"], ordered=True),
    pd.Categorical([3, 1]),
    pd.cut([1, 7], [0, 5, 10]),
    STAMPS,
    STAMPS.as_unit("s"),
    STAMPS.tz_localize("Europe/Paris"),
    STAMPS.tz_localize("UTC"),
    STAMPS.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
    STAMPS - STAMPS[0],
    STAMPS.to_period("M"),
    STAMPS.to_period("Q"),
    pd.arrays.IntervalArray.from_breaks([0.5, 1, 2], closed="left"),
    pd.array([BIG, None], dtype="int64[pyarrow]"),
    pd.array([0.1, None], dtype="float32[pyarrow]"),
    pd.array(["a", None], dtype=pd.ArrowDtype(pa.string())),
    pd.array([dt.date(2024, 2, 29), None], dtype=pd.ArrowDtype(pa.date32())),
    pd.array([Decimal("1.10"), None], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    pd.array(STAMPS.tz_localize("UTC"), dtype=pd.ArrowDtype(pa.timestamp("ns", "UTC"))),
    pd.arrays.ArrowExtensionArray(pa.array(["a", None]).dictionary_encode()),
]


@pytest.mark.slow
@pytest.mark.parametrize("cells", PANDAS_CELLS, ids=lambda cells: str(cells.dtype))
def test_pandas_dtypes_in_a_column_and_in_the_index(cells):
    index = pd.Index(cells, dtype=cells.dtype, name="id")
    old = pd.DataFrame({"x": [1.0, 2.0], "other": pd.Series(index, dtype=index.dtype)})
    result = passing_through(old.set_axis(index))
    reopened(result)
    reopened(result[:0])


def test_a_sparse_column():
    reopened(passing_through(pd.DataFrame({"x": [1.0, 2], "s": pd.arrays.SparseArray([0, 3])})))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 4, -3, name=("a", 1)),
        pd.Index([7, 7]),
        pd.Index([("a", 1), 2.5], tupleize_cols=False),
        pd.date_range("2024-01-31", periods=2, freq="ME", tz="Asia/Tokyo"),
        pd.MultiIndex.from_arrays([["a", "b"], STAMPS], names=["who", None]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_pandas_indexes_on_both_axes(index):
    reopened(passing_through(pd.DataFrame({"x": [1.0, 2.0]}, index=index)))
    if index.is_unique and not isinstance(index, pd.MultiIndex):
        reopened(passing_through(pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], columns=index)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [
        *(1, 1.0, True, "1", None, 10**30, float("inf"), b"\x00\xff", (1, ("a",)), [1, [2]]),
        *({"a": 1}, {"$int": "1"}, {1: 2}, Decimal("0.10"), UUID(int=5), pd.NA, pd.NaT),
        *(dt.date(2024, 1, 2), dt.time(3, 4, 5, 6), dt.timedelta(-1, 2, 3)),
        *(
            dt.datetime(2024, 1, 2, 3),
            dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS),
        ),
        *(STAMPS[0], STAMPS[0].tz_localize(PARIS), pd.Timedelta(1), pd.Period("2024Q1")),
        *(pd.Interval(0, 1), np.datetime64("2024-01"), np.timedelta64(3, "ns")),
    ],
    ids=repr,
)
def test_an_object_keeps_its_type(value):
    old = pd.DataFrame({"x": [1.0, 2.0], "other": pd.Series([value, "text"], dtype=object)})
    assert repr(reopened(passing_through(old)).factuals["other"][0]) == repr(value)


@pytest.mark.parametrize(
    "series",
    [
        pl.Series([BIG, None]),
        pl.Series([255, None], dtype=pl.UInt8),
        pl.Series([float("nan"), None], dtype=pl.Float32),
        pl.Series([True, None]),
        pl.Series([b"\x00", None]),
        pl.Series([None, None]),
        pl.Series(["b", None], dtype=pl.Categorical),
        pl.Series(["b", None], dtype=pl.Enum(["c", "b"])),
        pl.Series([dt.date(2024, 2, 29), None]),
        pl.Series([dt.time(1, 2, 3), None]),
        pl.Series([10**18 + 1, None]).cast(pl.Datetime("ns", "Europe/Paris")),
        pl.Series([1, None]).cast(pl.Duration("ns")),
        pl.Series([Decimal("1.10"), None], dtype=pl.Decimal(5, 2)),
        pl.Series([[1, None], None]).cast(pl.List(pl.Datetime("ns"))),
        pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)),
        pl.Series([{"a": 1, "b": dt.date(2024, 1, 1)}, None]),
    ],
    ids=lambda series: str(series.dtype),
)
def test_polars_dtypes(series):
    result = passing_through(pl.DataFrame({"x": [1.0, 2.0], "other": series}))
    reopened(result)
    reopened(result[:0])


@pytest.mark.parametrize(
    "target", [True, -1, BIG, 0.5, "naïve", b"y", dt.date(2024, 1, 1), Range(high=2.5), ["a", "bb"]]
)
def test_targets(target):
    reopened(answered(np.eye(2), [{0: 2.0}], target=target))


def test_what_has_no_place_in_the_format_is_named():
    old = pd.DataFrame({"x": [1.0], "owner": [object()]})
    with pytest.raises(TypeError, match=r"column 'owner'.*of type object"):
        passing_through(old).to_json()

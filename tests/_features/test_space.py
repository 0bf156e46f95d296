import datetime
import enum
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
from scipy import sparse

from scfe._features.feature import UNSEEN, Changes, Kind
from scfe._features.space import FeatureSpace
from scfe._tables import as_table
from scfe._tables.table import FEW_ROWS

PEOPLE = pd.DataFrame(
    {
        "age": [30, 40, 50, 60],
        "pay": np.array([1.5, 2.5, 3.5, 9.5], dtype="float32"),
        "job": ["cook", "nurse", "cook", "clerk"],
        "owner": [True, False, False, True],
    }
)


def fit(X, **options):
    return FeatureSpace.fit(as_table(X), **options)


def changes(*cells):
    rows, features, codes = zip(*cells, strict=True) if cells else ((), (), ())
    return Changes(np.array(rows, int), np.array(features, int), np.array(codes, float))


def codes_of(space, X):
    return space.encode(space.conform(as_table(X)))


def decoded(space, X, *cells):
    return space.decode(space.conform(as_table(X)), changes(*cells)).native


def for_model(space, X):
    return space.for_model(space.conform(as_table(X))).native


def assert_same(left, right):
    if isinstance(right, pl.DataFrame):
        polars.testing.assert_frame_equal(left, right, check_exact=True)
    else:
        pd.testing.assert_frame_equal(left, right, check_exact=True)


def pandas_column(cells, dtype):
    return pd.DataFrame({"x": pd.Series(cells, dtype=dtype), "id": np.arange(len(cells)) + 2**60})


def polars_column(cells, dtype):
    return pl.DataFrame({"x": pl.Series(cells, dtype=dtype), "id": np.arange(len(cells)) + 2**60})


WORDS, COUNTS, REALS = ["b", "a", None], [5, 3, None], [2.5, 0.5, None]
DTYPES = [
    *[(pandas_column, REALS, t, Kind.NUMBER) for t in ("f8", "f4", "f2", "Float32", object)],
    *[
        (pandas_column, COUNTS, t, Kind.NUMBER)
        for t in ("Int64", "UInt8", "int32[pyarrow]", object)
    ],
    *[(pandas_column, [5, 3, 4], t, Kind.NUMBER) for t in ("i1", "u8", "Sparse[int]")],
    *[
        (pandas_column, WORDS, t, Kind.CATEGORY)
        for t in (None, object, "string[python]", "string[pyarrow]", "large_string[pyarrow]")
    ],
    (pandas_column, WORDS, "category", Kind.CATEGORY),
    (pandas_column, COUNTS, "category", Kind.CATEGORY),
    (pandas_column, WORDS, pd.CategoricalDtype(["b", "z", "a"], ordered=True), Kind.ORDINAL),
    (pandas_column, [True, False, True], bool, Kind.CATEGORY),
    *[(pandas_column, [True, False, None], t, Kind.CATEGORY) for t in ("boolean", object)],
    *[(polars_column, REALS, t, Kind.NUMBER) for t in (pl.Float64, pl.Float32)],
    *[(polars_column, COUNTS, t, Kind.NUMBER) for t in (pl.Int64, pl.UInt8)],
    *[(polars_column, WORDS, t, Kind.CATEGORY) for t in (pl.String, pl.Categorical)],
    (polars_column, WORDS, pl.Enum(["b", "z", "a"]), Kind.ORDINAL),
    (polars_column, [True, False, None], pl.Boolean, Kind.CATEGORY),
]


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, FEW_ROWS])
@pytest.mark.parametrize(("make", "cells", "dtype", "kind"), DTYPES)
def test_each_dtype_survives_a_change(make, cells, dtype, kind, repeats):
    cells = cells * repeats
    X = make(cells, dtype)
    space = pickle.loads(pickle.dumps(fit(X)))
    codes = codes_of(space, X)
    assert space.features[0].kind is kind
    assert space.features[0].whole == (kind is Kind.NUMBER and cells[0] == 5)
    assert np.isnan(codes[:, 0]).tolist() == [cell is None for cell in cells]

    swapped = decoded(space, X, (1, 0, codes[0, 0]), (0, 0, codes[1, 0]))
    assert_same(swapped, make([cells[1], cells[0], *cells[2:]], dtype))
    assert_same(X, make(cells, dtype))
    assert for_model(space, X) is X


@pytest.mark.slow
@pytest.mark.parametrize("other", [pandas_column, polars_column, None])
@pytest.mark.parametrize(("make", "cells", "dtype", "kind"), DTYPES)
def test_the_model_gets_its_training_dtype_from_any_container(make, cells, dtype, kind, other):
    X = make(cells, dtype)
    if other is None:
        batch = np.array([[cell, 2**60 + row] for row, cell in enumerate(cells)], dtype=object)
    else:
        batch = other(cells, None)[["id", "x"]]
    space = fit(X)
    got = for_model(space, batch)
    assert list(got.dtypes) == list(X.dtypes) and list(got.columns) == ["x", "id"]
    assert got["id"].to_list() == X["id"].to_list()
    np.testing.assert_array_equal(codes_of(space, got), codes_of(space, X))
    np.testing.assert_array_equal(codes_of(space, batch), codes_of(space, X))


def test_the_model_gets_other_dtypes_only_where_a_cell_would_alter():
    batch = PEOPLE.assign(age=[30.5, 40, 50, 60], pay=[1.5, 2.5, 3.5, 4.5])
    got = for_model(fit(PEOPLE), batch)
    assert got["age"].tolist() == [30.5, 40, 50, 60] and got["pay"].dtype == "float32"
    narrow = fit(np.eye(2, dtype="float32"))
    assert for_model(narrow, np.array([[0.5, 1]])).dtype == "float32"
    assert for_model(narrow, np.array([[0.1, 1]])).tolist() == [[0.1, 1]]


def test_the_model_gets_categories_in_training_order():
    X = pandas_column(["a", "b"], pd.CategoricalDtype(["b", "a"]))
    got = for_model(fit(X), pandas_column(["a", "b"], "category"))
    assert got["x"].cat.codes.tolist() == [1, 0]
    got = for_model(fit(X), pandas_column(["new", "a"], "category"))
    assert got["x"].tolist() == ["new", "a"] and got["x"].cat.codes.tolist() == [2, 1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda X: X,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).assign(text="a"),
        lambda X: pl.DataFrame(X),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_untouched_cells_keep_their_bits(wrap, dtype):
    values = np.array([[-0.0, np.nan], [np.nan, -0.0], [1, 2]], dtype=dtype)
    bits = values.view(f"u{values.itemsize}")
    bits[0, 1] += 77
    bits[1, 0] += 5
    values.flags.writeable = False
    X = wrap(values)
    result = as_table(decoded(fit(X), X, (2, 0, 7), (2, 1, 8)))
    got = np.column_stack([result.column(0), result.column(1)])
    assert got[:2].tobytes() == values[:2].tobytes() and got[2].tolist() == [7, 8]
    assert values[2].tolist() == [1, 2]


def test_large_integers_are_untouched_beside_a_change():
    X = np.array([[2**62 + 1, 1], [2**62 + 3, 5]])
    assert decoded(fit(X), X, (0, 1, 4)).tolist() == [[2**62 + 1, 4], [2**62 + 3, 5]]
    assert decoded(fit(X, categorical=[0]), X, (0, 0, 1))[0, 0] == 2**62 + 3


def test_columns_match_by_name_and_extra_ones_pass_through():
    space = fit(PEOPLE)
    batch = PEOPLE[["owner", "job", "pay", "age"]].assign(note="x").set_axis([7, 7, 3, 7])
    assert (codes_of(space, batch) == codes_of(space, PEOPLE)).all()
    expected = batch.assign(age=[30, 41, 50, 60], job=["cook", "nurse", "cook", "nurse"])
    assert_same(decoded(space, batch, (1, 0, 41), (3, 2, 2)), expected)
    assert_same(for_model(space, batch), PEOPLE.set_axis(batch.index))
    assert [f.columns for f in space.describe(as_table(batch))] == [(3,), (2,), (1,), (0,)]


def test_a_lacking_column_is_named():
    with pytest.raises(ValueError, match=r"lacks the training column 'age'.*'Age'"):
        codes_of(fit(PEOPLE), PEOPLE.rename(columns={"age": "Age"}))
    with pytest.raises(ValueError, match=r"3 columns.*had 4"):
        codes_of(fit(PEOPLE), np.zeros((1, 3)))


@pytest.mark.parametrize(
    "labels",
    [[3, 1, 2, 0], ["a", "b", "a", "c"], pd.MultiIndex.from_product([["a", "b"], [1, 2]])],
)
def test_odd_column_labels(labels):
    X = PEOPLE.set_axis(labels, axis=1)
    space, batch = fit(X), X.iloc[:, [3, 1, 0, 2]]
    assert space.find(X.columns[1]) == 1
    assert_same(for_model(space, batch), X)
    assert decoded(space, batch, (0, 0, 33)).iloc[0].tolist() == [True, 1.5, 33, "cook"]


def test_finding_a_feature():
    space = fit(PEOPLE.set_axis(["age", "pay", "x", "x"], axis=1), ignored=[0])
    assert (space.find("age"), space.find("pay")) == (None, 0)
    with pytest.raises(ValueError, match=r"'Pai'.*Did you mean 'pay'"):
        space.find("Pai")
    with pytest.raises(ValueError, match="2 columns have that name"):
        space.find("x")
    assert fit(np.eye(3)).find("2") == fit(np.eye(3)).find(np.int64(2)) == 2
    with pytest.raises(ValueError, match="names 3, which is not a feature"):
        fit(np.eye(3)).find(3)


@pytest.mark.parametrize("row", [PEOPLE.iloc[1], PEOPLE.iloc[1].to_dict()])
def test_one_row_gets_the_training_dtypes(row):
    got = decoded(fit(PEOPLE), row, (0, 1, 2.75))
    expected = PEOPLE.iloc[[1]].assign(pay=np.float32(2.75))
    assert_same(got, expected if isinstance(row, pd.Series) else expected.reset_index(drop=True))


def test_a_dict_takes_the_training_container():
    X = pl.from_pandas(PEOPLE)
    assert_same(decoded(fit(X), X.row(1, named=True)), X[1:2])


@pytest.mark.parametrize("training", [np.eye(2), pd.DataFrame(np.eye(2), columns=["a", "b"])])
@pytest.mark.parametrize("rows", [[1, 0], [[1, 0]], np.array([1.0, 0.0])])
def test_a_list_of_whole_numbers_may_take_a_fraction(training, rows):
    assert decoded(fit(training), rows, (0, 1, 0.25)).tolist() == [[1, 0.25]]


def test_arrays_and_frames_stand_in_for_each_other():
    frame = PEOPLE[["age", "pay"]]
    assert_same(for_model(fit(frame), frame.to_numpy()), frame)
    assert_same(for_model(fit(frame), pd.DataFrame(frame.to_numpy())), frame)
    for batch in (frame, pl.from_pandas(frame), frame.astype(float)):
        got = for_model(fit(frame.to_numpy()), batch)
        assert type(got) is np.ndarray and (got == frame.to_numpy()).all()
    assert for_model(fit(PEOPLE.to_numpy()), PEOPLE).tolist() == PEOPLE.to_numpy().tolist()


@pytest.mark.parametrize("X", [PEOPLE, pl.from_pandas(PEOPLE), np.eye(4)])
def test_an_empty_batch(X):
    space = fit(X)
    assert codes_of(space, X[:0]).shape == codes_of(space, []).shape == (0, 4)
    assert decoded(space, X[:0]).shape == for_model(space, []).shape == (0, 4)


def test_images_keep_their_shape():
    X = np.random.default_rng(0).random((5, 1, 3, 4), dtype="float32")
    space = fit(X)
    expected = X.copy()
    expected[1, 0, 2, 1] = 0.5
    assert (decoded(space, np.asfortranarray(X), (1, 9, 0.5)) == expected).all()
    assert decoded(space, X[0]).shape == for_model(space, X[0, 0].ravel()).shape == (1, 1, 3, 4)
    assert for_model(space, X[:, 0]).shape == X.shape
    assert decoded(fit(X[:, 0]), X[0, 0]).shape == (1, 3, 4)
    with pytest.raises(ValueError, match="same order"):
        codes_of(space, X.transpose(0, 1, 3, 2))


def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    X = torch.arange(12.0).reshape(3, 2, 2)
    space = pickle.loads(pickle.dumps(fit(X)))
    assert decoded(space, X[1], (0, 3, 0.5)).tolist() == [[[4, 5], [6, 0.5]]]
    assert torch.equal(for_model(space, X.numpy()[::-1]), X.flip(0))
    assert type(for_model(fit(X.numpy()), X)) is np.ndarray


def test_an_object_array_is_read_column_by_column():
    X = PEOPLE.to_numpy()
    space = fit(X)
    assert [(f.kind, f.whole) for f in space.features] == [
        (f.kind, f.whole) for f in fit(PEOPLE).features
    ]
    row = decoded(space, X, (0, 0, 31), (0, 2, 0), (0, 3, 0))[0].tolist()
    assert row == [31, 1.5, "clerk", False] and type(row[0]) is int


def test_unseen_levels():
    space = fit(PEOPLE.assign(size=["S", "L", "S", "L"]), ordinal={"size": ["S", "M", "L"]})
    codes = codes_of(space, PEOPLE.assign(job="pilot", size=["M", "XL", "S", "L"]))
    assert (codes[:, 2] == UNSEEN).all()
    np.testing.assert_array_equal(codes[:, 4], [1, np.nan, 0, 2])


def test_declared_kinds():
    X = np.array([[0.0, 1, 10, 4], [1, 2, 30, 5]])
    space = fit(X, categorical=0, integer=[1], ordinal={2: [30, 10]}, also_categorical=[2, 3])
    assert [f.levels for f in space.features] == [(0, 1), (), (30, 10), (4, 5)]
    assert space.features[1].whole and space.features[2].kind is Kind.ORDINAL
    assert decoded(space, X, (0, 2, 0), (0, 1, 2))[0].tolist() == [0, 2, 30, 4]


@pytest.mark.parametrize("wrap", [lambda X: X, pl.from_pandas])
def test_odd_columns_pass_through(wrap):
    n = 30
    X = wrap(
        pd.DataFrame(
            {
                "id": [f"c{i}" for i in range(n)],
                "when": pd.date_range("2020", periods=n, tz="UTC"),
                "day": [datetime.date(2020, 1, 1)] * n,
                "tags": [[1, 2]] * n,
                "x": np.arange(n) / 2,
            }
        )
    )
    space = fit(X)
    assert [feature.name for feature in space.features] == ["x"]
    assert_same(decoded(space, X, (0, 0, 9))[1:], X[1:])
    assert_same(for_model(space, X[["x", "id", "when", "day", "tags"]]), X)
    assert len(fit(X, categorical=["id"]).features) == 2


def test_numbers_as_text_are_no_feature():
    X = pd.DataFrame({"total": [" ", *(f"{i}.5" for i in range(200))] * 3, "x": np.arange(603)})
    space = fit(X, also_categorical=[0])
    assert space.find("total") is None


def test_telco_from_a_plain_read():
    path = Path(__file__).parents[3] / "shared" / "data" / "Telco-Customer-Churn.csv"
    if not path.exists():
        pytest.skip("the table is absent")
    space = fit(pd.read_csv(path).drop(columns="Churn"))
    assert space.find("customerID") is None and len(space.features) == 18


@pytest.mark.parametrize("cell", [np.inf, -np.inf, " ", "3.5", pd.Timestamp("2020")])
def test_a_bad_number_is_named_with_its_row(cell):
    batch = PEOPLE.assign(pay=pd.Series([1.0, None, cell, 2.0], dtype=object))
    with pytest.raises(ValueError, match=r"Row 102 .*'pay'"):
        fit(PEOPLE).encode(as_table(batch), first_row=100)


HOT = pd.DataFrame({"r": [1, 0, 0], "x": [1.0, 2, 3], "g": [0, 1, 0], "b": [False, False, True]})


@pytest.mark.parametrize("wrap", [lambda X: X, lambda X: X.astype(float), pl.from_pandas])
def test_a_one_hot_group_is_one_feature(wrap):
    space = fit(wrap(HOT), one_hot_groups={"colour": ["r", "g", "b"]})
    assert [(f.name, f.levels) for f in space.features] == [("colour", ("r", "g", "b")), ("x", ())]
    assert codes_of(space, wrap(HOT))[:, 0].tolist() == [0, 1, 2]
    expected = wrap(HOT.assign(r=0, b=[True, False, True]))
    assert_same(decoded(space, wrap(HOT), (0, 0, 2)), expected)
    assert codes_of(space, wrap(HOT.assign(r=0)))[0, 0] == UNSEEN
    with pytest.raises(ValueError, match=r"Row 1 .*'colour'"):
        codes_of(space, wrap(HOT.assign(r=1)))
    with pytest.raises(ValueError, match="Name the group"):
        space.find("g")


def test_all_zeros_is_a_level_when_training_has_it():
    space = fit(HOT, one_hot_groups={"colour": ["g", "b"]})
    assert space.features[space.find("colour")].levels == ("g", "b", None)
    assert codes_of(space, HOT)[:, 2].tolist() == [2, 0, 1]
    assert_same(decoded(space, HOT, (1, 2, 2)), HOT.assign(g=0))


def test_a_group_stays_whole_unless_the_model_ignores_all_of_it():
    groups = {"colour": ["r", "g", "b"]}
    assert fit(HOT, one_hot_groups=groups, ignored=[0]).features[0].columns == (0, 2, 3)
    assert fit(HOT, one_hot_groups=groups, ignored=[0, 2, 3]).find("colour") is None


Colour = enum.Enum("Colour", "RED BLUE")
DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2)]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"x": pd.cut([1, 9], 2)}),
        pd.DataFrame({"x": list(Colour)}),
        pd.DataFrame({"x": [1, "a"]}),
        pd.DataFrame({"x": DAYS}, dtype="datetime64[ns]"),
        pd.DataFrame({"x": pd.to_datetime(DAYS, utc=True)}),
        pl.DataFrame({"x": DAYS}),
    ],
)
def test_any_value_can_be_a_level(X):
    space = fit(X, categorical=["x"])
    codes = codes_of(space, X)
    got = decoded(space, X, (0, 0, codes[1, 0]))
    assert got["x"].to_list() == [X["x"][1]] * 2 and got["x"].dtype == X["x"].dtype


def test_null_text_reaches_an_object_column_as_nan():
    got = for_model(fit(pandas_column(WORDS, object)), polars_column(WORDS, pl.String))
    assert np.isnan(got["x"][2])


@pytest.mark.parametrize("unit", [1, 1e-8, 1e16, 1e-200, 1e200])
def test_points_are_centred_on_the_mean(unit):
    X = np.random.default_rng(0).lognormal(size=(30_000, 3))
    X[::7, 1] = np.nan
    for scale in ("std", "range", "mad"):
        centre = fit(X * unit, scale=scale).embedding.centre
        np.testing.assert_allclose(centre, np.nanmean(X, axis=0) * unit, rtol=1e-12)


def test_an_ordinal_is_centred_on_its_ranks():
    space = fit(np.array([[10], [1000]]), ordinal={0: [10, 20, 30, 40, 1000]})
    assert space.embedding.centre[0] == 2


def test_a_table_needs_a_column_that_the_model_reads():
    with pytest.raises(ValueError, match="no column that can change"):
        fit(PEOPLE, ignored=range(4))


@pytest.mark.parametrize("scale", ["std", "range", "mad"])
def test_a_sparse_table_gives_the_features_of_the_dense_one(scale):
    rng = np.random.default_rng(0)
    X = rng.random((200, 6)) * (rng.random((200, 6)) < 0.4)
    X = np.column_stack([X, X[:, 0] + 5, np.zeros(200), 3 * (X[:, 0] - X[:, 1] > 0.1)])
    X[3, 1] = np.nan
    ours, dense = (fit(t, scale=scale, categorical=[8]) for t in (sparse.csc_array(X), X))
    for a, b in zip(ours.features, dense.features, strict=True):
        assert (a.low, a.high, a.centre, a.scale) == pytest.approx(
            (b.low, b.high, b.centre, b.scale)
        )

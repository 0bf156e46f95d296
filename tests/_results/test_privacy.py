"""What leaves the process holds nothing that it does not need of other people."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import scfe

N = 300
IDS = [f"PERSON-{i:04}" for i in range(N)]
X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=N), "id": IDS})
Y = X.x > 0


def ids_in(content):
    return {each for each in IDS if each.encode() in content}


def dropping_id(table):
    steps = make_column_transformer(("passthrough", ["x"]))
    return make_pipeline(steps, LogisticRegression()).fit(table, Y)


def by_x(rows):
    return 1 / (1 + np.exp(-np.asarray(rows["x"])))


TABLES = {
    "text": lambda: X,
    "category": lambda: X.astype({"id": "category"}),
    "index": lambda: X.set_index("id"),
    "category index": lambda: X.astype({"id": "category"}).set_index("id"),
    "two indexes": lambda: X.set_index("id", append=True),
    "polars": lambda: pytest.importorskip("polars").from_pandas(X),
    "polars enum": lambda: TABLES["polars"]().cast({"id": pytest.importorskip("polars").Enum(IDS)}),
}


@pytest.mark.parametrize("make", [dropping_id, lambda table: by_x])
@pytest.mark.parametrize("kind", TABLES)
def test_neither_an_explainer_nor_one_row_holds_other_ids(kind, make):
    table = TABLES[kind]()
    explainer = scfe.Explainer(make(table), density=None).fit(table)
    assert not ids_in(pickle.dumps(explainer))
    result = pickle.loads(pickle.dumps(explainer)).explain(table[:20], 1)
    assert result.valid.all()
    for content in (
        pickle.dumps(result[3]),
        pickle.dumps(result[3:4]),
        result[3:4].to_json().encode(),
    ):
        assert ids_in(content) == {IDS[3]}


def test_a_number_that_the_model_never_reads_is_not_kept():
    table = X.assign(id=987_654_000 + np.arange(N))
    content = pickle.dumps(scfe.Explainer(dropping_id(table)).fit(table))
    for dtype in (np.int64, np.float64):
        assert not any(dtype(number).tobytes() in content for number in table.id)


@pytest.mark.slow
def test_a_stored_row_keeps_only_its_own_levels_of_a_long_list():
    table = X.assign(id=np.resize(IDS[:60], N))
    steps = make_column_transformer((OneHotEncoder(), ["id"]))
    model = make_pipeline(steps, LogisticRegression(C=100)).fit(table, table.id == IDS[40])
    result = scfe.Explainer(model, density=None).fit(table).explain(table[:5], True)[2:3]
    assert ids_in(result.to_json().encode()) == ids_in(pickle.dumps(result)) == {IDS[2], IDS[40]}
    assert scfe.Explanations.from_json(result.to_json()).changes().equals(result.changes())


def test_an_index_that_the_model_reads_is_kept():
    table = X.set_index("id")
    bonus = pd.Series(np.arange(N) % 2, table.index)
    explainer = scfe.Explainer(lambda rows: by_x(rows + bonus[rows.index].to_numpy()[:, None]))
    assert explainer.fit(table).explain(table[:4], 1).valid.all()

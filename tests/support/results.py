"""Results built by hand, so that their tests need no model and no search."""

from dataclasses import replace

import numpy as np
import pytest

from scfe import Explanations, Range
from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._results.record import Record, Termination, blank_figures
from scfe._tables import as_table


def record(old, edits, *, target="yes", reasons=None, options=None, limits=(), fit=None, **figures):
    """`edits` holds {feature: new value} for each row. `fit` goes to FeatureSpace.fit."""
    table = as_table(old)
    space = FeatureSpace.fit(table, **(fit or {}))
    codes = space.encode(table)
    new = codes.copy()
    for row, edit in enumerate(edits):
        for name, value in edit.items():
            at = space.find(name)
            new[row, at] = space.code_of(at, value) if space.features[at].levels else value
    changes = Changes.between(codes, new)
    counts = np.bincount(changes.rows, minlength=len(table))
    if reasons is None:
        reasons = np.where(counts > 0, Termination.FOUND, Termination.ALREADY)
    known = blank_figures(len(table))
    for name, values in figures.items():
        known[name] = values
    labels = np.array(target, dtype=object if isinstance(target, Range) else None)
    return Record(
        factuals=table,
        counterfactuals=space.decode(table, changes),
        features=space.describe(table),
        changes=changes,
        termination=np.array(reasons, dtype=np.int8),
        target=np.broadcast_to(labels, len(table)),
        figures=known,
        options=options or {},
        limits=frozenset(limits),
    )


def related(**details):
    """A loan that falls and takes its ratio along, and three rows without an answer."""
    old = pytest.importorskip("pandas").DataFrame(
        {"ltv": [0.9, 0.8, 0.7, 0.6], "loan": [270, 240, 210, 180], "value": 300}
    )
    plain = record(
        old,
        [{"loan": 200, "ltv": 200 / 300}],
        reasons=[Termination.FOUND] + [Termination.PROVED] * 3,
        obstacle=[np.nan, 0, 1, np.nan],
        options={"constraints": [{"derived": {"ltv": "loan / value"}, "rules": ["loan >= 200"]}]},
    )
    relations = {"derived": (0,), "relations": ("ltv = loan / value", "loan >= 200")}
    return Explanations(replace(plain, **relations | details))


def filled(library="pandas", **details):
    """Fragile and found answers that fill cells, then a row without an answer that has gaps."""
    frame = pytest.importorskip(library).DataFrame
    old = {"debt": [None, 2.0, None], "months": [5, -9, -9], "job": [None, "cook", "cook"]}
    new = {"debt": [3.5, 2.0, None], "months": [5, 12, -9], "job": ["cook"] * 3}
    options = {"sentinels": {"months": [-9, -8]}}
    ends = [Termination.FRAGILE, Termination.FOUND, Termination.PROVED]
    made = replace(
        record(frame(old), [], reasons=ends, options=options),
        counterfactuals=as_table(frame(new)),
        changes=Changes(np.array([0, 0, 1]), np.array([0, 2, 1]), np.array([3.5, 0, 12])),
        importance=np.array([0.25, 1.5, np.nan]),
    )
    return Explanations(replace(made, **details))


def answered(old, edits=(), **details):
    return Explanations(record(old, edits, **details))


def loans(library="pandas"):
    """Four applicants: two answered, one approved already, one hopeless. One has a second way."""
    columns = {
        "income": [3200.0, 1800.5, 5100.0, 900.0],
        "age": [31, 45, 52, 19],
        "job": ["clerk", "none", "nurse", "none"],
        "sex": ["f", "m", "f", "m"],
    }
    old = pytest.importorskip(library).DataFrame(columns)
    if library == "pandas":
        old.index = ["ann", "bob", "cat", "dan"]
    shared = {
        "target": "approved",
        "options": {"max_changes": 2, "constraints": [{"immutable": ["sex"]}]},
    }
    best = record(
        old,
        [{"income": 4100.25}, {"income": 1500.0, "job": "nurse"}],
        reasons=[Termination.FOUND, Termination.FOUND, Termination.ALREADY, Termination.PROVED],
        probability=[0.503, 0.62, 0.9, 0.01],
        distance=[0.5, 1.5, 0.0, np.nan],
        plausibility=[0.34, 0.2, 0.7, np.nan],
        **shared,
    )
    second = record(
        old, [{"age": 40}], reasons=[Termination.FOUND] + [Termination.NO_MORE] * 3, **shared
    )
    return Explanations(best, [second])


def assert_same_table(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif hasattr(ours, "toarray"):
        assert_same_table(ours.toarray(), theirs.toarray())
    elif hasattr(ours, "numpy"):
        assert_same_table(ours.numpy(), theirs.numpy())
    elif hasattr(ours, "iloc"):
        from pandas.testing import assert_frame_equal

        assert_frame_equal(
            ours, theirs, check_exact=True, check_index_type=True, check_column_type=True
        )
    else:
        from polars.testing import assert_frame_equal

        assert ours.schema == theirs.schema
        assert_frame_equal(ours, theirs, check_exact=True, categorical_as_str=True)


def assert_same(ours, theirs):
    assert ours.options == theirs.options
    for a, b in zip([ours, *ours.alternatives], [theirs, *theirs.alternatives], strict=True):
        assert_same_table(a.factuals, b.factuals)
        assert_same_table(a.counterfactuals, b.counterfactuals)
        for name in ("status", "valid", "target", "n_changes"):
            np.testing.assert_array_equal(getattr(a, name), getattr(b, name), strict=True)
        for name in ("probability", "prediction", "distance", "plausibility"):
            np.testing.assert_array_equal(getattr(a, name), getattr(b, name))
        assert [str(row) for row in a] == [str(row) for row in b]

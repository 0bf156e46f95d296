import copy
import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support.columns import fitted

from scfe import Constraints

FULL = Constraints(
    immutable=["sex"],
    increase_only="age",
    bounds={"hours": (10, 60), "debt": (None, np.inf), "grade": ("B", None)},
    max_step={"age": 5},
    multiple_of={"pay": 0.01},
    allowed={"job": ["cook", "clerk"]},
    costs={"job": 2},
)
FULL_TOML = """
immutable = ["sex"]
increase_only = ["age"]
max_step = { age = 5 }
multiple_of = { pay = 0.01 }
allowed = { job = ["cook", "clerk"] }
costs = { job = 2 }

[bounds]
hours = [10, 60]
debt = { high = inf }
grade = { low = "B" }
"""


@pytest.mark.parametrize("given", [FULL, Constraints(bounds=(np.zeros((2, 2)), None))])
def test_constraints_are_values(given):
    for twin in (
        pickle.loads(pickle.dumps(given)),
        copy.deepcopy(given),
        dataclasses.replace(given),
    ):
        assert twin == given and hash(twin) == hash(given)
    assert given != Constraints()


def test_constraints_cannot_be_altered():
    costs = {"a": 1}
    given = Constraints(costs=costs)
    costs["a"] = -1
    assert given.costs == {"a": 1}
    with pytest.raises(TypeError, match="cannot be altered"):
        given.costs["a"] = -1
    with pytest.raises(dataclasses.FrozenInstanceError):
        given.immutable = ["a"]


def test_labelled_ends_go_by_name():
    given = Constraints(bounds=(pd.Series({"b": 1, "a": 2}), 5))
    assert given == Constraints(bounds={"a": (2, 5), "b": (1, 5)})


def test_the_record_is_strict_json():
    given = Constraints(immutable=np.arange(2), bounds={np.int64(3): (np.float32(0), np.inf)})
    assert json.loads(json.dumps(given._as_dict(), allow_nan=False)) == given._as_dict()
    assert given._as_dict() == {"immutable": [0, 1], "bounds": {"3": [0, "inf"]}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"immutable": [True, False]}, "by name or position"),
        ({"immutable": [["a"]]}, "by name or position"),
        ({"immutable": {"a": False}}, "list"),
        ({"bounds": {"a": (2, 1)}}, r"bounds\['a'\] is crossed"),
        ({"bounds": {"a": (np.nan, 1)}}, "None for no bound"),
        ({"bounds": {"a": 1}}, r"must be \(low, high\)"),
        ({"bounds": {"a": {"min": 1}}}, r"must be \(low, high\)"),
        ({"bounds": ([0, 2], [1, 1])}, "crossed for feature 1"),
        ({"bounds": ([0, 0], [1, 1, 1])}, "differ in shape"),
        ({"bounds": (np.nan, 1)}, "not NaN"),
        ({"bounds": [(0, 1), (0, 1), (0, 1)]}, r"\(lower, upper\)"),
        ({"max_step": {"a": -1}}, "negative"),
        ({"max_step": 1}, "must be a dict"),
        ({"multiple_of": {"a": 0}}, "above 0"),
        ({"allowed": {"a": "cook"}}, "list of values"),
        ({"allowed": {"a": [["cook"]]}}, "single values"),
        ({"costs": {"a": np.inf}}, "finite"),
        ({"costs": {"a": "2"}}, "must be a number"),
    ],
)
def test_bad_fields_are_named(fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Constraints(**fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_toml_gives_the_same_constraints(tmp_path, encoding):
    path = tmp_path / "rules.toml"
    path.write_text(FULL_TOML, encoding=encoding)
    assert Constraints.from_toml(path) == FULL


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'immutable = ["a"\ncosts = 1', "not valid TOML.*line 2"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (FULL_TOML.encode("utf-16"), "not UTF-8"),
        (b'imutable = ["a"]', "'imutable' is not a constraint. Did you mean 'immutable'"),
        (b"[bounds]\nage = [9, 1]", r"bounds\['age'\] is crossed"),
        (b'[costs]\nage = 1\nimmutable = ["a"]', r"costs\['immutable'\] must be a number"),
        (b'[allowed]\njob = ["a"]\nimmutable = 1', r"allowed\['immutable'\] must be a list"),
        (b"[costs]\nage = " + b"9" * 400, "too large"),
    ],
    ids=range(8),
)
def test_a_damaged_file_names_its_fault(tmp_path, content, words):
    path = tmp_path / "rules.toml"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"rules\.toml.*{words}"):
        Constraints.from_toml(path)


SIZES = ["S", "M", "L", "XL"]
SHOP = pd.DataFrame(
    {"size": pd.Categorical(SIZES, SIZES, ordered=True), "job": list("abca"), "n": [0, 5, 7, 100]}
)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"immutable": ["jop"]}, "immutable names 'jop'.*Did you mean 'job'"),
        ({"increase_only": ["job"]}, "'job' is a category"),
        ({"bounds": {"job": ("a", "b")}}, "'job' is a category"),
        ({"bounds": {"size": ("L", "S")}}, "crossed"),
        ({"bounds": {"size": (0, 2)}}, "has 0, which is not a level"),
        ({"bounds": {"n": ("a", 2)}}, "must be a number"),
        ({"bounds": {"n": (np.inf, None)}}, "no finite value"),
        ({"bounds": ([0, 0], [1, 1])}, r"shape \(2,\)"),
        ({"multiple_of": {"size": 2}}, "has levels"),
        ({"allowed": {"job": ["z"]}}, "has 'z', which is not a level"),
        ({"allowed": {"n": [np.inf]}}, "finite"),
    ],
)
def test_constraints_that_do_not_fit_the_table_are_named(fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fitted(SHOP, constraints=Constraints(**fields))


def test_only_constraints_are_taken():
    with pytest.raises(TypeError, match=r"scfe\.Constraints"):
        fitted(SHOP, constraints={"immutable": ["n"]})

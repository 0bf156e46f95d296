"""Random relations on a small table, and the best answers under them, found without scfe.

Each formula is drawn together with a NumPy function of the same meaning.
"""

import itertools
import operator
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.grid import steps_and_estimator
from support.problems import fit_quietly

import scfe

# In the dicts of columns here, a level is its position.
LEVELS = {"job": ["clerk", "cook", "nurse"], "grade": ["C", "B", "A"]}
VALUES = {"a": range(6), "b": range(5), "c": range(1, 5), "job": range(3), "grade": range(3)}
VALUES["unread"] = range(2)  # no model reads it
FREE, FOLLOWERS = list(VALUES), ["total", "ratio"]
EVERY = dict(zip(FREE, np.array([*itertools.product(*VALUES.values())], float).T, strict=True))
FAMILIES = ("linear", "three classes", "network", "forest", "booster", "regressor")
WHOLE = ["a", "b", "c", "unread", "total"]


def as_frame(columns):
    frame = pd.DataFrame(columns)
    frame["job"] = np.array(LEVELS["job"])[columns["job"].astype(int)]
    ranks = columns["grade"].astype(int)
    frame["grade"] = pd.Categorical.from_codes(ranks, LEVELS["grade"], ordered=True)
    return frame


def as_columns(frame):
    return {
        name: np.array([LEVELS[name].index(v) for v in frame[name]], float)
        if name in LEVELS
        else frame[name].to_numpy().astype(float)
        for name in frame.columns
    }


def pick(columns, index):
    return {name: values[index] for name, values in columns.items()}


def _training_rows():
    rows = pick(EVERY, np.random.default_rng(0).integers(len(EVERY["a"]), size=500))
    # Gaps, so that some combinations never occur.
    gaps = ((rows["a"] + rows["job"]) % 3 == 0) | (rows["b"] == rows["grade"] + rows["c"])
    rows = pick(rows, ~gaps)
    return rows | {"total": rows["a"] + rows["b"], "ratio": rows["a"] / rows["c"]}


TRAIN = _training_rows()


@cache
def model_and_target(family):
    steps, family = steps_and_estimator(family)
    X, frame = TRAIN, as_frame(TRAIN).drop(columns="unread")
    score = 0.6 * X["ratio"] - 0.8 * X["b"] + 0.3 * X["total"] + (X["job"] == 1) + 0.6 * X["grade"]
    score += (X["c"] - 2) * (X["a"] - 2) / 4 + np.random.default_rng(0).normal(0, 0.3, len(frame))
    approved = (score > 2).astype(int)
    estimator, y, target = {
        "linear": (LogisticRegression(), approved, 1),
        "three classes": (LogisticRegression(), np.digitize(score, [1, 2.5]), 1),
        "network": (MLPClassifier(8, solver="lbfgs", max_iter=60, random_state=0), approved, 1),
        "forest": (RandomForestClassifier(7, max_depth=5, random_state=0), approved, 1),
        "booster": (HistGradientBoostingClassifier(max_iter=12, max_depth=3), approved, 1),
        "regressor": (Ridge(), score, scfe.Range(2.5, 3)),
    }[family]
    numbers = make_pipeline(SimpleImputer(), *steps, StandardScaler())
    prepare = make_column_transformer(
        (
            "passthrough" if family == "booster" and not steps else numbers,
            ["a", "b", "c", *FOLLOWERS],
        ),
        (OneHotEncoder(sparse_output=False), ["job", "grade"]),
    )
    return fit_quietly(make_pipeline(prepare, estimator), as_frame(X), y), target


def reaches(family, columns):
    model, target = model_and_target(family)
    said = model.predict(as_frame(columns))
    return (target.low <= said) & (said <= target.high) if "regressor" in family else said == target


class Term(NamedTuple):
    text: str
    value: Callable  # of (old, new)
    names: frozenset = frozenset()


def _joined(template, function, *terms):
    return Term(
        template.format(*(term.text for term in terms)),
        lambda old, new: function(*(term.value(old, new) for term in terms)),
        frozenset().union(*(term.names for term in terms)),
    )


def _one_of(rng, items):
    return items[rng.integers(len(items))]


def _constant(value):
    return Term(repr(value), lambda old, new: value)


def _cell(name, form="{}"):
    value = {
        "{}": lambda old, new: new[name],
        "old({})": lambda old, new: old[name],
        "change({})": lambda old, new: new[name] - old[name],
        "changed({})": lambda old, new: new[name] != old[name],
    }[form]
    return Term(form.format(name), value, frozenset([name]))


def number(rng, names, depth=2, whole=False):
    if depth == 0 or rng.random() < 0.3:
        if rng.random() < 0.08:
            return _cell("grade", "change({})")
        return _cell(
            _one_of(rng, names), _one_of(rng, ["{}"] * 3 + ["change({})"] * 2 + ["old({})"])
        )
    first, second = (number(rng, names, depth - 1, whole) for _ in range(2))
    forms = [
        ("({} + {})", np.add, first, second),
        ("({} - {})", np.subtract, first, second),
        ("({} * {})", np.multiply, first, second),
        ("({} - {})", np.subtract, _constant(int(rng.integers(6))), first),
        ("min({}, {})", np.minimum, first, second),
        ("max({}, {})", np.maximum, first, second),
        ("abs({})", np.abs, first),
        ("(-{})", np.negative, first),
        ("({} ** 2)", np.square, first),
        ("round({} / 2)", lambda x: np.rint(x / 2), first),
    ]
    fractions = [
        ("({} * {})", np.multiply, _constant(_one_of(rng, [0.1, 0.3, -0.7, 1.5])), first),
        ("({} / {})", np.divide, first, _cell("c")),
        ("log(1 + abs({}))", lambda x: np.log(1 + np.abs(x)), first),
        ("exp({} / 9)", lambda x: np.exp(x / 9), first),
    ]
    return _joined(*_one_of(rng, forms if whole else forms + fractions))


_COMPARISONS = {
    "<": lambda x, y: x < y - 1e-9,
    "<=": lambda x, y: x <= y + 1e-9,
    ">": lambda x, y: x > y + 1e-9,
    ">=": lambda x, y: x >= y - 1e-9,
}


def condition(rng, names, depth=1):
    if depth and rng.random() < 0.4:
        first, second = condition(rng, names, depth - 1), condition(rng, names, depth - 1)
        forms = [
            ("({} and {})", operator.and_, first, second),
            ("({} or {})", operator.or_, first, second),
            ("(not {})", operator.invert, first),
        ]
        return _joined(*_one_of(rng, forms))
    if rng.random() < 0.7:
        sign, left = _one_of(rng, list(_COMPARISONS)), number(rng, names, 1)
        right = number(rng, names, 1) if rng.random() < 0.5 else _constant(int(rng.integers(4)))
        return _joined(f"({{}} {sign} {{}})", _COMPARISONS[sign], left, right)
    whole = number(rng, ["a", "b", "c"], 1, whole=True)
    forms = [
        ("({} == 'cook')", lambda job: job == 1, _cell("job")),
        ("({} in ['clerk', 'nurse'])", lambda job: job != 1, _cell("job", "old({})")),
        ("({} >= 'B')", lambda grade: grade >= 1, _cell("grade")),
        ("{}", np.asarray, _cell(_one_of(rng, FREE), "changed({})")),
        ("({} != 2)", lambda x: x != 2, whole),
        ("({} in [0, 1, 4])", lambda x: np.isin(x, [0, 1, 4]), whole),
        ("({} == {})", np.equal, whole, _cell("b", "change({})")),
    ]
    return _joined(*_one_of(rng, forms))


def rule(rng, names):
    if rng.random() < 0.35:
        parts = condition(rng, names, 0), condition(rng, names)
        return _joined("if {}: {}", lambda a, b: ~a | b, *parts)
    return condition(rng, names)


def changed(old, new, name):
    return (old[name] != new[name]) & ~np.isnan(old[name])


def _touched(old, new, names):
    return np.any([changed(old, new, name) for name in names], axis=0)


def _reads_missing(old, names):
    return np.any([np.isnan(old[name]) for name in names], axis=0)


class Drawn(NamedTuple):
    """Constraints, as `Term`s and lists."""

    derived: dict
    rules: list
    combinations: list
    mutable: list
    bounds: dict

    @classmethod
    def draw(cls, seed):
        rng, derived = np.random.default_rng(seed), {}
        if rng.random() < 0.7:
            usual = _joined("{} + {}", np.add, _cell("a"), _cell("b"))
            effect = _joined("{} + {}", np.add, _cell("total", "old({})"), _cell("b", "change({})"))
            derived["total"] = _one_of(rng, [usual, effect, number(rng, ["a", "b", "c"], 2, True)])
        if rng.random() < 0.7:
            ratios = [_joined("{} / {}", np.divide, _cell("a"), _cell(name)) for name in "cb"]
            derived["ratio"] = _one_of(rng, [*ratios, number(rng, ["a", "c", "total"])])
        names = ["a", "b", "c", "a", "b", "c", "unread", *FOLLOWERS]
        rules = [rule(rng, names) for _ in range(rng.integers(not derived, 4))]
        groups = [
            ["a", "job"],
            ["b", "grade", "c"],
            ["total", "job", "grade"],
            ["unread", "a", "b"],
        ]
        combinations = [group for group in groups if rng.random() < 0.15]
        share = _one_of(rng, [1, 0.8, 0.5])
        mutable = [name for name in FREE if rng.random() < share]
        ends = {"total": (2, 6), "ratio": (0.5, 2.5), "b": (1, 3)}
        bounds = {name: ends[name] for name in (*derived, "b") if rng.random() < 0.2}
        return cls(derived, rules, combinations, mutable, bounds)

    @property
    def constraints(self):
        return scfe.Constraints(
            derived={name: term.text for name, term in self.derived.items()},
            rules=[term.text for term in self.rules],
            combinations=self.combinations,
            mutable=self.mutable,
            bounds=self.bounds,
        )

    def follow(self, old, new):
        """`new` with its followers worked out, and which of its rows are legal."""
        new = new | {name: old[name] for name in FOLLOWERS}
        legal = ~_touched(old, new, [*FOLLOWERS, *(n for n in FREE if n not in self.mutable)])
        with np.errstate(all="ignore"):
            for name, term in self.derived.items():
                moves, value = _touched(old, new, term.names - {name}), term.value(old, new)
                is_missing = np.isnan(old[name])
                is_known = np.where(is_missing, _reads_missing(old, term.names), np.isfinite(value))
                legal &= ~moves | is_known
                new[name] = np.where(moves & is_known & ~is_missing, value, old[name])
            for term in self.rules:
                passes = term.value(old, new) | _reads_missing(old, term.names)
                legal &= passes | ~_touched(old, new, term.names)
        for names in self.combinations:
            seen = set(zip(*(TRAIN[name] for name in names), strict=True))
            is_seen = [row in seen for row in zip(*(new[name] for name in names), strict=True)]
            legal &= is_seen | ~_touched(old, new, names)
        for name, (low, high) in self.bounds.items():
            legal &= ~((new[name] < low) | (new[name] > high))
        return new, legal

    def candidates(self, family, rows, every=EVERY):
        """Every legal, valid answer to each of `rows`: its row's position, and its columns."""
        owners = np.repeat(np.arange(len(rows["a"])), len(every["a"]))
        old, new = pick(rows, owners), pick(every, np.arange(len(owners)) % len(every["a"]))
        new = {name: np.where(np.isnan(old[name]), np.nan, new[name]) for name in FREE}
        new, legal = self.follow(old, new)
        if len(kept := np.flatnonzero(legal)):
            kept = kept[reaches(family, pick(new, kept))]
        return owners[kept], pick(new, kept)


def deltas(old, new):
    """The size of each free column's move, in scaled units."""
    sizes = {
        name: np.nan_to_num(np.abs(new[name] - old[name]) / TRAIN[name].std()) for name in FREE
    }
    return np.column_stack([*(sizes | {"job": 1.0 * changed(old, new, "job")}).values()])


def least_by_row(n_rows, owners, values):
    least = np.full(n_rows, np.inf)
    np.minimum.at(least, owners, values)
    return least

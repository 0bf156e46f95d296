"""What scfe takes each column for, as distances and the drafted options show it."""

import tomllib

import numpy as np

from scfe import Explainer
from scfe.metrics import Evaluator


def distances(evaluator, old, new):
    """For a model of the classes 0 and 1. Only a row that gets its target is measured."""
    return np.fmax(*(evaluator.score(old, new, target).l2 for target in (0, 1)))


def ignored_and_categories(model, X):
    """The names of the columns whose change counts 0, and of those whose change counts 1."""
    old = X.iloc[[0] * X.shape[1]].reset_index(drop=True)
    new = old.copy()
    for row, (name, cells) in enumerate(X.items()):
        new.loc[row, name] = cells[cells != cells.iloc[0]].iloc[0]
    counted = distances(Evaluator(model, X), old, new)
    assert not np.isnan(counted).any()
    return list(X.columns[counted == 0]), list(X.columns[counted == 1])


def indifferent(rows):
    """A model that takes any table, and gives every row class 1."""
    return np.full(rows.shape[0], 0.9)


def fitted(X, **options):
    return Explainer(indifferent, density=None, **options).fit(X)


def drafted(X, model=indifferent, **options):
    """The settings that `to_toml` writes, less the empty ones."""
    text = Explainer(model, density=None, **options).fit(X).to_toml()
    return {key: value for key, value in tomllib.loads(text).items() if value}


def scales(X, **options):
    """Each number's unit of distance. The steps are powers of two, which divide exactly."""
    steps = 2.0 ** np.frexp(np.nan_to_num(np.fmax.reduce(abs(X), axis=0)))[1]
    # Given the labels, one row of the target spares the outlier factors.
    evaluator = Evaluator(indifferent, X, np.arange(len(X)) == 0, **options)
    return steps / evaluator.score(np.diag(0 * steps), np.diag(steps), 1).l2

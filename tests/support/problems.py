"""Small numeric problems for the gradient search. They need NumPy and scikit-learn alone."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from scfe._search.exact.search import ExactSearch
from scfe._search.gradient.search import GradientSearch
from scfe._solver.runs import CompiledProblem, Runs

SPREADS = np.array([1.0, 30.0, 0.05, 4.0])


@cache
def table(n=240, n_classes=2):
    """Read-only rows in unlike units, and labels that rise along a slightly curved direction."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n, 4))
    score = Z @ [1.0, -0.8, 0.6, 0.3] + 0.3 * Z[:, 0] * Z[:, 2] + rng.normal(0, 0.3, n)
    X = (Z + 2) * SPREADS
    X.flags.writeable = False
    return X, np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))


def fit_quietly(model, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a half-trained network is as good a subject
        return model.fit(X, y)


@cache
def classifier(kind="linear", n_classes=2):
    """`kind` is "linear", or a perceptron's activation."""
    last = LogisticRegression()
    if kind != "linear":
        last = MLPClassifier(8, kind, solver="lbfgs", alpha=1, max_iter=40, random_state=0)
    return fit_quietly(make_pipeline(StandardScaler(), last), *table(n_classes=n_classes))


def refused(model, n=20):
    """Training rows that `model` puts in class 0."""
    X = table()[0]
    return X[model.predict(X) == 0][:n]


def scaled(rows):
    return rows / table()[0].std(axis=0)


class OwnModel:
    """A `scfe.models.Model` that says "yes" inside a ball. `lie` is added to its margin."""

    classes_ = np.array(["no", "yes"])
    centre, radius = np.array([2.5, 2, 2, 2]) * SPREADS, 1.5

    def __init__(self, lie=0.0):
        self.lie = lie

    def margin(self, X):
        return self.radius**2 - (scaled(X - self.centre) ** 2).sum(axis=1)

    def predict(self, X):
        return self.classes_[(self.margin(X) > 0).astype(int)]

    def margin_and_grad(self, X, target_index):
        sign = 1 if target_index else -1
        return sign * self.margin(X) + self.lie, -2 * sign * scaled(scaled(X - self.centre))


class OwnDensity:
    """A round Gaussian on the class's mean."""

    def fit(self, rows):
        self.mean = rows.mean(axis=0)

    def value_and_grad(self, X):
        return -((X - self.mean) ** 2).sum(axis=1) / 2, self.mean - X


class OwnPenalty:
    """‖δ‖₁, as `scfe.Lp(1, 1)` is."""

    def value(self, delta):
        return np.abs(delta).sum(axis=1)

    def prox(self, z, step, lower, upper):
        return np.clip(np.sign(z) * np.maximum(np.abs(z) - step, 0), lower, upper)


class ScriptedSearch(GradientSearch):
    """Calls `script(runs)` in place of the solver's own starts, and keeps its tasks and runs."""

    def __init__(self, like, script, **changes):
        super().__init__(like.context)
        self.changes = changes  # to the problem
        self.script, self.tasks, self.runs = script, [], []

    def __call__(self, task):
        self.tasks.append(task)
        return super().__call__(task)

    def solve(self, compiled, batch, budget):
        compiled = CompiledProblem(replace(compiled.problem, **self.changes), compiled.dtype)
        runs = Runs(compiled, batch, budget)
        self.runs.append(runs)
        self.script(runs)
        return runs.solution()


def gradient_alone(explainer, script, **changes):
    """Give the fitted explainer a `ScriptedSearch`, and no exact search after it."""
    plain, *robust = explainer._fitted.routes
    gradient, *rest = (s for s in plain.searches if not isinstance(s, ExactSearch))
    search = ScriptedSearch(gradient, script, **changes)
    routes = plain._replace(searches=(search, *rest)), *robust
    explainer._fitted = replace(explainer._fitted, routes=routes)
    return search


QUIET_CATBOOST = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}

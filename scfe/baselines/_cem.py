"""The pertinent negatives of the contrastive explanations method."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from scfe._checks import non_negative
from scfe._engine.fitted import Fitted
from scfe._problem.search import Found, SearchContext
from scfe._problem.task import Task
from scfe._rules.box import Box
from scfe._rules.constraints import Constraints
from scfe._tables.table import Table
from scfe._typing import Floats
from scfe.baselines._autoencoder import Reconstruction
from scfe.baselines._base import Baseline
from scfe.baselines._hinge import HingeOptions, HingeSearch


class CEM(Baseline):
    """The contrastive explanations method's pertinent negatives (Dhurandhar et al., 2018).

    It minimises c·hinge + ‖δ‖² + β‖δ‖₁ by FISTA, and keeps the best valid iterate of several
    runs. `fit` and `explain` are those of `scfe.Explainer`.

    Parameters
    ----------
    model : object
        A model with gradients.
    l1_weight : float, default 0.1
        β.
    one_way : bool, default False
        Whether a number or an ordinal may move only away from its training median, as in the
        original. That leaves many rows of a table without an answer.
    autoencoder : PyTorch module or function, optional
        Takes rows in the units and shape of `X`, and rebuilds them. It adds ‖x − AE(x)‖², in scaled
        units. A function gives no gradient, so its output is held fixed within each step.
    autoencoder_weight : float, default 1
        The factor on that term.
    initial_weight : float, default 10
        Each row's first c. It grows or shrinks tenfold until the outcome changes, then bisects.
    n_rounds : int, default 10
        The values of c that are tried.
    n_steps : int, default 200
        The steps for each.
    threshold, scale, constraints, model_output, n_threads
        As in `scfe.Explainer`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegression(max_iter=500).fit(X, y)
    >>> model.predict(CEM(model).fit(X, y).explain(X[:2], target=1).counterfactuals)
    array([1, 1])
    """

    def __init__(
        self,
        model: Any,
        *,
        l1_weight: float = 0.1,
        one_way: bool = False,
        autoencoder: Any = None,
        autoencoder_weight: float = 1.0,
        initial_weight: float = 10.0,
        n_rounds: int = 10,
        n_steps: int = 200,
        threshold: float | None = None,
        scale: Any = "std",
        constraints: Constraints | None = None,
        model_output: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.model = model
        self.l1_weight = l1_weight
        self.one_way = one_way
        self.autoencoder = autoencoder
        self.autoencoder_weight = autoencoder_weight
        self.initial_weight = initial_weight
        self.n_rounds = n_rounds
        self.n_steps = n_steps
        self.threshold = threshold
        self.scale = scale
        self.constraints = constraints
        self.model_output = model_output
        self.n_threads = n_threads

    def _search(
        self, context: SearchContext, hinge: HingeOptions, fitted: Fitted, train: Table
    ) -> HingeSearch:
        if not isinstance(self.one_way, bool | np.bool_):
            raise TypeError(f"one_way must be True or False, not {self.one_way!r}.")
        weight = non_negative("autoencoder_weight", self.autoencoder_weight)
        medians = term = None
        if self.one_way:
            codes = fitted.space.encode(train)
            medians = np.nanmedian(np.where(np.isnan(codes).all(axis=0), 0, codes), axis=0)
        if self.autoencoder is not None:
            term = Reconstruction(self.autoencoder, fitted.space, train)
        return _CemSearch(context, hinge, medians, term, weight)


class _CemSearch(HingeSearch):
    """Puts the one-way rule and the autoencoder into each task."""

    def __init__(
        self,
        context: SearchContext,
        hinge: HingeOptions,
        medians: Floats | None,
        term: Reconstruction | None,
        weight: float,
    ) -> None:
        super().__init__(context, hinge)
        self.medians, self.term, self.weight = medians, term, weight
        self.suits_threads = term is None

    def __call__(self, task: Task) -> Found:
        objective = task.objective
        if self.term is not None:
            objective = replace(objective, density=self.term, weight=self.weight)
        box = task.box if self.medians is None else _away_from(self.medians, task)
        return super().__call__(task.but(objective=objective, box=box))


def _away_from(medians: Floats, task: Task) -> Box:
    """The box without the moves towards the medians. A forced move goes where it must."""
    box, is_category = task.box, task.objective.embedding.is_category
    way = np.sign(box.own - medians) * (box.movable & ~box.forced & ~is_category)
    rows, features = cells = np.nonzero(way)
    ends = box.own.copy()
    ends[cells] = box.snap(features, rows, box.own[cells], way[cells])
    lower, upper = np.where(way > 0, ends, box.lower), np.where(way < 0, ends, box.upper)
    shut = np.where(way > 0, upper <= box.own, lower >= box.own) & (way != 0)
    return replace(box, lower=lower, upper=upper).without(shut)

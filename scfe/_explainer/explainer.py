"""The public explainer."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self, overload

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from scfe._checks import positive, whole_number
from scfe._densities.base import BuiltInDensity
from scfe._densities.custom import Density
from scfe._densities.gravity import Gravity
from scfe._description.options_file import options_file
from scfe._description.table import features_table
from scfe._engine.call import Call
from scfe._engine.fitted import Fitted
from scfe._engine.settings import checked_constraints
from scfe._engine.standing import Standing, standing
from scfe._engine.targets import Targets, check_given
from scfe._explainer import code_stamp, unpickled
from scfe._limits import MAX_COUNTERFACTUALS
from scfe._penalties import Lp, LpBall, Penalty
from scfe._reasons.ranking import Ranking
from scfe._results.explanations import Explanations
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._saving.reading import SavedExplainer, read_explainer
from scfe._saving.writing import write_explainer
from scfe._storage.files import text_or_file
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools


class Explainer(BaseEstimator):  # type: ignore[misc]
    """Finds the smallest realistic change, in a few features, that gets a row the target.

    It minimises ‖costs·δ‖² − τ·q̂ + penalty, in scaled units, over the rows that the model gives
    the target and that keep to the constraints. It never refits or alters the model.

    Parameters
    ----------
    model : object
        A fitted scikit-learn estimator or Pipeline, a booster, a PyTorch, Keras or ONNX model, a
        `scfe.models.Model`, or a function. A network or function returns (n,), (n, 1) or
        (n, classes). Its labels are its owner's or its columns' names, or else 0, 1, ...
    max_changes : int, "fewest" or None, default None
        The most features that may change. "fewest" finds, for each row, the least number that
        works (and meets the floor, if any can), and then minimises the objective.
    penalty : "auto", Lp, LpBall, None or object, default "auto"
        "auto" is none under `max_changes`, and otherwise an ℓ0 penalty that makes each change earn
        its place. An object needs `value(delta)` and `prox(z, step, lower, upper)`.
    density : {"kde", "gmm", "knn"}, KDE, GMM, Gravity, None or object, default "kde"
        q̂, fitted on each target's training rows. An object needs `fit(rows)` and
        `value_and_grad(X)`.
    density_weight : float or "auto", default "auto"
        τ. For a KDE, "auto" is 3·bandwidth².
    min_plausibility : float, optional
        A floor on q̂, as a quantile of the target's training rows.
    threshold : float, optional
        Valid means P(target) ≥ threshold. By default the model's own `predict` decides.
    scale : {"std", "range", "mad"}, None or array, default "std"
        The units of δ and of the density.
    constraints : Constraints, optional
    categorical, integer : list of columns, optional
        Columns to add to those that the dtypes mark so.
    ordinal : dict, optional
        ``{column: ordered levels}``.
    one_hot_groups : dict, optional
        ``{name: columns}``, for ready-made one-hot columns that are one feature.
    model_output : {"auto", "logits", "probabilities", "value"}, default "auto"
        What a module or function returns. "value" is regression. "auto" goes by its outputs on
        the training rows, and by whether the target is a label or a `Range`.
    max_model_calls : int or "auto", default "auto"
        The rows sent to a black box, for each explained row.
    n_threads : int, optional
        By default, OpenMP's and threadpoolctl's limit.
    random_state : int, default 0
        Seeds the samples and clusters of `fit`. On one machine, a row's answer is the same in any
        batch, order and thread count, unless the model goes through BLAS or PyTorch.
    prune : bool or "auto", default "auto"
        True: every change is needed. Undoing any one loses the target, breaks a constraint, or
        misses the floor or `robust`. False: a density may buy changes, as in the paper. "auto" is
        True, unless `density_weight` is a number or `max_changes` is over 8.
    sentinels : dict or list, optional
        ``{column: values}``, or one list for every numeric column: codes such as −9, which are no
        amounts. Such a cell stays, like a missing one. A code is never proposed, and plays no part
        in scale, range or density. The model still gets it as it is.
    continuous : list of columns or True, optional
        Columns whose precision is not taken from the training rows. Otherwise, given 50 rows or
        more, a float column of whole numbers stays whole, and one with up to six decimals gets no
        more than that wherever such a value works.
    robust : Robust, optional
        What an answer must withstand, beyond getting the model's decision.
    infer : bool, default True
        Whether `fit` acts on what names and patterns show: protected columns stay, ages only rise,
        and codes, dummies, grids, dates and columns that others determine are taken as such.
        `features_` shows the result. What you say of a column overrules it.
    policy : list of formulas, or dict of them by name, optional
        The rest of the decision, such as ``"dti <= 43"``: a row gets the target only if the model
        gives it and each is true. A missing cell passes, unless ``missing(column)`` asks about it.
    ranges : bool or "auto", default "auto"
        Whether to find how far each changed value may vary: see `Explanations.ranges`. "auto"
        follows `prune`.
    effort : float, default 1
        Multiplies the budgets of work, up to 1,000. More is closer and proves more, and is spent
        only on the rows of which nothing is proved yet. `Explanations.lower_bound` shows the gap.

    Attributes
    ----------
    features_ : frame of the input's library, or dict of arrays
        One line a column: what it is taken for, how it may change, and whether that was inferred.
    search_ : str
        The path taken ("gradient", "trees" or "black box"), and why.
    classes_ : ndarray or None
        The model's labels, or None for a regressor.
    n_features_in_ : int
    feature_names_in_ : ndarray
        Only after a fit on a frame.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegression(max_iter=500).fit(X, y)
    >>> result = Explainer(model, max_changes=1).fit(X, y).explain(X[:2], target=1)
    >>> model.predict(result.counterfactuals)
    array([1, 1])
    """

    def __init__(
        self,
        model: Any,
        *,
        max_changes: int | str | None = None,
        penalty: Lp | LpBall | Penalty | str | None = "auto",
        density: str | Density | Gravity | None = "kde",
        density_weight: float | str = "auto",
        min_plausibility: float | None = None,
        threshold: float | None = None,
        scale: Any = "std",
        constraints: Constraints | None = None,
        categorical: Any = None,
        integer: Any = None,
        ordinal: Any = None,
        one_hot_groups: Any = None,
        model_output: str = "auto",
        max_model_calls: int | str = "auto",
        n_threads: int | None = None,
        random_state: int = 0,
        prune: bool | str = "auto",
        sentinels: Any = None,
        continuous: Any = None,
        robust: Robust | None = None,
        infer: bool = True,
        policy: Sequence[str] | Mapping[str, str] = (),
        ranges: bool | str = "auto",
        effort: float = 1,
    ) -> None:
        self.model = model
        self.max_changes = max_changes
        self.penalty = penalty
        self.density = density
        self.density_weight = density_weight
        self.min_plausibility = min_plausibility
        self.threshold = threshold
        self.scale = scale
        self.constraints = constraints
        self.categorical = categorical
        self.integer = integer
        self.ordinal = ordinal
        self.one_hot_groups = one_hot_groups
        self.model_output = model_output
        self.max_model_calls = max_model_calls
        self.n_threads = n_threads
        self.random_state = random_state
        self.prune = prune
        self.sentinels = sentinels
        self.continuous = continuous
        self.robust = robust
        self.infer = infer
        self.policy = policy
        self.ranges = ranges
        self.effort = effort

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that shares the model, which so stays fitted."""
        options = self.get_params(deep=False)
        model = options.pop("model")
        return type(self)(model, **{name: clone(v, safe=False) for name, v in options.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickled, (type(self), code_stamp()), self.__getstate__()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the features' scales, ranges and densities.

        Parameters
        ----------
        X : array, or pandas or Polars frame
            The model's training rows, or a sample of them, as the model takes them.
        y : array of shape (n,), optional
            Their labels. By default, and for a regressor, the model's predictions group the rows.

        Returns
        -------
        self
        """
        train, options = as_table(X), self._options()
        return self._adopt(self._learn(options, train, y), options, train)

    def _adopt(self, fitted: Fitted, options: dict[str, Any], train: Table) -> Self:
        self.search_ = fitted.plan(train, options["constraints"]).description
        fitted.snapshot.check_fixed_columns(options["constraints"])
        self._fitted, self._described = fitted, _described(self.get_params(deep=False))
        self._given = {  # as they were at `fit`, whatever is done to them later
            name: copy(value) if isinstance(value, list | dict | BuiltInDensity) else value
            for name, value in options.items()
        }
        self.classes_, self.n_features_in_ = copy(fitted.oracle.classes), train.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if train.names is not None:
            self.feature_names_in_ = np.fromiter(train.names, object, train.n_columns)
        return self

    def _options(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _learn(self, options: dict[str, Any], train: Table, y: Any) -> Fitted:
        return Fitted.learn(self.model, options, train, y)

    def explain(
        self,
        X: Any,
        target: Any = None,
        *,
        constraints: Constraints | None = None,
        n_counterfactuals: int = 1,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Explanations:
        """Find a counterfactual for each row.

        Parameters
        ----------
        X : array, or pandas or Polars frame
            One row or many. Columns are matched by name.
        target : label, array of labels, Range or None
            One of the model's own labels, or one a row. None is each row's likeliest other class.
            A regressor needs a `Range`.
        constraints : Constraints, optional
            These apply on top of the explainer's. The stricter wins, and costs override.
        n_counterfactuals : int, default 1
            Answers after the first go in `Explanations.alternatives`.
        time_limit : float, optional
            Seconds for the whole call, after which the best so far is returned. Answers then
            depend on the machine's speed.
        progress : bool, default False
            Whether to show a bar.

        Returns
        -------
        Explanations
        """
        self._check_fitted()
        limit = math.inf if time_limit is None else positive("time_limit", time_limit)
        deadline, fitted = time.monotonic() + limit, self._fitted.for_target(target)
        settings, space = fitted.settings, fitted.space
        count = whole_number(
            "n_counterfactuals", n_counterfactuals, least=1, most=MAX_COUNTERFACTUALS
        )
        if settings.policy:
            check_given(target, "A policy")
        table = space.conform(as_table(X))
        targets = Targets.read(target, fitted.oracle.classes, settings.threshold, len(table))
        layers = [c for c in (settings.constraints, checked_constraints(constraints)) if c]
        plan = fitted.plan(table, *layers)
        fitted.snapshot.check_fixed_columns(constraints)
        options = self._described | plan.for_record | {"n_counterfactuals": count}
        if target is None:
            options["target"] = None
        if space.sentinels:
            by_name = ((space.features[at].name, v) for at, v in space.sentinels.items())
            options["sentinels"] = {str(name): _plain(values) for name, values in by_name}
        return Call(fitted, plan, table, targets, count, deadline).run(options, progress)

    def reasons(
        self,
        X: Any,
        target: Any = None,
        *,
        n: int = 4,
        reference: Any = None,
        groups: Mapping[Any, Any] | None = None,
    ) -> Any:
        """Rank what holds each refused row back, whether or not the person can change it.

        Parameters
        ----------
        X, target
            As for `explain`, but the target must be given. Only refused rows have lines.
        n : int, default 4
            The most reasons for one row.
        reference : table or "all", optional
            The rows to compare with. "all" is a sample of the training rows. By default they are
            the training rows that only just get the target.
        groups : dict, optional
            ``{name: features}``. A group's features are replaced together, and are one reason.

        Returns
        -------
        frame of the input's library, or dict of arrays
            `row` (a pandas index label, or else a position), `rank` (1 for the greatest),
            `reason`, and then:

            - `shortfall`: the mean gain in the target's log-odds (a score or value, where there is
              no probability) when that feature alone takes each reference row's value. Derived
              columns follow. Where no feature helps alone, the others are replaced first. It is
              infinite for a broken policy or bound, which so ranks first.
            - `actionable`: whether the constraints let it change.
            - `responsiveness`: the share of its other legal values that reach the target with no
              further change, among all its levels or up to 64 training quantiles.
            - `value`, `typical`: the row's own cell, and the reference rows' median or commonest
              level. They are missing for a reason of several features.
            - `kind`: "high", "low", "level", "missing" or "policy".
        """
        self._check_fitted()
        check_given(target, "reasons")
        return Ranking(self._fitted.for_target(target), X, target, n, reference, groups).to_frame()

    def holds(self, result: Explanations) -> Bools:
        """Say which answers, perhaps stored long ago, still stand.

        Parameters
        ----------
        result : Explanations
            From any explainer, or from `Explanations.from_json`.

        Returns
        -------
        array of bool
            True where a row has an answer that gets its target from this model, threshold and
            policy, and that this explainer's constraints allow. It says nothing of `robust`, or of
            the answer's ranges.
        """
        self._check_fitted()
        if not isinstance(result, Explanations):
            raise TypeError(f"result must be scfe.Explanations, not {type(result).__name__}.")
        return np.asarray(standing(self._fitted, result._record) == Standing.HOLDS)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the explainer, for `scfe.load` to open in this or any later release.

        The file holds the options, the features, and **samples of the training rows** in the
        columns that are used. It holds no model, and no pickle.

        Parameters
        ----------
        path : str or path
            The file to write. It is replaced whole or not at all.

        Raises
        ------
        ValueError
            If an option holds a function, or an object of the user's own.
        """
        self._check_fitted()
        write_explainer(path, self._fitted, self._given)

    @property
    def features_(self) -> Any:
        self._check_fitted()
        return features_table(self._fitted, self._given)

    @overload
    def to_toml(self, path: None = None) -> str: ...

    @overload
    def to_toml(self, path: str | os.PathLike[str]) -> None: ...

    def to_toml(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write what `features_` shows as a commented options file, for the command line.

        It has what was given and what was inferred, and sets ``infer = false``. So deleting a line
        undoes it.

        Parameters
        ----------
        path : str or path, optional
            The file to write. It is replaced whole or not at all.

        Returns
        -------
        str or None
            The text, if there is no `path`.
        """
        self._check_fitted()
        return text_or_file(options_file(self._fitted, self._given), path)

    def _check_fitted(self) -> None:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit(X) first.")


def load(path: str | os.PathLike[str], model: Any, *, models: Iterable[Any] = ()) -> Explainer:
    """Open what `Explainer.save` stored, and compile the model again. It runs no code of the file.

    Parameters
    ----------
    path : str or path
    model : object
        The model that the explainer was fitted with.
    models : list of fitted models
        Those of its `Robust`, in the same order.

    Returns
    -------
    Explainer
        A fitted one, which gives the same answers as the one that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, too large or in a newer format, or if a model scores the file's
        samples otherwise than it did.
    """
    return restored(read_explainer(path), model, models)


def restored(saved: SavedExplainer, model: Any, models: Iterable[Any], **changes: Any) -> Explainer:
    explainer = Explainer(model, **saved.options_with(models) | changes)
    options = explainer._options()
    return explainer._adopt(saved.fitted_with(model, options), options, saved.rows)


def _described(options: dict[str, Any]) -> dict[str, Any]:
    """The options as JSON can hold them, for the record."""
    plain = {name: _plain(value) for name, value in options.items() if name != "model"}
    return plain | {"model": type(options["model"]).__name__}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_plain = isinstance(value, str | int | None) or (
        isinstance(value, float) and math.isfinite(value)
    )
    return value if is_plain else repr(value)

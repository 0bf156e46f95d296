"""Which reader takes which estimator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from scfe._libraries import defining_class
from scfe._models.errors import NotFoldable
from scfe._models.trees import from_lightgbm, from_sklearn, from_xgboost
from scfe._models.trees.ensemble import Reading

Reader = Callable[[Any], Reading]

_READERS: dict[str, dict[str, Reader]] = {
    "sklearn.tree": {
        "DecisionTreeClassifier": from_sklearn.read_forest,
        "DecisionTreeRegressor": from_sklearn.read_forest,
    },
    "sklearn.ensemble": {
        "RandomForestClassifier": from_sklearn.read_forest,
        "RandomForestRegressor": from_sklearn.read_forest,
        "ExtraTreesClassifier": from_sklearn.read_forest,
        "ExtraTreesRegressor": from_sklearn.read_forest,
        "GradientBoostingClassifier": from_sklearn.read_boosting,
        "GradientBoostingRegressor": from_sklearn.read_boosting,
        "HistGradientBoostingClassifier": from_sklearn.read_histogram_boosting,
        "HistGradientBoostingRegressor": from_sklearn.read_histogram_boosting,
    },
    "xgboost": dict.fromkeys(["XGBClassifier", "XGBRegressor", "Booster"], from_xgboost.read),
    "lightgbm": dict.fromkeys(["LGBMClassifier", "LGBMRegressor", "Booster"], from_lightgbm.read),
}
_PREDICTING = ("predict", "predict_proba", "decision_function")


def _match(estimator: Any) -> tuple[type, Reader] | None:
    for module, readers in _READERS.items():
        for name, reader in readers.items():
            kind = getattr(sys.modules.get(module), name, None)
            if kind is not None and isinstance(estimator, kind):
                return kind, reader
    return None


def is_tree_model(estimator: Any) -> bool:
    """Whether `estimator` is a tree or an ensemble of a library that scfe reads."""
    return _match(estimator) is not None


def read_trees(estimator: Any) -> Reading:
    """The estimator's trees, or NotFoldable."""
    match = _match(estimator)
    if match is None:
        raise NotFoldable(f"{type(estimator).__name__} is not a tree model")
    kind, reader = match
    for method in _PREDICTING:
        if defining_class(type(estimator), method) is not defining_class(kind, method):
            raise NotFoldable(f"{type(estimator).__name__} has its own {method}")
    return reader(estimator)

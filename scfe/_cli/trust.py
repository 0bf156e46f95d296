"""What a skops file may hold without the user's say-so."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import BaseDecisionTree

# Parts of ordinary fitted pipelines that skops does not list. None reads a file or runs code.
_ORDINARY = re.compile(
    r"""
      numpy\.dtype | collections\.OrderedDict | functools\.partial
    | sklearn\.(
          tree\._tree\.Tree
        | ensemble\._hist_gradient_boosting\.(predictor\.TreePredictor | binning\._BinMapper)
        | _loss\.(_loss\.Cy\w+ | loss\.\w+(Loss|Error) | link\.(\w+Link|Interval|MultinomialLogit))
        | compose\._column_transformer\.(make_column_selector | _RemainderColsList)
        | neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer
        | calibration\._(CalibratedClassifier | SigmoidCalibration | TemperatureScaling)
        | feature_selection\._univariate_selection\.(f_classif | f_regression | chi2)
        | metrics\._scorer\._(Passthrough|Curve|)Scorer
        | metrics\._(classification|ranking|regression)\.[a-z]\w+_(score|loss|error)
        | model_selection\._split\.\w*(KFold|Split)
        | utils\.(_bunch\.Bunch | validation\.check_array)
        | utils\._metadata_requests\.(Method)?MetadataRequest
    )
    | xgboost\.(core\.Booster | sklearn\.XGB(RF)?(Classifier|Regressor))
    | lightgbm\.(basic\.Booster | sklearn\.LGBM(Classifier|Regressor))
    """,
    re.VERBOSE,
)


def is_ordinary(type_name: str) -> bool:
    return _ORDINARY.fullmatch(type_name) is not None


def check_trees(model: Any) -> None:
    """Refuse trees whose nodes point nowhere.

    scikit-learn follows their indices unchecked, which is why skops distrusts them.
    """
    for part in _parts(model, set()):
        if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_"):
            tree = part.tree_
            children = tree.children_left, tree.children_right
            _check_nodes(children[0] != -1, children, tree.feature, part.n_features_in_)
        elif isinstance(part, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
            for iteration in getattr(part, "_predictors", ()):
                for predictor in iteration:
                    _check_predictor(predictor, part.n_features_in_)


def _check_predictor(predictor: Any, n_features: int) -> None:
    nodes = predictor.nodes
    splits = nodes["is_leaf"] == 0
    _check_nodes(splits, (nodes["left"], nodes["right"]), nodes["feature_idx"], n_features)
    level_sets = nodes["bitset_idx"][splits & (nodes["is_categorical"] != 0)]
    if (level_sets >= len(predictor.raw_left_cat_bitsets)).any():
        raise ValueError("one of its trees is damaged.")


def _check_nodes(splits: Any, children: tuple[Any, Any], features: Any, n_features: int) -> None:
    own = np.arange(len(splits))
    sound = (features >= 0) & (features < n_features)
    for child in children:
        sound &= (own < child) & (child < len(splits))  # children come later, so no path loops
    if not len(splits) or not sound[splits].all():
        raise ValueError("one of its trees is damaged.")


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """`value`, and every object inside it."""
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    inside: Any
    if isinstance(value, np.ndarray):
        inside = value.flat if value.dtype == object else ()
    elif isinstance(value, list | tuple):
        inside = value
    else:
        inside = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    for part in inside:
        yield from _parts(part, seen)

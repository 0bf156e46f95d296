"""Read scikit-learn's trees. All send an input left when it is at most the threshold.

The histogram booster compares in float64, and the others round inputs to float32 first.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from scfe._models.errors import NotFoldable
from scfe._models.trees.ensemble import Members, Reading, Tree, set_bits
from scfe._typing import Floats, Ints

_LINKS = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "logistic",
    "HalfLogitLink": "logistic",
    "MultinomialLogit": "softmax",
}


def read_forest(estimator: Any) -> Reading:
    """One tree, or the mean of many."""
    if estimator.n_outputs_ != 1:
        raise NotFoldable("it has several outputs")
    members = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]
    values = [tree.value[:, 0, :] / len(members) for tree in members]
    link = "identity"
    if is_classifier(estimator) and estimator.n_classes_ == 2:
        values, link = [shares[:, 1:] - shares[:, :1] for shares in values], "ramp"
    trees = [_tree(*pair) for pair in zip(members, values, strict=True)]
    return Reading(trees, np.zeros(values[0].shape[1]), link, single=True)


def read_boosting(estimator: Any) -> Reading:
    start = estimator.init_
    is_dummy = type(start) in (DummyClassifier, DummyRegressor)
    if start != "zero" and (not is_dummy or start.strategy == "stratified"):
        raise NotFoldable(f"it starts from the predictions of a {type(start).__name__}")
    base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))[0]
    unit = 2.0 if estimator.loss == "exponential" else 1.0  # its scores are half the log-odds
    trees = [
        _tree(member.tree_, unit * estimator.learning_rate * member.tree_.value[:, 0, :], output)
        for stage in estimator.estimators_
        for output, member in enumerate(stage)
    ]
    link = _link(estimator)
    return Reading(trees, unit * base, link, single=True, tie_winner=1, decision_unit=unit)


def read_histogram_boosting(estimator: Any) -> Reading:
    inputs = np.arange(estimator.n_features_in_)
    if estimator.is_categorical_ is not None:  # its own encoder moves these to the front
        inputs = np.argsort(~estimator.is_categorical_, kind="stable")
    trees = [
        _histogram_tree(predictor, inputs, output)
        for stage in estimator._predictors
        for output, predictor in enumerate(stage)
    ]
    base = np.ravel(estimator._baseline_prediction).astype(np.float64)
    return Reading(trees, base, _link(estimator), single=False)


def _link(estimator: Any) -> str:
    name = type(estimator._loss.link).__name__
    if name not in _LINKS:
        raise NotFoldable(f"its loss uses a {name}")
    return _LINKS[name]


def _tree(tree: Any, values: Floats, output: int = 0) -> Tree:
    left, right, missing_left = tree.children_left, tree.children_right, tree.missing_go_to_left
    return Tree(left, right, tree.feature, tree.threshold, missing_left > 0, values, {}, output)


def _histogram_tree(predictor: Any, inputs: Ints, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] > 0
    members = {
        node: Members(set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]), True)
        for node in np.flatnonzero((nodes["is_categorical"] > 0) & ~is_leaf).tolist()
    }
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        input=inputs[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"] > 0,
        values=nodes["value"][:, None],
        members=members,
        output=output,
    )

"""Read XGBoost's trees from its JSON model.

It rounds inputs to float32, and sends them left when they are *under* the threshold. The
categories that a split lists go right.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
from scipy.special import logit

from scfe._models.errors import NotFoldable
from scfe._models.feed import booster_of
from scfe._models.trees.ensemble import Members, Reading, Tree

_LINKS = {
    **dict.fromkeys(["binary:logistic", "reg:logistic", "binary:logitraw"], "logistic"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **dict.fromkeys(["survival:cox", "survival:aft"], "exp"),
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror"], "identity"),
    **dict.fromkeys(["reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"], "identity"),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], "identity"),
    "binary:hinge": None,
}


def read(estimator: Any) -> Reading:
    booster = booster_of(estimator)
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in _LINKS or (objective == "binary:logitraw" and booster is not estimator):
        raise NotFoldable(f"its objective is {objective!r}")
    if int(settings.get("num_target", 1)) > 1:
        raise NotFoldable("it has several outputs")
    # An estimator stops at its best round. A Booster's own `predict` uses every round.
    best = None if booster is estimator else learner["attributes"].get("best_iteration")
    trees = _trees(learner["gradient_booster"], None if best is None else int(best) + 1)

    base = np.array(json.loads(settings["base_score"]), dtype=np.float32).astype(np.float64)
    if objective != "binary:logitraw":  # the others store it as a prediction, not as a score
        base = {"logistic": logit, "exp": np.log}.get(str(_LINKS[objective]), np.asarray)(base)
    missing = getattr(estimator, "missing", None)
    return Reading(
        trees,
        np.broadcast_to(base, max(int(settings["num_class"]), 1)).copy(),
        _LINKS[objective],
        single=True,
        blanks=() if missing is None or math.isnan(missing) else (float(np.float32(missing)),),
        noise=float(np.finfo(np.float32).eps),
    )


def _trees(booster: dict[str, Any], n_rounds: int | None) -> list[Tree]:
    if booster["name"] == "gblinear":
        raise NotFoldable("its booster is 'gblinear', which has no trees")
    model = booster.get("gbtree", booster)["model"]
    count = len(model["trees"]) if n_rounds is None else model["iteration_indptr"][n_rounds]
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * count  # dart's
    return [_tree(model["trees"][i], weights[i], model["tree_info"][i]) for i in range(count)]


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NotFoldable("its leaves hold vectors (multi_strategy='multi_output_tree')")
    conditions = np.array(tree["split_conditions"], dtype=np.float32)  # and the leaves' values
    spans = tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]
    members = {
        node: Members(tuple(tree["categories"][start : start + size]), go_left=False)
        for node, start, size in zip(*spans, strict=True)
    }
    return Tree(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        input=np.array(tree["split_indices"]),
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        missing_left=np.array(tree["default_left"], dtype=bool),
        values=weight * conditions.astype(np.float64)[:, None],
        members=members,
        output=output,
        takes_blanks=True,
    )

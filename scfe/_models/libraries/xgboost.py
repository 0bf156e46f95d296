"""XGBoost: its estimators, its Booster and its JSON and UBJSON model files.

Its trees round inputs to float32, and send them left when they are *under* the threshold. The
categories that a split lists go right.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from scfe._libraries import is_instance
from scfe._models import NotCompilable
from scfe._models.adapter import (
    Adapter,
    BoosterCall,
    CategorySplit,
    LibraryTrees,
    Schema,
    Tree,
    directions,
    with_level_codes,
)
from scfe._models.libraries.damage import check_splits
from scfe._models.pipelines import Parts
from scfe._typing import Floats

# What a Booster returns under each objective. The rest are regressions or rankings.
_OUTPUTS = {
    **dict.fromkeys(["binary:logistic", "binary:hinge", "multi:softprob"], "probabilities"),
    **dict.fromkeys(["binary:logitraw", "multi:softmax"], "logits"),
}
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
# Since 3.1 a file has a place for levels, with this key. `load` marks a booster from an older one.
_LEVELS_KEY, _OLDER_FILE = b"sorted_idx", "scfe_older_file"


def _read_trees(estimator: Any) -> LibraryTrees:
    booster = _booster(estimator)
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in _LINKS or (objective == "binary:logitraw" and booster is not estimator):
        raise NotCompilable(f"its objective is {objective!r}")
    if int(settings.get("num_target", 1)) > 1:
        raise NotCompilable("it has several outputs")
    # An estimator stops at its best round. A Booster's own `predict` uses every round.
    best = None if booster is estimator else learner["attributes"].get("best_iteration")
    trees = _trees(learner["gradient_booster"], None if best is None else int(best) + 1)

    base = np.array(json.loads(settings["base_score"]), dtype=np.float32).astype(np.float64)
    if objective != "binary:logitraw":  # the others store it as a prediction, not as a score
        base = {"logistic": logit, "exp": np.log}.get(str(_LINKS[objective]), np.asarray)(base)
    missing = getattr(estimator, "missing", None)
    return LibraryTrees(
        trees,
        np.broadcast_to(base, max(int(settings["num_class"]), 1)).copy(),
        _LINKS[objective],
        single=True,
        blanks=() if missing is None or math.isnan(missing) else (float(np.float32(missing)),),
        absent_is_missing=True,
        noise=float(np.finfo(np.float32).eps),
    )


class XGBoostAdapter(Adapter):
    name = "XGBoost"
    package = "xgboost"
    tree_readers = dict.fromkeys(
        ["xgboost.XGBClassifier", "xgboost.XGBRegressor", "xgboost.Booster"], _read_trees
    )
    file_signatures = (b"{",)
    file_format = "an XGBoost model"
    trusted_types = r"xgboost\.(core\.Booster | sklearn\.XGB(RF)?(Classifier|Regressor))"

    def booster_call(self, model: Any) -> BoosterCall | None:
        if not is_instance(model, "xgboost", "Booster"):
            return None
        model.num_features()  # raises if it is not fitted, which `save_config` does not
        objective = json.loads(model.save_config())["learner"]["objective"]["name"]
        # Under multi:softmax it would return labels, so it is asked for its margins.
        predict = partial(_predict, margins=objective == "multi:softmax")
        output = _OUTPUTS.get(objective, "value")
        return BoosterCall(predict, objective, output, objective != "binary:hinge")

    def input_names(self, estimator: Any) -> list[str] | None:
        names = _booster(estimator).feature_names
        return None if names is None else list(names)

    def n_inputs(self, estimator: Any) -> int:
        return int(_booster(estimator).num_features())

    def categorical_inputs(self, estimator: Any) -> list[int]:
        kinds = _booster(estimator).feature_types or []
        return [position for position, kind in enumerate(kinds) if kind == "c"]

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        has_levels = self.categorical_inputs(estimator)
        return list(_stored_levels(_booster(estimator)).items()) if has_levels else []

    def special_codes(self, estimator: Any) -> dict[int, list[float]]:
        code = getattr(estimator, "missing", None)
        if code is None or code != code:
            return {}
        return {at: [float(code)] for at in range(_booster(estimator).num_features())}

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        booster = json.loads(_booster(estimator).save_config())["learner"]["gradient_booster"]
        given = booster.get("gbtree", booster).get("tree_train_param", {})
        return directions(given.get("monotone_constraints"), None)

    def gives_probabilities(self, estimator: Any) -> bool:
        return getattr(estimator, "objective", None) != "binary:logitraw"

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        schema.categories = set(self.categorical_inputs(parts.first))
        schema.numbers = set(range(schema.width)) - schema.categories
        booster = _booster(parts.first)
        if not schema.categories:
            return
        schema.levels = _stored_levels(booster)
        if _took_codes(booster):
            schema.coded = set(schema.categories)

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        def levels(positions: list[int]) -> list[Any]:
            return list(map(_stored_levels(_booster(estimator)).get, positions))

        return super().as_numbers(with_level_codes(data, levels), estimator)

    def load(self, path: Path) -> Any:
        xgboost, content = import_module("xgboost"), bytearray(path.read_bytes())
        booster = xgboost.Booster(model_file=content)
        self.check_loaded(booster)
        model = booster
        saved_by = booster.attr("scikit_learn")
        if saved_by is not None:
            # Unlike a bare booster, the estimator that saved it stops at its best iteration.
            classifier = json.loads(saved_by).get("_estimator_type") == "classifier"
            model = xgboost.XGBClassifier() if classifier else xgboost.XGBRegressor()
            model.load_model(content)
            # Not `set_params`, which would hand the booster every setting again.
            model.enable_categorical = "c" in (booster.feature_types or ())
        if _LEVELS_KEY not in content:
            _booster(model).set_attr(**{_OLDER_FILE: "1"})
        return model

    def check_loaded(self, part: Any) -> None:
        if not is_instance(part, "xgboost", "Booster"):
            return
        booster = json.loads(part.save_raw("json"))["learner"]["gradient_booster"]
        for tree in booster.get("gbtree", booster)["model"].get("trees", ()):
            left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
            splits = left != -1
            inputs = np.array(tree["split_indices"])[splits]
            check_splits(np.r_[left[splits], right[splits]], len(left), inputs, part.num_features())


def _booster(estimator: Any) -> Any:
    return estimator.get_booster() if hasattr(estimator, "get_booster") else estimator


def _predict(booster: Any, data: Any, *, margins: bool) -> Any:
    matrix = import_module("xgboost").DMatrix(data, enable_categorical=True)
    # `InputAdapter` has matched the names already, and an array has none to check.
    return booster.predict(matrix, output_margin=margins, validate_features=False)


def _stored_levels(booster: Any) -> dict[int, list[Any]]:
    """The levels that an XGBoost Booster remembers, by column."""
    try:
        stored = booster.get_categories(export_to_arrow=True)
        columns = [] if stored.empty() else stored.to_arrow()
    except (AttributeError, ImportError):  # XGBoost before 3.1, or no pyarrow
        return {}
    return {
        position: levels.to_pylist()
        for position, (_, levels) in enumerate(columns)
        if levels is not None and not _garbled(levels)
    }


def _took_codes(booster: Any) -> bool:
    """Whether `feature_types` declared its categories, rather than pandas' category dtype."""
    if hasattr(booster, "get_categories") and not booster.attr(_OLDER_FILE):
        return bool(booster.get_categories().empty())
    # No levels were stored then. But a frame has names, and its numbers never get the type "q".
    return booster.feature_names is None or "q" in booster.feature_types


def _garbled(levels: Any) -> bool:
    """XGBoost 3.2 cuts text that is not ASCII in the wrong places."""
    return "string" in str(levels.type) and not levels.buffers()[-1].to_pybytes().isascii()


def _trees(booster: dict[str, Any], n_rounds: int | None) -> list[Tree]:
    if booster["name"] == "gblinear":
        raise NotCompilable("its booster is 'gblinear', which has no trees")
    model = booster.get("gbtree", booster)["model"]
    count = len(model["trees"]) if n_rounds is None else model["iteration_indptr"][n_rounds]
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * count  # dart's
    return [_tree(model["trees"][i], weights[i], model["tree_info"][i]) for i in range(count)]


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NotCompilable("its leaves hold vectors (multi_strategy='multi_output_tree')")
    conditions = np.array(tree["split_conditions"], dtype=np.float32)  # and the leaves' values
    spans = tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]
    splits = {
        node: CategorySplit(tuple(tree["categories"][start : start + size]), go_left=False)
        for node, start, size in zip(*spans, strict=True)
    }
    return Tree(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        input=np.array(tree["split_indices"]),
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        missing_left=np.array(tree["default_left"], dtype=bool),
        values=weight * conditions.astype(np.float64)[:, None],
        category_splits=splits,
        output=output,
        takes_blanks=True,
    )

"""CatBoost: its estimators, and its binary and JSON model files.

Its trees round numbers to float32, and send them right when they are over the border. It knows a
level only by a 32-bit hash of its text. `catboost_trees.py` reads the trees.
"""

from __future__ import annotations

import json
import re
from importlib import import_module
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from scfe._models import NotCompilable
from scfe._models.adapter import HASH_UNIT, Adapter, LibraryTrees, Schema, directions
from scfe._models.head import Decision
from scfe._models.libraries.catboost_trees import TreeReader, check_model
from scfe._models.pipelines import Parts
from scfe._tables import as_table
from scfe._typing import Floats

_BINARY_START = b"CBM1"
_JSON_START = re.compile(
    rb'\{\s*"(ctr_data|features_info|model_info|oblivious_trees|scale_and_bias|trees)"'
)
_MOST_LEAVES = 5_000_000  # more would take gigabytes as JSON
_MOST_CACHED_HASHES = 200_000
_hash_cache: dict[str, int] = {}
# A model with no effect. Saving it beside a table lists the hashes of that table's levels.
_BLANK_MODEL = {
    "features_info": {
        "float_features": [
            {
                "feature_index": 0,
                "flat_feature_index": 0,
                "feature_id": "",
                "borders": [0.5],
                "has_nans": False,
                "nan_value_treatment": "AsIs",
            }
        ]
    },
    "model_info": {},
    "oblivious_trees": [{"leaf_values": [0.0, 0.0], "splits": [{"split_index": 0}]}],
}


def _read_trees(estimator: Any) -> LibraryTrees:
    _check_inputs(estimator)
    if estimator.get_tree_leaf_counts().sum() > _MOST_LEAVES:
        raise NotCompilable(f"its trees have over {_MOST_LEAVES:,} leaves")
    model = _exported(estimator)
    reader, (scale, bias) = TreeReader(model), model["scale_and_bias"]
    trees = [tree._replace(values=scale * tree.values) for tree in reader.trees()]
    width = trees[0].values.shape[1] if trees else 1
    loss = model["model_info"].get("params", {}).get("loss_function", {}).get("type")
    decision = None
    if not isinstance(estimator, import_module("catboost").CatBoostClassifier):
        link = "exp" if loss in ("Poisson", "Tweedie") else "identity"
    elif width > 1:
        link = "logistic" if loss == "MultiClassOneVsAll" else "softmax"
    else:
        link, cut = "logistic", estimator.get_probability_threshold()
        decision = None if cut == 0.5 else Decision("predict_proba", cut, 1)
    clause = "is made of trees"
    if reader.n_simplified:
        clause += (
            f", of which {reader.n_simplified} of {len(trees)} combine categories in more ways "
            "than scfe follows. Simpler trees guide the search in their place, and prove nothing"
        )
    base = np.zeros(width) + (bias or 0)
    is_exact = not reader.n_simplified
    return LibraryTrees(
        trees,
        base,
        link,
        single=True,
        decision=decision,
        is_exact=is_exact,
        is_oblivious="oblivious_trees" in model,
        clause=clause,
    )


class CatBoostAdapter(Adapter):
    name = "CatBoost"
    package = "catboost"
    tree_readers = dict.fromkeys(
        [f"catboost.CatBoost{task}" for task in ("Classifier", "Regressor", "Ranker", "")],
        _read_trees,
    )
    file_format = "a CatBoost model"

    def input_names(self, estimator: Any) -> list[str] | None:
        names = list(estimator.feature_names_ or ())
        return None if names == [str(i) for i in range(len(names))] else names

    def n_inputs(self, estimator: Any) -> int | None:
        # Its `n_features_in_` is 0 once it has been loaded from a file.
        return len(estimator.feature_names_ or ()) or None

    def categorical_inputs(self, estimator: Any) -> list[int]:
        return list(estimator.get_cat_feature_indices()) if estimator.is_fitted() else []

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        return directions(estimator.get_all_params().get("monotone_constraints"), None)

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        model = parts.first
        schema.texts = {*self.categorical_inputs(model), *model.get_text_feature_indices()}
        schema.numbers = set(range(schema.width)) - schema.texts

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        _check_inputs(estimator)
        categories = set(self.categorical_inputs(estimator))
        if not categories:
            return super().as_numbers(data, estimator)
        table = as_table(data)
        numbers = np.empty((len(table), table.n_columns))
        for at in range(table.n_columns):
            if at in categories:
                places, levels = table.distinct(at)
                numbers[:, at] = np.append(HASH_UNIT * _hashes(levels), np.nan)[places]
            else:
                numbers[:, at] = table.column(at)
        return numbers

    def owns_file(self, start: bytes) -> bool:
        return start.startswith(_BINARY_START) or bool(_JSON_START.match(start))

    def load(self, path: Path) -> Any:
        catboost, content = import_module("catboost"), path.read_bytes()
        form = "cbm" if content.startswith(_BINARY_START) else "json"
        if form == "json":
            check_model(json.loads(content))
        model = catboost.CatBoost().load_model(str(path), form)
        if form == "cbm" and not _has_other_inputs(model):
            check_model(_exported(model))
        # A bare CatBoost predicts raw scores, whatever it was trained for.
        loss = str(model.get_param("loss_function"))
        classifies = len(model.classes_) or loss.startswith(("Logloss", "CrossEntropy"))
        estimator = catboost.CatBoostClassifier() if classifies else catboost.CatBoostRegressor()
        return estimator.load_model(str(path), form)


def _has_other_inputs(estimator: Any) -> bool:
    return bool(estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices())


def _check_inputs(estimator: Any) -> None:
    if _has_other_inputs(estimator):
        raise NotCompilable("it has text features or embeddings")


def _exported(model: Any, **options: Any) -> dict[str, Any]:
    """The model's JSON form, which CatBoost gives only as a file."""
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            model.save_model(str(path), "json", **options)
            return dict(json.loads(path.read_bytes()))
    except (OSError, import_module("catboost").CatBoostError) as error:
        raise NotCompilable(f"CatBoost could not export it ({error})") from error


def _hashes(levels: list[Any]) -> Floats:
    """CatBoost's own hash of each level."""
    texts = list(map(_text, levels))
    known = {text: found for text in texts if (found := _hash_cache.get(text)) is not None}
    # Of texts that share a hash, CatBoost lists only one at a time.
    while new := sorted(set(texts).difference(known)):
        listed = _ask_for_hashes(new)
        if listed.keys().isdisjoint(new):
            raise ValueError(f"CatBoost gave no hash for the level {new[0]!r}")
        known |= listed
        if len(_hash_cache) > _MOST_CACHED_HASHES:
            _hash_cache.clear()
        _hash_cache.update(listed)
    return np.array([known[text] for text in texts], dtype=np.float64)


def _text(level: Any) -> str:
    """A level as CatBoost spells it."""
    if isinstance(level, Real | np.bool_):
        return str(int(level))  # type: ignore[arg-type]
    return level.decode() if isinstance(level, bytes) else str(level)


def _ask_for_hashes(texts: list[str]) -> dict[str, int]:
    catboost = import_module("catboost")
    with TemporaryDirectory() as folder:
        path = Path(folder, "blank.json")
        path.write_text(json.dumps(_BLANK_MODEL), encoding="utf-8")
        blank = catboost.CatBoost().load_model(str(path), "json")
    pool = catboost.Pool([[0.0, text] for text in texts], cat_features=[1], thread_count=1)
    listed = _exported(blank, pool=pool)["features_info"]["cat_features_hash"]
    return {entry["value"]: entry["hash"] for entry in listed}

"""LightGBM: its estimators, its Booster and its text model files.

Its trees compare in float64, and send an input left when it is at most the threshold. The
categories that a split lists go left, and a missing category goes right.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from scfe._libraries import is_frame, is_instance, is_pandas
from scfe._models import NotCompilable
from scfe._models.adapter import (
    Adapter,
    BoosterCall,
    CategorySplit,
    LibraryTrees,
    Schema,
    Tree,
    directions,
    set_bits,
    with_level_codes,
)
from scfe._models.libraries.damage import check_positions, check_splits
from scfe._models.pipelines import Parts
from scfe._typing import Floats

_LINKS = {
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], "logistic"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair"], "identity"),
    **dict.fromkeys(["quantile", "mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    "multiclass": "softmax",
}
# The bits of a node's decision type: two flags, and then two bits for what counts as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def _read_trees(estimator: Any) -> LibraryTrees:
    """Read the text model, which stops at the best round, as `predict` does."""
    if getattr(estimator, "pred_early_stop", False):  # an estimator passes this on to `predict`
        raise NotCompilable("its predictions skip some trees (pred_early_stop=True)")
    header, *blocks = _blocks(_booster(estimator).model_to_string())
    objective, *words = header.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    if objective not in _LINKS or "sqrt" in options:
        raise NotCompilable(f"its objective is {header['objective']!r}")
    n_scores = int(header["num_tree_per_iteration"])
    unit = float(options.get("sigmoid", 1))
    weight = unit * n_scores / max(len(blocks), 1) if "average_output" in header else unit
    trees = [_tree(block, weight, index % n_scores) for index, block in enumerate(blocks)]
    blanks = (0.0,) if any(np.any(tree.takes_blanks) for tree in trees) else ()
    return LibraryTrees(
        trees, np.zeros(n_scores), _LINKS[objective], False, blanks, decision_unit=unit
    )


class LightGBMAdapter(Adapter):
    name = "LightGBM"
    package = "lightgbm"
    tree_readers = dict.fromkeys(
        ["lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor", "lightgbm.Booster"], _read_trees
    )
    file_signatures = b"tree\n", b"tree\r"
    file_format = "a LightGBM model"
    trusted_types = r"lightgbm\.(basic\.Booster | sklearn\.LGBM(Classifier|Regressor))"

    def booster_call(self, model: Any) -> BoosterCall | None:
        if not is_instance(model, "lightgbm", "Booster"):
            return None
        objective = str(model.dump_model(num_iteration=1).get("objective", "custom")).split()[0]
        classifies = _LINKS.get(objective) in ("logistic", "softmax")
        return BoosterCall(
            type(model).predict, objective, "probabilities" if classifies else "value"
        )

    def input_names(self, estimator: Any) -> list[str] | None:
        names = list(_booster(estimator).feature_name())
        return None if names == [f"Column_{i}" for i in range(len(names))] else names

    def stored_name(self, name: str) -> str:
        return name.replace(" ", "_")

    def n_inputs(self, estimator: Any) -> int:
        return int(_booster(estimator).num_feature())

    def categorical_inputs(self, estimator: Any) -> list[int]:
        dump = _booster(estimator).dump_model(num_iteration=1)
        infos = (dump["feature_infos"].get(name, {}) for name in dump["feature_names"])
        return [position for position, info in enumerate(infos) if info.get("values")]

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        booster = _booster(estimator)
        if booster.pandas_categorical:  # it does not say which columns these are of
            return [(None, levels) for levels in booster.pandas_categorical]
        infos = _blocks(booster.model_to_string(1))[0]["feature_infos"].split()
        return [
            (at, [int(code) for code in infos[at].split(":") if code != "-1"])
            for at in self.categorical_inputs(estimator)
        ]

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        header = _blocks(_booster(estimator).model_to_string(1))[0]
        return directions(header.get("monotone_constraints"), None)

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        booster = _booster(parts.first)
        schema.numbers = set(range(schema.width))
        schema.unplaced_levels = booster.pandas_categorical or []
        header = _blocks(booster.model_to_string(1))[0]
        for column, info in enumerate(header["feature_infos"].split()):
            if info.startswith("["):
                low, high = map(float, info.strip("[]").split(":"))
                schema.ranges[column] = low, high
            elif info != "none":  # a list of codes, less the rarest. -1 stands for missing.
                schema.coded.add(column)
                schema.ranges[column] = 0, max(map(int, info.split(":")))

    def accepted(self, data: Any) -> Any:
        # It reads an array of integers as float32. Cast here, so that the trees are probed with the
        # same numbers, and so that they stay the same if the array is given column names.
        if isinstance(data, np.ndarray) and data.dtype.kind in "iu":
            return data.astype(np.float32)
        if not is_frame(data) or is_pandas(data):
            return data
        # LightGBM can abort the process on an Arrow column of categories.
        frame = nw.from_native(data, eager_only=True)
        numeric = all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.dtypes())
        if not numeric:
            return frame.to_pandas()
        return frame.to_numpy().astype(np.float64)  # as it reads a frame's integers

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        def levels(positions: list[int]) -> list[Any]:
            return _booster(estimator).pandas_categorical or [None] * len(positions)

        return super().as_numbers(with_level_codes(data, levels), estimator)

    def load(self, path: Path) -> Any:
        lightgbm, text = import_module("lightgbm"), path.read_text(encoding="utf-8")
        if "\nend of parameters" not in text:  # LightGBM aborts the process on such a file
            raise ValueError("it is cut short.")
        self.check_stored(text)
        booster = lightgbm.Booster(model_str=text)
        self.check_loaded(booster)
        return booster

    def check_stored(self, text: str) -> None:
        """LightGBM counts each input's splits as it writes a model out, and checks no index.

        So once it has loaded a damaged one, even `check_loaded` would overwrite other memory.
        """
        header, *trees = _blocks(text)
        if trees and "max_feature_idx" in header:
            inputs = " ".join(tree.get("split_feature", "") for tree in trees).split()
            check_positions(np.array(inputs, np.int64), int(header["max_feature_idx"]) + 1)

    def check_loaded(self, part: Any) -> None:
        if not is_instance(part, "lightgbm", "Booster"):
            return
        for tree in _blocks(part.model_to_string(-1))[1:]:
            n_splits = int(tree["num_leaves"]) - 1
            children = np.array(f"{tree['left_child']} {tree['right_child']}".split(), np.int64)
            children = np.where(children < 0, n_splits + ~children, children)
            inputs = np.array(tree["split_feature"].split(), np.int64)
            check_splits(children, 2 * n_splits + 1, inputs, part.num_feature())


def _booster(estimator: Any) -> Any:
    return getattr(estimator, "booster_", estimator)


def _blocks(text: str) -> list[dict[str, str]]:
    """The fields of a text model's header, and then those of each tree."""
    blocks = text.partition("\nend of trees")[0].split("\nTree=")
    return [dict(line.partition("=")[::2] for line in block.split("\n")) for block in blocks]


def _tree(fields: dict[str, str], weight: float, output: int) -> Tree:
    if fields.get("is_linear") == "1":
        raise NotCompilable("its leaves are linear models (linear_tree=True)")
    n_leaves = int(fields["num_leaves"])

    def numbers(name: str, dtype: type = np.int64) -> NDArray[Any]:
        return np.array(fields.get(name, "").split(), dtype=dtype)

    def then_leaves(inner: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return np.concatenate([inner, np.full(n_leaves, fill, dtype=inner.dtype)])

    def children(name: str) -> NDArray[Any]:
        child = numbers(name)
        return then_leaves(np.where(child < 0, n_leaves - 1 + ~child, child), -1)

    kind, threshold = numbers("decision_type"), numbers("threshold", np.float64)
    is_categorical, missing = (kind & _CATEGORICAL) > 0, (kind >> 2) & 3
    # A split that knows no missing values reads NaN as 0.
    missing_left = np.where(
        missing == _NOTHING_IS_MISSING, threshold >= 0, (kind & _DEFAULT_LEFT) > 0
    )
    bit_sets = np.split(numbers("cat_threshold"), numbers("cat_boundaries")[1:])
    splits = {
        node: CategorySplit(set_bits(bit_sets[int(threshold[node])]), go_left=True)
        for node in np.flatnonzero(is_categorical).tolist()
    }
    values = np.concatenate([np.zeros(n_leaves - 1), weight * numbers("leaf_value", np.float64)])
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        input=then_leaves(numbers("split_feature")),
        threshold=then_leaves(threshold),
        missing_left=then_leaves(missing_left & ~is_categorical),
        values=values[:, None],
        category_splits=splits,
        output=output,
        takes_blanks=then_leaves((missing == _ZERO_IS_MISSING) & ~is_categorical),
    )

"""CatBoost: the names of its inputs, and which are categories. Its models are black boxes."""

from __future__ import annotations

from typing import Any

from scfe._models.adapter import Adapter


class CatBoostAdapter(Adapter):
    name = "CatBoost"
    package = "catboost"

    def input_names(self, estimator: Any) -> list[str] | None:
        names = list(estimator.feature_names_ or ())
        return None if names == [str(i) for i in range(len(names))] else names

    def n_inputs(self, estimator: Any) -> int | None:
        # Its `n_features_in_` is 0 once it has been loaded from a file.
        return len(estimator.feature_names_ or ()) or None

    def categorical_inputs(self, estimator: Any) -> list[int]:
        return list(estimator.get_cat_feature_indices()) if estimator.is_fitted() else []

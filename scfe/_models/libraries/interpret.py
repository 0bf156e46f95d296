"""InterpretML's explainable boosting machines: their inputs. They are black boxes."""

from __future__ import annotations

from typing import Any

from scfe._models.adapter import Adapter


class InterpretAdapter(Adapter):
    name = "InterpretML"
    package = "interpret"

    def owns(self, model: Any) -> bool:
        # Its other models list nominal features too, but read them as numbers.
        return super().owns(model) and hasattr(model, "bins_")

    def input_names(self, estimator: Any) -> list[str] | None:
        names = list(estimator.feature_names_in_)
        return None if names == [f"feature_{i:04}" for i in range(len(names))] else names

    def categorical_inputs(self, estimator: Any) -> list[int]:
        kinds = enumerate(estimator.feature_types_in_)
        return [position for position, kind in kinds if kind in ("nominal", "ordinal")]

"""The oracle for a bare XGBoost or LightGBM Booster, which is what their model files load as."""

from __future__ import annotations

import json
import sys
from typing import Any

from scfe._libraries import comes_from, is_instance
from scfe._models.feed import Feed
from scfe._models.output_oracle import OutputOracle
from scfe._models.unwrap import Parts
from scfe._tables.table import Table

# What `predict` returns under each objective. The rest are regressions or rankings.
_OUTPUTS = {
    "binary:logistic": "probabilities",
    "binary:logitraw": "logits",
    "binary:hinge": "probabilities",
    "multi:softprob": "probabilities",
    "multi:softmax": "logits",  # asked for its margins, since it returns labels
    "binary": "probabilities",
    "multiclass": "probabilities",
    "multiclassova": "probabilities",
    "cross_entropy": "probabilities",
}


def is_booster(model: Any) -> bool:
    return any(is_instance(model, library, "Booster") for library in ("xgboost", "lightgbm"))


class BoosterOracle(OutputOracle):
    """A Booster, whose objective says what it returns unless the user does."""

    def __init__(self, model: Any, output: str) -> None:
        self.objective = _objective(model)
        self.own_output = _OUTPUTS.get(self.objective, "value")
        super().__init__(model, self.own_output if output == "auto" else output)
        if self.own_output != "value" and self.output not in (self.own_output, "value"):
            raise ValueError(
                f"A Booster with the objective {self.objective!r} returns {self.own_output}, "
                f"not {output}. Leave model_output at 'auto'."
            )
        self.has_probabilities &= self.objective != "binary:hinge"

    def _learn(self, sample: Table) -> None:
        self._feed = Feed.of(Parts((), self.model), sample)
        super()._learn(sample)

    def _call(self, table: Table) -> Any:
        data = self._feed.table(table)
        if comes_from(self.model, "lightgbm"):
            return self.model.predict(data)
        # The feed has matched the names already, and an array has none to check.
        return self.model.predict(
            sys.modules["xgboost"].DMatrix(data, enable_categorical=True),
            output_margin=self.objective == "multi:softmax",
            validate_features=False,
        )


def _objective(booster: Any) -> str:
    try:
        if comes_from(booster, "xgboost"):
            booster.num_features()
            return str(json.loads(booster.save_config())["learner"]["objective"]["name"])
        return str(booster.dump_model(num_iteration=1).get("objective", "custom")).split()[0]
    except ValueError as error:
        raise ValueError("The Booster is not fitted. Train it, or load a model file.") from error

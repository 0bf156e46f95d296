"""Models of the generated loans. A maker takes the table and its labels, and fits one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bench.peers.cases import fit_briefly

Maker = Callable[[Any, Any], Any]


def piped(estimator: Any, *steps: Any) -> Pipeline:
    """The numbers go through `steps` and a scaler, and the text is encoded."""
    columns = make_column_transformer(
        (make_pipeline(*steps, StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False),
    )
    return make_pipeline(columns, estimator)


def fitted(model: Any) -> Maker:
    return lambda X, y: fit_briefly(clone(model), X, y)


def with_ratio(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.assign(burden=numbers.amount / numbers.income)


def probit(X: pd.DataFrame, y: np.ndarray) -> Any:
    from statsmodels.formula.api import probit

    return probit(f"y ~ {' + '.join(X.columns)}", X.assign(y=y)).fit(disp=0)


def catboost(X: pd.DataFrame, y: np.ndarray) -> Any:
    from catboost import CatBoostClassifier

    text = list(X.select_dtypes(exclude="number"))
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return CatBoostClassifier(100, depth=4, cat_features=text, **quiet).fit(X, y)


def explainable_booster(X: pd.DataFrame, y: np.ndarray) -> Any:
    from interpret.glassbox import ExplainableBoostingClassifier

    brief = {"outer_bags": 1, "max_rounds": 100, "smoothing_rounds": 20, "n_jobs": 1}
    return ExplainableBoostingClassifier(interactions=3, **brief).fit(X, y)


def module(X: np.ndarray, y: np.ndarray, activation: str = "ReLU") -> Any:
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = nn.Sequential(nn.Linear(X.shape[1], 32), getattr(nn, activation)(), nn.Linear(32, 2))
    inputs, labels = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    for _ in range(200):
        network.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        for weights in network.parameters():
            weights.data -= 0.3 * weights.grad
    return network


class OwnModel:
    """A linear model that gives its own gradients."""

    classes_ = np.array([0, 1])

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        line = LogisticRegression().fit(X, y)
        self.weights, self.bias = line.coef_[0], line.intercept_[0]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (X @ self.weights + self.bias > 0).astype(int)

    def margin_and_grad(self, X: np.ndarray, target_index: int) -> tuple[np.ndarray, np.ndarray]:
        sign = 2 * target_index - 1
        return sign * (X @ self.weights + self.bias), np.tile(sign * self.weights, (len(X), 1))

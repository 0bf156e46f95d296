"""One adapter for each library. To add a library, write its file and list it in `ADAPTERS`."""

from __future__ import annotations

from typing import Any

from scfe._libraries import defining_class, loaded_class
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, LibraryTrees
from scfe._models.libraries.catboost import CatBoostAdapter
from scfe._models.libraries.interpret import InterpretAdapter
from scfe._models.libraries.jax import JaxAdapter
from scfe._models.libraries.keras import KerasAdapter
from scfe._models.libraries.lightgbm import LightGBMAdapter
from scfe._models.libraries.mlflow import MLflowAdapter
from scfe._models.libraries.onnx import OnnxAdapter
from scfe._models.libraries.optbinning import OptBinningAdapter
from scfe._models.libraries.plain import FunctionAdapter, OwnModelAdapter
from scfe._models.libraries.pyod import PyODAdapter
from scfe._models.libraries.pytorch import PyTorchAdapter
from scfe._models.libraries.sklearn import SklearnAdapter
from scfe._models.libraries.skorch import SkorchAdapter
from scfe._models.libraries.statsmodels import StatsmodelsAdapter
from scfe._models.libraries.xgboost import XGBoostAdapter
from scfe._models.pipelines import Parts, unwrap

# The first that owns a model is its adapter. The last owns whatever is left.
ADAPTERS: tuple[Adapter, ...] = (
    OwnModelAdapter(),
    KerasAdapter(),  # before PyTorch's, since on that backend its models are modules
    PyTorchAdapter(),
    SkorchAdapter(),
    MLflowAdapter(),
    OnnxAdapter(),
    CatBoostAdapter(),  # before XGBoost's, which takes any other JSON file
    XGBoostAdapter(),
    LightGBMAdapter(),
    InterpretAdapter(),
    OptBinningAdapter(),
    PyODAdapter(),
    JaxAdapter(),
    FunctionAdapter(),
    StatsmodelsAdapter(),
    SklearnAdapter(),
)


def adapter_of(model: Any) -> Adapter:
    return next(adapter for adapter in ADAPTERS if adapter.owns(model))


def inner_parts(model: Any) -> Parts:
    """`unwrap`, and on through other libraries' wrappers: the parts to read, and not to ask."""
    parts = unwrap(adapter_of(model).as_estimator(model))
    while (inner := adapter_of(parts.estimator).inner(parts.estimator)) is not None:
        parts = Parts(
            (*parts.steps, *inner.steps), inner.estimator, parts.decision or inner.decision
        )
    return parts


def is_from_library(model: Any) -> bool:
    """Whether a model's class is a listed library's own, and not the user's subclass."""
    return any(type(model).__module__.startswith(f"{adapter.package}.") for adapter in ADAPTERS)


def tree_class(estimator: Any) -> str | None:
    """The key of its adapter's `tree_readers` that an estimator is an instance of, if any."""
    names = adapter_of(estimator).tree_readers
    return next((name for name in names if isinstance(estimator, loaded_class(name))), None)


def read_trees(estimator: Any) -> LibraryTrees:
    """The trees of an estimator that has a `tree_class`, or `NotCompilable`."""
    name = tree_class(estimator)
    assert name is not None
    library_class = loaded_class(name)
    for method in ("predict", "predict_proba", "decision_function"):
        if defining_class(type(estimator), method) is not defining_class(library_class, method):
            raise NotCompilable(f"{type(estimator).__name__} has its own {method}")
    return adapter_of(estimator).tree_readers[name](estimator)

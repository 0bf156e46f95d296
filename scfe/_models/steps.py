"""The transformers that fold: those that add up over features, and are affine in numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

from sklearn import preprocessing as prep
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from scfe._models.errors import NotFoldable
from scfe._models.unwrap import branches, union_branches

ENCODERS = (prep.OneHotEncoder, prep.OrdinalEncoder, prep.TargetEncoder)
MIXERS = (PCA, IncrementalPCA, TruncatedSVD)  # an output depends on more than one column
_SCALERS = (prep.StandardScaler, prep.MinMaxScaler, prep.MaxAbsScaler, prep.RobustScaler)


def keeps_columns(step: Any) -> bool:
    """Whether each output of a step stands for the input in the same place."""
    return type(step) in _SCALERS or (type(step) is prep.FunctionTransformer and step.func is None)


def is_selector(step: Any) -> bool:
    return isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn.")


def leaves(steps: Iterable[Any]) -> Iterator[Any]:
    """Every transformer that does work, however deeply it is nested."""
    for step in steps:
        if type(step) is ColumnTransformer:
            for _, branch, _ in branches(step):
                yield from leaves(branch)
        elif type(step) is FeatureUnion:
            for branch in union_branches(step):
                yield from leaves(branch)
        else:
            yield step


def check_foldable(steps: Iterable[Any]) -> None:
    """Raise `NotFoldable` for the first step that does not fold."""
    for step in leaves(steps):
        name = type(step).__name__
        if type(step) in (SimpleImputer, MissingIndicator):
            marker = step.missing_values
            if isinstance(marker, Real) and marker == marker:
                raise NotFoldable(f"its {name} reads the number {marker} as missing")
        elif not (keeps_columns(step) or type(step) in ENCODERS + MIXERS or is_selector(step)):
            raise NotFoldable(f"its {name} step is not one that scfe can fold")
        if getattr(step, "clip", False):
            raise NotFoldable(f"its {name} clips, which is not linear")


def takes_unseen_levels(steps: Iterable[Any]) -> bool:
    """Whether any encoder accepts a level that it was not fitted on."""
    encoders = (step for step in leaves(steps) if type(step) in ENCODERS)
    return any(getattr(step, "handle_unknown", None) != "error" for step in encoders)

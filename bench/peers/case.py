"""One model and its rows, in a form that every peer's environment can unpickle.

Peers pin other versions of NumPy and pandas, so a case travels as plain lists and a bare
scikit-learn classifier. A table is a matrix of *codes*: a number is itself, and a level is its
position in the column's sorted levels.
"""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class Case:
    name: str
    kind: str  # linear, mlp, forest or boosting
    classifier: Any  # takes the standardised numbers, then the one-hot levels
    names: list[str]
    train: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    targets: np.ndarray  # 0 or 1, for each row
    numbers: list[int]
    mean: np.ndarray  # of each number
    scale: np.ndarray
    levels: dict[int, list[str]] = field(default_factory=dict)
    whole: list[int] = field(default_factory=list)
    immutable: list[int] = field(default_factory=list)
    increase_only: list[int] = field(default_factory=list)
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # None: the training range, and the row
    max_changes: int = 3  # the most that a usable answer has

    def take(self, rows: Any) -> Case:
        return replace(self, rows=self.rows[rows], targets=self.targets[rows])

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """The classifier's inputs, far quicker than a ColumnTransformer makes them."""
        blocks = [(codes[:, self.numbers] - self.mean) / self.scale]
        blocks += [codes[:, [at]] == np.arange(len(known)) for at, known in self.levels.items()]
        return np.hstack(blocks)

    def probabilities(self, codes: np.ndarray) -> np.ndarray:
        return self.classifier.predict_proba(self.encode(codes))

    def box(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest code that each cell of `rows` may take."""
        low, high = self.bounds or (self.train.min(axis=0), self.train.max(axis=0))
        low, high = np.minimum(low, rows), np.maximum(high, rows)
        held = self.immutable + self.increase_only
        low[:, held], high[:, self.immutable] = rows[:, held], rows[:, self.immutable]
        return low, high


class _Pickler(pickle.Pickler):
    """NumPy 1 cannot read NumPy 2's pickles, but both read the .npy format."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return "random"
        if isinstance(value, np.generic | np.ndarray) and value.dtype != object:
            buffer = io.BytesIO()
            np.save(buffer, value)
            return buffer.getvalue()
        if isinstance(value, np.ndarray):
            return value.tolist()
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved: Any) -> Any:
        if saved == "random":
            return None  # only fitting draws from it
        if isinstance(saved, list):
            return np.array(saved, dtype=object)
        array = np.load(io.BytesIO(saved))
        return array if array.ndim else array[()]


def save(value: Any, path: Path) -> None:
    with path.open("wb") as file:
        _Pickler(file, protocol=5).dump(value)


def load(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file).load()

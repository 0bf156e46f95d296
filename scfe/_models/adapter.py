"""What scfe asks about the models of one library, and the types of the answers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._libraries import comes_from, is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.head import Decision, Perceptron
from scfe._models.oracle import Oracle
from scfe._models.pipelines import Parts
from scfe._typing import Bools, Floats, Ints

# An input that holds a 32-bit hash holds it times this, which is exact and of an ordinary size.
HASH_UNIT = 2.0**-32


class Adapter:
    """All that scfe knows of one library. `libraries/__init__.py` lists the adapters.

    The defaults suit a black box that follows scikit-learn's conventions, so an adapter overrides
    only what differs. It imports an optional library only inside the methods that need it.
    """

    name = ""  # of the library, for messages
    package = ""  # the library's import name
    # By the public name of each class of tree model, the function that reads its trees.
    tree_readers: ClassVar[Mapping[str, Callable[[Any], LibraryTrees]]] = {}
    file_signatures: tuple[bytes, ...] = ()  # how the library's own model files start
    file_format = ""  # what messages call those files, such as "an XGBoost model"
    trusted_types = ""  # a verbose regular expression: its types that a skops file may hold

    def owns(self, model: Any) -> bool:
        """Whether this adapter is the one for a model, or for a step of a Pipeline."""
        return comes_from(model, self.package)

    def as_estimator(self, model: Any) -> Any:
        """What stands for the model from here on. An adapter may give it `predict` and labels."""
        return model

    def inner(self, estimator: Any) -> Parts | None:
        """The model that a wrapper holds, to compile. The wrapper still confirms each answer."""
        return None

    # Calling a model. If both of these give None, it is called as a scikit-learn estimator.

    def oracle(self, model: Any, output: str) -> Oracle | None:
        """`Oracle(call, reading)` for a model that takes the user's table as it is."""
        return None

    def booster_call(self, model: Any) -> BoosterCall | None:
        """How to call a model that has no `classes_`, and whose objective says what it returns."""
        return None

    def gives_probabilities(self, estimator: Any) -> bool:
        """False if its `predict_proba` is known to return something else."""
        return True

    def classes(self, estimator: Any) -> Any:
        """Its labels, or None if it does not list them."""
        return getattr(estimator, "classes_", None)

    # The inputs of a fitted estimator

    def input_names(self, estimator: Any) -> list[str] | None:
        """The column names that it was fitted on, or None if it was fitted on an array."""
        names = getattr(estimator, "feature_names_in_", None)
        return None if names is None else list(names)

    def stored_name(self, name: str) -> str:
        """A column's name as `input_names` would spell it."""
        return name

    def n_inputs(self, estimator: Any) -> int | None:
        return getattr(estimator, "n_features_in_", None)

    def categorical_inputs(self, estimator: Any) -> list[int]:
        """The positions of the inputs that it treats as categories, without an encoder."""
        return []

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        """The levels that it has learnt of each category, and that input's position if known."""
        return []

    def special_codes(self, estimator: Any) -> dict[int, list[float]]:
        """By input, the numbers that it was told are no amounts."""
        return {}

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        """+1 for each input in which its output was made to rise, and −1 where to fall."""
        return {}

    def members(self, estimator: Any) -> list[Any]:
        """An ensemble's inner models, if nothing else in it reads the inputs."""
        return []

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        """Add the types and levels that a whole model remembers of its columns."""

    def accepted(self, data: Any) -> Any:
        """`data` in a container that the library takes."""
        return data

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        """The numbers that it makes of `data`: dense, in float64, with the columns in order."""
        if comes_from(data, "scipy"):
            return np.asarray(data.toarray(), dtype=np.float64)
        if not is_frame(data):
            return np.asarray(data, dtype=np.float64).reshape(len(data), -1)
        if is_pandas(data):
            return np.asarray(data.to_numpy(dtype=np.float64, na_value=np.nan))
        return np.asarray(nw.from_native(data).select(nw.all().cast(nw.Float64)).to_numpy())

    # Compiled forms. `compile_model` opens the estimator, and then reads its trees or else tries
    # the next two in order.

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        """`sample` gives some training rows as it receives them. This may raise `NotCompilable`."""
        return Opened(estimator)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        """Its layers, and a clause for `search_` that describes it. Or raise `NotCompilable`."""
        raise NotCompilable(f"scfe has no compiled form of {type(estimator).__name__}")

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        """Its margin and gradient as a function, and such a clause. Or raise `NotCompilable`."""
        raise request.no_network

    def trying_gradients(self) -> AbstractContextManager[None]:
        """Surrounds the first calls of that function, to turn a failure into `NotCompilable`."""
        return nullcontext()

    # Model files

    def owns_file(self, start: bytes) -> bool:
        """Whether a file with these first bytes is in the library's own format."""
        return start.startswith(self.file_signatures)

    def load(self, path: Path) -> Any:
        """The model in a file that it owns."""
        raise NotImplementedError

    def check_stored(self, text: str) -> None:
        """As `check_loaded`, for a string in a skops file, before the library has seen it."""

    def check_loaded(self, part: Any) -> None:
        """Raise `ValueError` if an object from a skops file could crash the library."""


class MarginAndGrad(ABC):
    """A model's own margin, on the preprocessing's inputs: (n, inputs) in float64."""

    @abstractmethod
    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        """The margins, and their gradients."""

    def margins(self, inputs: Floats, goal: Goal) -> Floats:
        return self(inputs, goal)[0]


class BoosterCall(NamedTuple):
    """How to call a bare Booster, and what it returns."""

    predict: Callable[[Any, Any], Any]  # of the Booster and the data
    objective: str
    output: str  # "probabilities", "logits" or "value"
    has_probabilities: bool = True  # False for a classifier that returns only 0 or 1


class Opened(NamedTuple):
    """An estimator, made ready to be read."""

    estimator: Any  # what `read_network` and `gradients` are given, or else its `LibraryTrees`
    step: Any = None  # a transformer that stands in for `as_numbers`


class GradientRequest(NamedTuple):
    """What `Adapter.gradients` may need to know."""

    oracle: Oracle
    no_network: NotCompilable  # why the model's layers could not be used
    decision: Decision | None  # a wrapper's cut
    spread: float  # the standard deviation of a regressor's predictions


@dataclass
class Schema:
    """What a fitted model remembers of its training table, by each column's position.

    A CSV file has no types, so the command line asks this whether 007 is a number or a level. A
    column that is listed nowhere gets its type from its cells.
    """

    names: list[str] | None  # None if the model was fitted on an array
    width: int  # 0 if its first step is the user's own, and does not say
    numbers: set[int] = field(default_factory=set)
    levels: dict[int, list[Any]] = field(default_factory=dict)
    categories: set[int] = field(default_factory=set)  # these need pandas' category dtype
    texts: set[int] = field(default_factory=set)  # levels that it knows only by their spelling
    unused: set[int] = field(default_factory=set)
    coded: set[int] = field(default_factory=set)  # categories that it took as plain numbers
    # Lists of levels in column order, for columns that the model does not name, and as a clue
    # the lowest and highest number that reached it in each column.
    unplaced_levels: list[list[Any]] = field(default_factory=list)
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)


class CategorySplit(NamedTuple):
    """A split on categories: these codes go one way, and all others the other."""

    codes: tuple[int, ...]
    go_left: bool
    hashed: bool = False  # whether the input is a code times `HASH_UNIT`, and is never rounded


class Tree(NamedTuple):
    """Arrays over all of a tree's nodes. Node 0 is the root, and a leaf's `left` is negative.

    An input goes left when it is at most `threshold`, unless the node is in `category_splits`.
    """

    left: Ints
    right: Ints
    input: Ints
    threshold: Floats
    missing_left: Bools
    values: Floats  # (nodes, width), read at the leaves
    category_splits: dict[int, CategorySplit]
    output: int = 0  # the first of the scores that it adds to
    takes_blanks: Bools | bool = False  # the nodes at which `LibraryTrees.blanks` count as missing


@dataclass(frozen=True)
class LibraryTrees:
    """A library's trees, whose leaves add to `base` to give the scores that `link` reads."""

    trees: list[Tree]
    base: Floats
    link: str | None  # as in `Head`
    single: bool  # whether inputs are rounded to float32 before they are compared
    blanks: tuple[float, ...] = ()  # numbers that stand for a missing value
    absent_is_missing: bool = False  # whether a cell that a sparse matrix lacks is missing, not 0
    noise: float = 0.0  # the relative error of its own sums, where they are not float64
    tie_winner: int = 0  # the class that a binary model predicts at a score of exactly 0
    decision_unit: float = 1.0  # scores for each unit of its `decision_function`
    decision: Decision | None = None  # a cut of its own, elsewhere than at a score of 0
    is_exact: bool = True  # False if the trees only approximate the model
    is_oblivious: bool = False  # whether all the nodes of a level test the same split
    clause: str = "is made of trees"  # follows the estimator's name in `search_`


def directions(given: Any, names: Sequence[str] | None) -> dict[int, int]:
    """For `monotone_inputs`: from a list with an entry for each input, or a dict of some."""
    if isinstance(given, str):
        given = re.findall(r"-?\d+", given)
    pairs = (
        given.items() if isinstance(given, Mapping) else enumerate(() if given is None else given)
    )
    position: Any = {name: at for at, name in enumerate(names or ())}
    return {int(position.get(key, key)): int(way) for key, way in pairs if int(way)}


def set_bits(words: Ints) -> tuple[int, ...]:
    """The members of a bit set that is stored in 32-bit words, lowest bit first."""
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return tuple(np.flatnonzero(bits).tolist())


def with_level_codes(data: Any, fitted_levels: Callable[[list[int]], list[Any]]) -> Any:
    """Replace a frame's category columns by the positions of their levels.

    `fitted_levels` gets the positions of those columns. For each, it gives the levels that the
    model stored, or None if the model uses the column's own.
    """
    if not is_frame(data):
        return data
    frame = nw.from_native(data, eager_only=True)
    kinds = enumerate(frame.schema.dtypes())
    positions = [position for position, kind in kinds if kind in (nw.Categorical, nw.Enum)]
    if not positions:
        return data
    columns = []
    for position, levels in zip(positions, fitted_levels(positions), strict=True):
        column = frame[:, position]
        levels = column.cat.get_categories().to_list() if levels is None else levels
        code = {level: index for index, level in enumerate(levels)}
        codes = np.array([code.get(cell, np.nan) for cell in column.to_list()], dtype=np.float64)
        columns.append(nw.new_series(column.name, codes, backend=frame.implementation))
    return frame.with_columns(*columns).to_native()

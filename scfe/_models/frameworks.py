"""What deep-learning frameworks share: a network takes one array, and can be differentiated."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, GradientRequest, MarginAndGrad, Opened
from scfe._models.head import Head, Perceptron, finite
from scfe._models.layers import backpropagate
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading, are_probabilities, as_columns
from scfe._models.stack import Stack
from scfe._rows import slices
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats

# From a function's slopes by a network's outputs, to its slopes by the inputs.
Pullback = Callable[[Floats], Floats]

_PROBE_ROWS = 64
_STRETCHES = (-30.0, 30.0)  # of a row's offset from the mean: far enough for logits to leave [0, 1]
_BATCH_CELLS = 128 * 784  # on a CPU, larger batches of images are no quicker
_BATCH_ROWS = 2048
_PADDED_ROWS = 8, 64, 512  # a compiler that works on shapes gets these, and full batches
_MOST_EMBEDDED = 20_000  # levels, since measuring each takes a pass of the network at `fit`
_TINY = float(np.finfo(np.float32).tiny)


class WrongInputs(ValueError):
    """The network takes no such table, whatever its rows hold."""


class NetworkCall(Call):
    """Rows are flat and in float64 here. A subclass reshapes and casts each batch."""

    name = "network"  # for messages
    refusals = (ValueError, TypeError, IndexError)  # an embedding raises the last for a new code
    pads = False  # whether each new size of batch would be compiled

    def __init__(self, model: Any) -> None:
        self.model = model
        self.shape: tuple[int, ...] = ()
        self.step: Any = None  # a transformer that adds further inputs, such as embedded vectors

    @abstractmethod
    def forward(self, rows: Floats) -> NDArray[Any]:
        """A batch's outputs as columns. Integers stay integers, since they may be labels."""

    @abstractmethod
    def differentiate(self, inputs: Floats, skips_link: bool) -> tuple[Floats, Pullback]:
        """A batch's outputs, or with `skips_link` the scores before `final_link`."""

    @abstractmethod
    def read_stack(self, rows: Floats) -> Stack:
        """Its outputs in terms of its inputs, or `NotCompilable`. `rows` are a few real ones."""

    def scores(self, inputs: Floats, skips_link: bool) -> Floats:
        """`differentiate`, where no gradient will be wanted."""
        return self.forward(inputs)

    def final_link(self, rows: Floats) -> bool:
        """Whether its outputs are a softmax or a sigmoid that `differentiate` can leave out."""
        return False

    def has_embedding(self) -> bool:
        return False

    def open(self, rows: Floats) -> None:
        """Set whatever only its compiled forms need."""

    def __call__(self, table: Table) -> Outputs:
        return Outputs(len(table), self.run(table.to_floats()))

    def run(self, rows: Floats) -> NDArray[Any]:
        return np.concatenate([self.forward(batch)[:n] for batch, n in self.batches(rows)])

    def batches(self, rows: NDArray[Any]) -> Iterator[tuple[NDArray[Any], int]]:
        """Each with its number of real rows. Any further ones are copies of those."""
        most = max(min(_BATCH_ROWS, _BATCH_CELLS // int(np.prod(self.shape))), 1)
        for part in slices(len(rows), most):
            batch, n = rows[part], part.stop - part.start
            if self.pads:
                size = min(each for each in (*_PADDED_ROWS, most) if each >= n)
                batch = np.resize(batch, (size, *batch.shape[1:]))
            yield batch, n

    def prepare(self, sample: Table, train: Table) -> None:
        if self.adopt(sample) and self.has_embedding():
            self.code_columns = self._embedded_columns(train)

    def adopt(self, sample: Table) -> bool:
        """Take the shape of these rows. False if it refuses one, which the oracle will name."""
        self.shape = sample.row_shape
        try:
            rows = sample.to_floats()
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"A {self.name} takes only numbers, and X holds something else. Pass a function "
                "that encodes the table and calls it."
            ) from error
        try:
            self.try_rows(rows)
        except WrongInputs:
            raise
        except self.refusals:
            return False
        return True

    def try_rows(self, rows: Floats) -> None:
        self.run(rows)

    def far_outputs(self, train: Table) -> Iterator[Outputs]:
        rows = _probe_rows(train)
        offsets = rows - rows.mean(axis=0)
        if self.has_embedding():
            offsets[:, (rows == np.rint(rows)).all(axis=0)] = 0
        for stretch in _STRETCHES:
            try:
                output = self.run(rows + stretch * offsets)
            except (RuntimeError, ValueError, IndexError, AssertionError):  # it checks its inputs
                return
            yield Outputs(len(rows), output)

    def _embedded_columns(self, train: Table) -> tuple[int, ...]:
        """Whole numbers that change the outputs, and whose gradient is always 0."""
        rows = _probe_rows(train)
        has_slope = np.zeros(train.n_columns, dtype=bool)
        try:
            for batch, _ in self.batches(rows):
                outputs, pullback = self.differentiate(batch, False)
                # Unequal weights, since the plain sum of a softmax is constant.
                weights = np.sqrt(np.arange(1.0, outputs.shape[1] + 1))
                has_slope |= pullback(np.tile(weights, (len(batch), 1))).any(axis=0)
        except Exception:  # no gradient at all, which compiling reports
            has_slope[:] = False
        before, found = self.run(rows), []
        for column in np.flatnonzero(~has_slope).tolist():
            cells, moved = train.column(column).astype(np.float64), rows.copy()
            if (cells == np.rint(cells)).all():
                # To both ends of its range, which the probe rows may miss.
                moved[::2, column], moved[1::2, column] = cells.min(), cells.max()
                if not np.array_equal(self.run(moved), before, equal_nan=True):
                    found.append(column)
        return tuple(found)


def output_columns(output: Any, n_rows: int) -> NDArray[Any]:
    """What `NetworkCall.forward` returns, for an output that NumPy can read."""
    columns = as_columns(output, n_rows)
    return columns.astype(np.int64) if np.asarray(output).dtype.kind in "iub" else columns


def _probe_rows(train: Table) -> Floats:
    return train.thinned(_PROBE_ROWS).to_floats()


class NetworkAdapter(Adapter):
    """A framework's adapter names its models, and gives the class that calls them."""

    call: type[NetworkCall]

    def oracle(self, model: Any, output: str) -> Oracle:
        return Oracle(self.call(model), Reading(output, usual="logits"))

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        call, table = self.call(estimator), as_table(sample())
        with self.trying_gradients():
            call.adopt(table)
            rows = _probe_rows(table)
            outputs = call.run(rows)
            call.open(rows)
        if outputs.dtype.kind != "f":
            raise NotCompilable("it returns labels, which have no gradient")
        if call.step is not None and space.embedding.n_levels.sum() > _MOST_EMBEDDED:
            raise NotCompilable(f"its columns hold over {_MOST_EMBEDDED:,} levels in all")
        return Opened((call, rows), call.step)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        call, rows = estimator
        perceptron = call.read_stack(rows).perceptron(oracle.reading)
        return perceptron, f"the {call.name} is a plain stack of layers"

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        call, rows = estimator
        clause = f"the {call.name} supplies gradients by autograd, since {request.no_network}"
        return Autograd.of(call, rows, request), clause

    @contextmanager
    def trying_gradients(self) -> Iterator[None]:
        try:
            yield
        except NotCompilable:
            raise
        except Exception as error:  # each framework fails in its own way
            said = str(error).partition("\n")[0]
            raise NotCompilable(f"autograd gives no gradient for it ({said})") from error


@dataclass(frozen=True)
class Autograd(MarginAndGrad):
    """A network's margin, and its gradient by the framework's own backward pass."""

    call: NetworkCall
    head: Head
    takes_log: bool = False  # whether the network gives probabilities, and not the head's scores
    skips_link: bool = False  # whether the head stands for its last softmax or sigmoid

    @classmethod
    def of(cls, call: NetworkCall, rows: Floats, request: GradientRequest) -> Autograd:
        reading, outputs = request.oracle.reading, call.run(rows)
        width = outputs.shape[1]
        if reading.classes is None:
            return cls(call, Head(1, "identity", spread=request.spread))
        # A wrapper that returns labels does not say what the network inside it returns.
        is_hidden = reading.kind == "labels" and are_probabilities(outputs)
        has_probabilities = reading.kind == "probabilities" or is_hidden
        # The link's gradient vanishes where probabilities round to 0 or 1.
        skips_link = has_probabilities and call.final_link(rows)
        takes_log = has_probabilities and not skips_link
        link = "logistic" if width == 1 else "exp" if takes_log else "softmax"
        return cls(call, Head(width, link, request.decision), takes_log, skips_link)

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        layer, soft = self.head.shortfalls(goal)
        margins, gradients = [], []
        for batch, n in self.call.batches(inputs):
            outputs, pullback = self.call.differentiate(batch, self.skips_link)
            scores, by_outputs = self._scores(outputs)
            with np.errstate(invalid="ignore"):
                margin, by_scores = backpropagate([layer], soft, scores)
            margins.append(margin[:n])
            gradients.append(pullback(by_scores * by_outputs)[:n])
        if not margins:
            return np.empty(0), np.empty_like(inputs)
        return finite(np.concatenate(margins), np.concatenate(gradients))

    def margins(self, inputs: Floats, goal: Goal) -> Floats:
        parts = [
            self.call.scores(batch, self.skips_link)[:n] for batch, n in self.call.batches(inputs)
        ]
        scores, _ = self._scores(np.concatenate([np.empty((0, self.head.n_scores)), *parts]))
        with np.errstate(invalid="ignore"):
            return finite(self.head.margin(scores, goal), np.empty(0))[0]

    def _scores(self, outputs: Floats) -> tuple[Floats, Floats | float]:
        """The head's scores, and their slopes by the outputs."""
        if not self.takes_log:
            return outputs, 1.0
        own, other = np.maximum(outputs, _TINY), np.maximum(1 - outputs, _TINY)
        slopes = (outputs > _TINY) / own
        if self.head.n_scores > 1:
            return np.log(own), slopes
        return np.log(own) - np.log(other), slopes + (outputs < 1) / other

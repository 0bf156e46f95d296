"""The protocol for a model of your own that supplies gradients."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

__all__ = ["Model"]


@runtime_checkable
class Model(Protocol):
    """A classifier that gives the gradient of its margin.

    Any object with these members takes the gradient search. It need not inherit from this class.
    A `predict_proba(X)` is optional: it fills `Explanations.probability` and allows a `threshold`.
    A regressor has no `classes_`, and its `margin_and_grad` gives its prediction and the gradient.

    Attributes
    ----------
    classes_ : array-like of shape (n_classes,)
        The labels that `predict` returns.
    """

    classes_: Any

    def predict(self, X: Any) -> ArrayLike:
        """Return one label a row. This decides whether an answer is valid.

        Parameters
        ----------
        X : array or frame
            Rows in the container, columns and dtypes of the training table.
        """
        ...

    def margin_and_grad(self, X: Any, target_index: int) -> tuple[ArrayLike, ArrayLike]:
        """Return how far the target leads in each row, and the gradient of that.

        Parameters
        ----------
        X : array or frame
            Rows in your own units, shaped and named like the training table, in float64.
        target_index : int
            The target's position in `classes_`.

        Returns
        -------
        margin : array-like of shape (n,)
            Positive where the target wins, such as its score less the best other score.
        gradient : array-like of shape (n, d)
            The margin's derivative by each column of `X`. It may also have `X`'s own shape.
        """
        ...

"""Explain a Dask DataFrame or array lazily, one partition at a time."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scfe._libraries import optional_module
from scfe._process import ThreadSettings

if TYPE_CHECKING:
    from scfe._explainer.explainer import Explainer
    from scfe._rules.constraints import Constraints

__all__ = ["explain"]

_TARGET = "__scfe_target__"  # the column in which each row's target travels


def explain(
    explainer: Explainer,
    X: Any,
    target: Any = None,
    *,
    constraints: Constraints | None = None,
    n_counterfactuals: int = 1,
) -> Any:
    """Explain every row of a Dask collection. No row is read until the result is computed.

    The explainer and scikit-learn's configuration are copied now, and sent once to each worker. A
    worker that dies costs only time: its partitions are explained again elsewhere, with the same
    answers.

    Parameters
    ----------
    explainer : Explainer
        Already fitted. The workers need the same versions of scfe and of the model's library.
    X : dask.dataframe.DataFrame or dask.array.Array
        The rows to explain.
    target : label, Range, or a Dask Series or array, optional
        As in `Explainer.explain`. One label a row is a Series for a frame, an array for an array.
    constraints, n_counterfactuals
        As in `Explainer.explain`.

    Returns
    -------
    dask.dataframe.DataFrame
        The flat table of `Explanations.to_frame`. A frame keeps its index. For an array, the index
        and the column `row` are positions in the whole array.
    """
    frames = optional_module("dask.dataframe", "dask")
    arrays = optional_module("dask.array", "dask")
    is_frame = isinstance(X, frames.DataFrame)
    if not is_frame and not isinstance(X, arrays.Array):
        raise TypeError(
            f"X must be a Dask DataFrame or array, not {type(X).__name__}. "
            "For rows in memory, call explainer.explain."
        )
    per_row = isinstance(target, frames.Series if is_frame else arrays.Array)
    if not per_row and (hasattr(target, "dask") or np.ndim(target)):
        kind = "Series" if is_frame else "array"
        raise TypeError(f"target must be one label, a Range, or a Dask {kind} of labels.")
    options = {"constraints": constraints, "n_counterfactuals": n_counterfactuals}
    over = _over_frame if is_frame else _over_array
    if not per_row:
        options["target"] = target
    return over(_Job(explainer, options, ThreadSettings.current()), X, target if per_row else None)


class _Job(NamedTuple):
    """All that a worker needs but the rows."""

    explainer: Explainer
    options: dict[str, Any]
    settings: ThreadSettings

    def run(self, rows: Any, targets: Any) -> Any:
        options = self.options if targets is None else {**self.options, "target": targets}
        with self.settings.applied():
            return self.explainer.explain(rows, **options).to_frame()


def _shipped(job: _Job) -> Any:
    """One task that every partition depends on, so that a worker fetches its result once.

    `Client.scatter` would lose the explainer if its workers died. It is sent as bytes, so that
    Dask does not walk through it or unpickle it on the scheduler.
    """
    data = optional_module("cloudpickle", "dask").dumps(job)
    return optional_module("dask", "dask").delayed(pickle.loads)(data)


def _over_frame(job: _Job, X: Any, targets: Any) -> Any:
    levels = _all_levels(X)
    if targets is not None:
        X = X.assign(**{_TARGET: targets})
    # No rows are needed to learn the output's columns, or to find a bad option now.
    meta = _explain_frame(X._meta, job, None)
    return X.map_partitions(_explain_frame, _shipped(job), levels, meta=meta)


def _explain_frame(rows: Any, job: _Job, levels: dict[Any, Any] | None) -> Any:
    if levels:
        rows = rows.copy(deep=False)
        for name, categories in levels.items():
            rows[name] = rows[name].cat.set_categories(categories)
    if _TARGET in rows.columns:
        return job.run(rows.drop(columns=_TARGET), rows[_TARGET].to_numpy())
    return job.run(rows, None)


def _all_levels(X: Any) -> Any:
    """Lazily, all the categories of each column for which Dask does not yet know them.

    A cell can change only to a category that its column has, so answers would otherwise depend on
    where the partitions are cut.
    """
    names = [name for name, dtype in X.dtypes.items() if dtype == "category"]
    names = [name for name in names if not X[name].cat.known]
    if not names:
        return None
    delayed = optional_module("dask", "dask").delayed
    return delayed(_merge_levels)([delayed(_levels)(part) for part in X[names].to_delayed()])


def _levels(rows: Any) -> dict[Any, Any]:
    return {name: column.cat.categories for name, column in rows.items()}


def _merge_levels(parts: list[dict[Any, Any]]) -> dict[Any, Any]:
    first, *others = parts
    return {name: first[name].append([part[name] for part in others]).unique() for name in first}


def _over_array(job: _Job, X: Any, targets: Any) -> Any:
    if X.ndim < 2:
        raise ValueError(f"X has shape {X.shape}, but needs one row along its first axis each.")
    if np.isnan([*X.shape, *(() if targets is None else targets.shape)]).any():
        raise ValueError("The chunk sizes are unknown. Call compute_chunk_sizes() on the array.")
    if targets is not None and targets.shape != X.shape[:1]:
        raise ValueError(f"target has shape {targets.shape}, but X has {len(X):,} rows.")
    no_targets = None if targets is None else np.empty(0, targets.dtype)
    meta = _explain_block(np.empty((0, *X.shape[1:]), X.dtype), no_targets, job, 0)

    X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))  # a block must hold whole rows
    blocks = X.to_delayed().ravel()
    labels = [None] * len(blocks) if targets is None else targets.rechunk(X.chunks[:1]).to_delayed()
    starts = np.cumsum([0, *X.chunks[0][:-1]]).tolist()
    shipped, lazy = _shipped(job), optional_module("dask", "dask").delayed
    parts = [
        lazy(_explain_block)(block, block_labels, shipped, start)
        for block, block_labels, start in zip(blocks, labels, starts, strict=True)
    ]
    return optional_module("dask.dataframe", "dask").from_delayed(parts, meta=meta)


def _explain_block(rows: Any, targets: Any, job: _Job, first_row: int) -> Any:
    columns = job.run(rows, targets)
    columns["row"] = columns["row"] + first_row
    # Typed by hand, since pandas would guess differently for an empty block.
    text = [name for name in ("status", "target", "advice") if columns[name].dtype == object]
    table = optional_module("pandas", "dask").DataFrame(columns, index=columns["row"])
    return table.astype(dict.fromkeys(text, "string"))

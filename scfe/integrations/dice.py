"""scfe behind DiCE's interface. It needs dice-ml, which the `dice` extra brings.

DiCE keeps categories as text and numbers in 32 bits, but the model was trained on the original
dtypes. Only the query rows still show those, so the training table is rebuilt to match them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from scfe._libraries import optional_module

optional_module("dice_ml", "dice")

import pandas as pd  # noqa: E402
from dice_ml.counterfactual_explanations import CounterfactualExplanations  # noqa: E402
from dice_ml.diverse_counterfactuals import CounterfactualExamples  # noqa: E402
from dice_ml.explainer_interfaces.explainer_base import ExplainerBase  # noqa: E402

from scfe._explainer.explainer import Explainer  # noqa: E402
from scfe._goal import Range  # noqa: E402
from scfe._models.eval_mode import evaluating  # noqa: E402
from scfe._process import restoring  # noqa: E402
from scfe._rules.constraints import Constraints  # noqa: E402
from scfe.integrations._variations import variations  # noqa: E402

if TYPE_CHECKING:
    from scfe._results.explanations import Explanations

__all__ = ["Dice"]

# Options that tune DiCE's own searches. Programs pass them, and they mean nothing here.
_TUNING = frozenset(
    """algorithm categorical_penalty diversity_loss_type diversity_weight feature_weights
    init_near_query_instance initialization learning_rate limit_steps_ls loss_converge_maxiter
    loss_diff_thres max_iter maxiterations min_iter optimizer project_iter proximity_weight
    random_seed sample_size sparsity_weight thresh tie_random yloss_type""".split()  # noqa: SIM905
)
_SET_BY_DICE = {
    "threshold": "stopping_threshold",
    "categorical": "dice_ml.Data's continuous_features",
    "model_output": "dice_ml.Model's model_type",
}


class Dice(ExplainerBase):  # type: ignore[misc]
    """A stand-in for `dice_ml.Dice` that searches with scfe.

    Parameters
    ----------
    data_interface : dice_ml.Data
        Built from a DataFrame, since scfe learns scales and densities from the rows.
    model_interface : dice_ml.Model
    method : str, optional
        Ignored, so that the line that builds the explainer can stay as it is.
    **options
        Passed to `scfe.Explainer`, such as `max_changes` or `constraints`.
    """

    def __init__(
        self, data_interface: Any, model_interface: Any, method: str | None = None, **options: Any
    ) -> None:
        if not hasattr(data_interface, "data_df"):
            raise TypeError(
                "scfe needs the training rows. Pass dice_ml.Data(dataframe=...), "
                "not a description of the features."
            )
        for name in options.keys() & _SET_BY_DICE.keys():
            raise TypeError(f"Dice takes no {name}. Use {_SET_BY_DICE[name]}.")
        super().__init__(data_interface, model_interface)
        Explainer(None, **options)  # so that a misspelt option fails here
        self._options = options
        self._fitted: dict[tuple[Any, ...], Explainer] = {}

    @restoring()
    def generate_counterfactuals(
        self,
        query_instances: Any,
        total_CFs: int,
        desired_class: Any = "opposite",
        desired_range: Any = None,
        permitted_range: Any = None,
        features_to_vary: Any = "all",
        stopping_threshold: float = 0.5,
        posthoc_sparsity_param: float | None = 0.1,
        posthoc_sparsity_algorithm: str = "linear",
        verbose: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Explain all the rows at once. The arguments are DiCE's.

        Parameters
        ----------
        query_instances : DataFrame, dict or list of dicts
            The rows, in the dtypes that the model was trained on.
        total_CFs : int
            The number of distinct answers for each row, up to 100.
        desired_class : "opposite", int or str
            A position among the model's classes, or a text label.
        desired_range : (low, high), optional
            A regressor's target.
        permitted_range : dict, optional
            Hard bounds on a number, or the levels that a category may change to.
        features_to_vary : "all" or list of str
            All others are immutable.
        stopping_threshold : float, default 0.5
            Above 0.5, the least probability of the desired class. With two classes, a value t
            under 0.5 means 1 − t. Otherwise the model's prediction decides.
        verbose : bool, default False
            Whether to show a progress bar.
        posthoc_sparsity_param, posthoc_sparsity_algorithm, **kwargs
            DiCE's tuning options. They do not affect the search.

        Returns
        -------
        dice_ml CounterfactualExplanations
            `total_CFs` answers a row, if that many are found. Those that change other features
            come first, and then the same answers with other values.
        """
        for name in kwargs.keys() - _TUNING:
            raise TypeError(f"generate_counterfactuals has no option {name!r}.")
        data = self.data_interface
        rows = _query_rows(data, query_instances)
        _check_whole_numbers(data, rows)
        if not isinstance(features_to_vary, str):
            features_to_vary = list(features_to_vary)
        elif features_to_vary != "all":
            raise ValueError(f"features_to_vary must be 'all' or a list, not {features_to_vary!r}.")
        self._validate_counterfactual_configuration(
            rows,
            total_CFs,
            desired_range=desired_range,
            features_to_vary=features_to_vary,
            stopping_threshold=stopping_threshold,
            posthoc_sparsity_param=posthoc_sparsity_param,
            posthoc_sparsity_algorithm=posthoc_sparsity_algorithm,
        )
        levels = {name: _levels(data, name, rows[name]) for name in data.categorical_feature_names}
        rows = _with_all_levels(rows, levels)
        constraints = _constraints_for(data, levels, permitted_range, features_to_vary)

        target: Any
        if desired_range is None:
            outcomes, wanted, threshold = self._classes(rows, desired_class, stopping_threshold)
            target = wanted if self._is_estimator else self._positions(wanted)
        else:
            outcomes = np.ravel(_output(self.model, rows))
            target, wanted, threshold = Range(*desired_range), None, None
        explainer = self._explainer(rows, levels, threshold)
        result = explainer.explain(
            rows, target, constraints=constraints, n_counterfactuals=total_CFs, progress=verbose
        )
        layers = [explainer.constraints, constraints]
        more = variations(explainer._fitted, result, layers, total_CFs)
        examples = self._examples(
            result, more, outcomes, wanted, desired_range, posthoc_sparsity_param
        )
        self._check_any_counterfactuals_computed(examples)
        return CounterfactualExplanations(cf_examples_list=examples)

    def local_feature_importance(
        self, query_instances: Any, cf_examples_list: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """DiCE's method, which here also takes rows with fewer than ten given answers."""
        if cf_examples_list is None:
            return super().local_feature_importance(query_instances, None, *args, **kwargs)
        return self.feature_importance(query_instances, cf_examples_list, global_importance=False)

    def global_feature_importance(
        self,
        query_instances: Any,
        cf_examples_list: Any = None,
        total_CFs: int = 10,
        local_importance: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """DiCE's method, which here also takes rows with fewer than ten given answers."""
        arguments = (query_instances, cf_examples_list, total_CFs, local_importance)
        if cf_examples_list is None:
            return super().global_feature_importance(*arguments, *args, **kwargs)
        return self.feature_importance(*arguments)

    def _generate_counterfactuals(self, query_instance: Any, total_CFs: int, **options: Any) -> Any:
        """The one-row form, which DiCE's base class demands."""
        batch = self.generate_counterfactuals(query_instance, total_CFs, **options)
        return batch.cf_examples_list[0]

    @property
    def _is_estimator(self) -> bool:
        """Whether scfe can take the model itself, and so compile it, or only DiCE's calls to it."""
        model = self.model
        needed = "classes_" if model.model_type == "classifier" else "fit"
        bare = model.backend == "sklearn" and model.transformer.func is None
        return bool(bare and hasattr(model.model, needed))

    def _positions(self, labels: Any) -> Any:
        classes = getattr(self.model.model, "classes_", None)
        return labels if classes is None else pd.Index(classes).get_indexer(labels)

    def _classes(self, rows: Any, desired: Any, stop: float) -> tuple[Any, Any, float | None]:
        """Each row's label now, the label that it should get, and the least probability of that."""
        with evaluating(self.model.model):
            scores = np.asarray(self.predict_fn(rows))
        if scores.shape[1] == 1:
            scores = np.column_stack([1 - scores, scores])
        n_classes = scores.shape[1]
        labels = np.asarray(getattr(self.model.model, "classes_", np.arange(n_classes)))
        now = scores.argmax(axis=1)
        if self._is_estimator:
            now = self._positions(self.model.model.predict(rows))
        if desired == "opposite" and n_classes == 2:
            wanted = 1 - now
        elif isinstance(desired, str) and desired in labels.tolist():
            wanted = np.full(len(rows), labels.tolist().index(desired))
        else:
            desired = int(desired) if isinstance(desired, int | np.integer) else desired
            wanted = np.full(len(rows), self.infer_target_cfs_class(desired, None, n_classes))
        # With two classes, DiCE programs ask for a sure class 0 with a low threshold on class 1.
        least = max(stop, 1 - stop) if n_classes == 2 else stop
        return labels[now], labels[wanted], min(least, 1 - 1e-9) if least > 0.5 else None

    def _explainer(self, rows: Any, levels: dict[str, Any], threshold: float | None) -> Explainer:
        """A fitted explainer. Fitting waits for a query, since only that has the model's dtypes."""
        # pandas calls categories equal in any order, but a booster reads their codes.
        orders = [tuple(getattr(dtype, "categories", ())) for dtype in rows.dtypes]
        key = (threshold, repr(levels), *rows.dtypes.astype(str), *orders)
        if key not in self._fitted:
            model, output = self.model.model, "auto"
            if not self._is_estimator:
                model = partial(_output, self.model)
                output = "probabilities" if self.model.model_type == "classifier" else "value"
            options: dict[str, Any] = {"ranges": False, **self._options}
            explainer = Explainer(
                model,
                threshold=threshold,
                categorical=[n for n in levels if n not in (self._options.get("ordinal") or ())],
                model_output=output,
                **options,
            )
            table = _training_table(self.data_interface, rows, levels)
            self._fitted[key] = explainer.fit(table)
        return self._fitted[key]

    def _examples(
        self,
        result: Explanations,
        more: tuple[Any, Any, Any],
        outcomes: Any,
        wanted: Any,
        span: Any,
        sparsity: float | None,
    ) -> list[Any]:
        """DiCE's object for each row. `more` is what `variations` gave."""
        outcome = self.data_interface.outcome_name
        batches = [result, *result.alternatives]
        parts = [
            (np.flatnonzero(b.valid), b.counterfactuals[b.valid], b.prediction[b.valid])
            for b in batches
        ]
        owners, frames, predictions = zip(*parts, more, strict=True)
        owner = np.concatenate(owners)
        labels = np.concatenate(predictions) if wanted is None else wanted[owner]
        answers = pd.concat(frames).assign(**{outcome: labels})
        order = np.argsort(owner, kind="stable")
        starts = np.searchsorted(owner[order], np.arange(len(result) + 1))
        queries = result.factuals.assign(**{outcome: outcomes})
        examples = []
        for row in range(len(result)):
            found = order[starts[row] : starts[row + 1]]
            frame = answers.iloc[found].reset_index(drop=True) if len(found) else None
            examples.append(
                CounterfactualExamples(
                    data_interface=self.data_interface,
                    test_instance_df=queries.iloc[[row]].reset_index(drop=True),
                    final_cfs_df=frame,
                    final_cfs_df_sparse=None if frame is None else frame.copy(),
                    posthoc_sparsity_param=sparsity,
                    desired_class="opposite" if wanted is None else _storable(wanted[row]),
                    desired_range=None if span is None else list(span),
                    model_type=self.model.model_type,
                )
            )
        return examples


def _output(interface: Any, rows: Any) -> Any:
    """DiCE's call of the model, which by itself leaves a module in training mode."""
    with evaluating(interface.model):
        return interface.get_output(rows)


def _storable(label: Any) -> int | str:
    """A label as DiCE's JSON schema takes it: text or a whole number."""
    return int(label) if not isinstance(label, str) and label == int(label) else str(label)


def _query_rows(data: Any, query_instances: Any) -> Any:
    """DiCE's forms of query as one frame, in the training columns' order."""
    if isinstance(query_instances, pd.DataFrame | dict):
        query_instances = [query_instances]
    if not isinstance(query_instances, Iterable):
        raise TypeError(f"query_instances must be a DataFrame, not {query_instances!r:.60}.")
    parts = [
        pd.DataFrame([part]) if isinstance(part, dict) else data.query_instance_to_df(part)
        for part in query_instances
    ]
    if not sum(map(len, parts)):
        raise ValueError("query_instances has no rows.")
    rows = pd.concat(parts)
    for name in rows.columns:
        if name not in data.feature_names:
            raise ValueError(f"query_instances has the column {name!r}, which is no feature.")
    for name in data.feature_names:
        if name not in rows.columns:
            raise ValueError(f"query_instances lacks the feature {name!r}.")
    # A query that happens to hold whole numbers must not confine its answers to them.
    fractional = {
        name: np.float64
        for name in data.continuous_feature_names
        if data.data_df[name].dtype.kind == "f" and rows[name].dtype.kind in "iu"
    }
    return rows[data.feature_names].astype(fractional)


def _check_whole_numbers(data: Any, rows: Any) -> None:
    """Refuse a column that `dice_ml.Data` holds as int32, if a query does not fit in that."""
    limits = np.iinfo(np.int32)
    for name in data.continuous_feature_names:
        query = rows[name]
        if data.data_df[name].dtype != np.int32 or query.dtype.kind not in "iuf":
            continue
        if ((query < limits.min) | (query > limits.max)).any():
            raise ValueError(
                f"{name!r} holds whole numbers past 32 bits, which dice_ml.Data garbles. "
                f"Give it that column as floats: dataframe.astype({{{name!r}: float}})."
            )


def _levels(data: Any, name: str, query: Any) -> dict[str, Any]:
    """For a categorical feature, the level behind each of DiCE's texts."""
    texts = data.data_df[name].cat.categories
    is_category = isinstance(query.dtype, pd.CategoricalDtype)
    examples = (query.cat.categories if is_category else query.drop_duplicates()).tolist()
    known = {str(level): level for level in examples}
    try:
        # DiCE turns a missing cell into "nan", which must never be proposed.
        return {
            text: known[text] if text in known else _parsed(text, examples[0])
            for text in texts
            if text in known or text not in ("nan", "<NA>")
        }
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"query_instances holds {examples[0]!r} for {name!r}, but the training levels are of "
            f"another type, such as {next(iter(texts))!r}. Use the training table's dtypes."
        ) from error


def _parsed(text: str, example: Any) -> Any:
    """`text` as a value of `example`'s type."""
    if isinstance(example, bool | np.bool_):
        return {"True": True, "False": False}[text]
    if isinstance(example, int | np.integer):
        return int(text.removesuffix(".0"))
    return float(text) if isinstance(example, float | np.floating) else text


def _with_all_levels(rows: Any, levels: Mapping[str, Mapping[str, Any]]) -> Any:
    """The rows, with category dtypes that can hold every training level."""
    rows = rows.copy()
    for name, lookup in levels.items():
        if isinstance(rows[name].dtype, pd.CategoricalDtype):
            held = rows[name].cat.categories
            lacking = [level for level in lookup.values() if level not in held]
            rows[name] = rows[name].cat.add_categories(lacking)
    return rows


def _training_table(data: Any, rows: Any, levels: Mapping[str, Mapping[str, Any]]) -> Any:
    """The training rows in the query's dtypes, without those that have a missing level."""
    table = data.data_df[data.feature_names].reset_index(drop=True)
    for name, lookup in levels.items():
        table = table[table[name].isin(list(lookup))]
    columns = {}
    for name, column in table.items():
        if name in levels:
            columns[name] = column.astype(object).map(levels[name]).astype(rows[name].dtype)
        elif column.dtype.kind == "f" and rows[name].dtype != np.float32:
            # By way of its shortest text, float32's 0.1 becomes float64's 0.1 again.
            columns[name] = column.to_numpy().astype(str).astype(np.float64)
        else:
            columns[name] = column.astype(np.int64) if column.dtype.kind == "i" else column
    return pd.DataFrame(columns, index=table.index)


def _constraints_for(
    data: Any, levels: Mapping[str, Mapping[str, Any]], permitted_range: Any, features_to_vary: Any
) -> Constraints:
    """The call's ranges over the data interface's own, with its declared precisions."""
    data.check_features_to_vary(features_to_vary)
    observed, _ = data.get_features_range()
    # DiCE fills in the training range where none was declared. Leave those out: scfe keeps changes
    # in that range anyway, and as explicit bounds they would force outlying values to move.
    declared = {
        name: span
        for name, span in data.permitted_range.items()
        if list(span) != list(observed[name])
    }
    ranges = {**declared, **(permitted_range or {})}
    varied = data.feature_names if features_to_vary == "all" else features_to_vary
    precisions = data.continuous_features_precision or {}
    return Constraints(
        immutable=[name for name in data.feature_names if name not in varied],
        bounds={name: tuple(span) for name, span in ranges.items() if name not in levels},
        allowed={
            name: [levels[name].get(str(level), level) for level in span]
            for name, span in ranges.items()
            if name in levels
        },
        multiple_of={name: float(f"1e{-digits}") for name, digits in precisions.items()},
    )

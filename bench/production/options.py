"""What each option costs on a large booster, for a batch and for one request."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier

import scfe
from bench import clock
from bench.pages import machine, markdown
from bench.production.bureau import bureau

_RULES = scfe.Constraints(
    derived={"usage": "round(balance0 / (balance3 + 1), 3)"},
    rules=["balance6 >= 0.5 * old(balance6)", "change(count1) <= change(count4) + 1"],
)
_SETTINGS: dict[str, dict[str, Any]] = {
    "Distance alone": {"density": None},
    "The default density": {},
    "A tolerance of 0.1": {"density": None, "robust": scfe.Robust(tolerance=0.1)},
    "Both": {"robust": scfe.Robust(tolerance=0.1)},
    "A threshold, a policy, a derived column and two rules": {
        "threshold": 0.7,
        "policy": ["share2 <= 0.8"],
        "constraints": _RULES,
    },
}
_HEADINGS = "Setting", "Found", "ms a row", "Times distance alone", "One request, ms"
_HEADINGS += ("Times its `predict_proba`",)
_REQUESTS = 10


def report(n_trees: int = 500, width: int = 60, n_rows: int = 40, rounds: int = 3) -> str:
    X, y = bureau(200 * width, width)
    X["usage"] = (X["balance0"] / (X["balance3"] + 1)).round(3)
    model = HistGradientBoostingClassifier(
        learning_rate=0.03, max_iter=n_trees, max_depth=6, early_stopping=False, random_state=0
    ).fit(X, y)
    rows = X[model.predict(X) == 0].head(n_rows)
    requests = [rows[at : at + 1] for at in range(min(_REQUESTS, n_rows))]
    explainers = [
        scfe.Explainer(model, max_changes=3, infer=False, n_threads=1, **options).fit(X, y)
        for options in _SETTINGS.values()
    ]
    found = [(each.explain(rows, 1).status == "found").sum() for each in explainers]  # a warm-up

    def one_by_one(call: Any) -> Any:
        return lambda: [call(row) for row in requests]

    calls = [partial(each.explain, target=1) for each in explainers]
    timing = {"rounds": rounds, "clock": time.process_time}
    batches = clock.seconds(*(partial(call, rows) for call in calls), **timing)
    *singles, predictions = clock.seconds(*map(one_by_one, [*calls, model.predict_proba]), **timing)
    lines = [
        [
            *(name, f"{count} of {len(rows)}", clock.median(1e3 * batch / len(rows))),
            *(clock.spread(batch / batches[0]), clock.median(1e3 * single / len(requests))),
            clock.spread(single / predictions),
        ]
        for name, count, batch, single in zip(_SETTINGS, found, batches, singles, strict=True)
    ]
    return f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}."

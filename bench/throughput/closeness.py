"""How many answers at two changes are within 2% of an exhaustive search's."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import scfe
from bench.pages import OUT, markdown
from bench.paper.cases import AS_PUBLISHED, Case, Rows
from bench.peers.cases import fit_briefly
from bench.throughput import exhaustive

SEEDS = 0, 1, 2
OBJECTIVES = {  # the density's weight, and the quantile of its floor
    "Distance alone": (0.0, None),
    "Weighted KDE": (3.0, None),
    "Floor": (0.0, 0.05),
}
_ROUNDING = 1e-4  # of a log density


def retrained(case: Case, seed: int) -> Case:
    """The same rows split in another way, with a new network. Seed 0 is the case itself."""
    if not seed:
        return case
    # A case keeps no true labels for its test rows, so they get the model's.
    X, y = np.vstack([case.X, case.test.X]), np.concatenate([case.y, 1 - case.test.target])
    X, rows, y, _ = train_test_split(
        X, y, test_size=len(case.test.X), random_state=seed, stratify=y
    )
    model = fit_briefly(clone(case.model).set_params(random_state=seed), X, y)
    return replace(case, model=model, X=X, y=y, test=Rows(rows, 1 - model.predict(rows)))


def _objectives(case: Case, name: str) -> list[exhaustive.Objective]:
    return [exhaustive.Objective(case.X[case.y == label], *OBJECTIVES[name]) for label in (0, 1)]


def optima(case: Case, name: str, folder: Path = OUT / "optima") -> np.ndarray:
    """Cached, under a digest of the problem and of the search's source."""
    parts = [case.X, case.y, case.test.X, case.test.target, *case.bounds]
    parts += [*case.model.coefs_, *case.model.intercepts_]
    digest = hashlib.sha256(Path(exhaustive.__file__).read_bytes())
    digest.update(repr(OBJECTIVES[name]).encode() + b"".join(part.tobytes() for part in parts))
    path = folder / f"{case.name.lower()}-{digest.hexdigest()[:16]}.npy"
    if not path.exists():
        objectives = _objectives(case, name)
        found = [
            exhaustive.optimum(case.model, row, target, case.bounds, objectives[target])
            for row, target in zip(case.test.X, case.test.target, strict=True)
        ]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(path, found)
    return np.load(path)


def near(case: Case, name: str, answers: np.ndarray, best: np.ndarray) -> np.ndarray:
    """For each row that has an optimum, whether the answer is valid, legal and near it.

    Its objective may exceed the optimum's by 4% of that one's squared distance, which is 2% in
    distance, plus 0.001.
    """
    rows, target, solvable = case.test.X, case.test.target, ~np.isnan(best).any(axis=1)
    good = (case.model.predict(answers) == target) & ((answers != rows).sum(axis=1) <= 2)
    good &= (np.clip(answers, *case.bounds) == answers).all(axis=1)
    for label, objective in enumerate(_objectives(case, name)):
        if (at := solvable & (target == label)).any():
            excess = objective.value(rows[at], answers[at]) - objective.value(rows[at], best[at])
            good[at] &= excess <= 0.04 * np.square(best[at] - rows[at]).sum(axis=1) + 1e-3
            good[at] &= objective.log_kde(answers[at]) >= objective.floor - _ROUNDING
    return good[solvable]


def _answers(case: Case, name: str) -> np.ndarray:
    weight, quantile = OBJECTIVES[name]
    options = {"density": scfe.KDE(1.0), "density_weight": weight, "min_plausibility": quantile}
    options = options if weight or quantile else {"density": None}
    explainer = scfe.Explainer(case.model, max_changes=2, **options, **case.options, **AS_PUBLISHED)
    return explainer.fit(case.X, case.y).explain(case.test.X, case.test.target).counterfactuals


def _share(parts: Sequence[np.ndarray]) -> str:
    good = np.concatenate(parts)
    return f"{good.mean():.1%} of {len(good):,}"


def report(cases: Sequence[Case], seeds: Sequence[int] = SEEDS, out: Path = OUT) -> str:
    lines, pooled = [], {name: [] for name in OBJECTIVES}
    with threadpool_limits(1):
        for case in cases:
            versions, line = [retrained(case, seed) for seed in seeds], []
            for name in OBJECTIVES:
                good = [
                    near(each, name, _answers(each, name), optima(each, name, out / "optima"))
                    for each in versions
                ]
                pooled[name] += good
                line.append(good)
            lines.append((case.name, line))
    lines.append(("All", list(pooled.values())))
    cells = [
        [name, *map(_share, line), _share([good for cell in line for good in cell])]
        for name, line in lines
    ]
    return markdown(["Data", *OBJECTIVES, "All"], cells)

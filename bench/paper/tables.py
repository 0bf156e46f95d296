"""The paper's table beside ours, and the two tables that the poster leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

import scfe
from bench.pages import markdown
from bench.paper import cases
from bench.paper.cases import Case
from bench.paper.drawing import save
from bench.paper.methods import BASELINES, SCFE, Measured, Methods, measure

# From the poster: validity in %, the mean and deviation of ℓ2, ℓ0 and LOF, and ms a row.
# Our own lines add the median LOF at the end.
PUBLISHED = {
    ("Housing", "KDE"): (100, 2.59, 1.21, 2, 0, 1.23, 0.29, 127),
    ("Housing", "GMM"): (100, 2.91, 1.38, 2, 0, 1.12, 0.26, 133),
    ("Housing", "k-NN"): (100, 3.64, 1.73, 2, 0, 1.17, 0.31, 58.5),
    ("Housing", "DCFE"): (100, 3.50, 1.68, 6.86, 1.42, 1.27, 0.38, 53.3),
    ("Housing", "CEM"): (94, 2.93, 2.23, 2.99, 1.17, 1.36, 0.60, 75.1),
    ("Wine", "KDE"): (100, 3.31, 1.16, 2, 0, 0.99, 0.01, 124),
    ("Wine", "GMM"): (100, 3.44, 1.09, 2, 0, 0.98, 0.02, 131),
    ("Wine", "k-NN"): (100, 4.04, 1.59, 2, 0, 1.01, 0.07, 58.0),
    ("Wine", "DCFE"): (100, 3.21, 2.70, 7.13, 1.31, 1.03, 0.18, 49.5),
    ("Wine", "CEM"): (92, 5.40, 3.25, 5.14, 2.68, 1.07, 0.14, 57.1),
    ("MNIST", "GMM"): (99.1, 6.74, 2.92, 25, 0, 1.21, 0.18, 55.3),
    ("MNIST", "k-NN"): (99.8, 7.04, 2.99, 25, 0, 1.30, 0.22, 13.1),
    ("MNIST", "DCFE"): (99.3, 8.06, 3.48, 118, 6.30, 1.32, 2.24, 11.8),
}
_FIGURES = ("l2", "l2_std", "l0", "l0_std", "lof", "lof_std")
_HEADINGS = ("Data", "Method", "Source", "Valid %", "ℓ2", "ℓ0", "LOF", "Median LOF", "ms a row")
# Each column's place in a line of figures, its sign where more is worse, and its decimals.
_COMPARED = {
    "validity": (0, -1, 1),
    "ℓ2": (1, 1, 2),
    "ℓ0": (3, 1, 2),
    "LOF": (5, 1, 2),
    "time": (7, 1, 1),
}

Line = Sequence[float]


def tables(methods: Methods, out: Path) -> str:
    chosen = [cases.table(name, methods.effort) for name in ("Housing", "Wine")]
    return _report(_measured(methods, chosen, SCFE + BASELINES), methods, chosen)


def cancer(methods: Methods, out: Path) -> str:
    chosen = [cases.table("Cancer", methods.effort)]
    return _report(_measured(methods, chosen, SCFE + BASELINES), methods, chosen)


def linear(methods: Methods, out: Path) -> str:
    chosen = [cases.table(name, methods.effort, linear=True) for name in cases.TABLES]
    measured = _measured(methods, chosen, SCFE + BASELINES[:2])
    return _report(measured, methods, chosen, published={})


def digits(methods: Methods, out: Path) -> str:
    case = cases.digits(methods.effort)
    measured = _measured(methods, [case], ("GMM", "k-NN", "DCFE"))
    first_of_each = np.unique((case.test.target - 1) % 10, return_index=True)[1]
    ax = scfe.plot.images(measured["MNIST", "k-NN"].result[first_of_each])
    picture = save(ax.figure, out, "digits", "Digits before and after, and their changed pixels")
    return f"{_report(measured, methods, [case])}\n\n{picture}"


def _measured(
    methods: Methods, chosen: list[Case], names: Sequence[str]
) -> dict[tuple[str, str], Measured]:
    pairs = [(case, name) for case in chosen for name in names]
    return {
        (case.name, name): measure(methods.fitted(case, name), case, case.test)
        for case, name in tqdm(pairs, leave=False, unit="method")
    }


def _report(
    measured: dict[tuple[str, str], Measured],
    methods: Methods,
    chosen: list[Case],
    published: dict[tuple[str, str], Line] = PUBLISHED,
) -> str:
    ours, rows = {key: _line(entry) for key, entry in measured.items()}, []
    for key, line in ours.items():
        rows.append([*key, "scfe", *_cells(line)])
        if key in published:
            rows.append(["", "", "*paper*", *(f"*{cell}*" for cell in _cells(published[key]))])
    notes = [f"- **Baselines that beat every S-CFE row:** {baseline_wins(ours)}."]
    if ours.keys() & published.keys():
        notes.insert(0, f"- **S-CFE is worse than in the paper:** {shortfalls(ours, published)}.")
    for case in chosen:
        tuned = [name for data, name in ours if data == case.name and name in BASELINES]
        weights = "; ".join(f"{name}: {_weights(methods.fitted(case, name))}" for name in tuned)
        notes.append(f"- {case.name}'s model is {case.accuracy:.1%} accurate. {weights}.")
    return f"{markdown(_HEADINGS, rows)}\n\n" + "\n".join(notes)


def _line(entry: Measured) -> Line:
    figures, milliseconds = entry.figures, 1000 * entry.seconds / len(entry.result)
    means = (figures[name] for name in _FIGURES)
    return 100 * figures["validity"], *means, milliseconds, figures["lof_median"]


def _cells(line: Line) -> list[str]:
    spreads = [f"{line[at]:.2f} ({line[at + 1]:.2f})" for at in (1, 3, 5)]
    median = f"{line[8]:.2f}" if len(line) > 8 else "n/a"
    return [f"{line[0]:.3g}", *spreads, median, f"{float(f'{line[7]:.3g}'):g}"]


def _weights(baseline: scfe.Explainer) -> str:
    options, symbols = baseline.get_params(deep=False), {"l1_weight": "β", "density_weight": "τ"}
    return ", ".join(
        f"{sign} = {options[key]:g}" for key, sign in symbols.items() if key in options
    )


def _worse(line: Line, other: Line, column: str) -> bool:
    at, sign, decimals = _COMPARED[column]
    return bool(sign * round(line[at], decimals) > sign * round(other[at], decimals))


def shortfalls(ours: dict[tuple[str, str], Line], published: dict[tuple[str, str], Line]) -> str:
    """The columns in which an S-CFE row is worse than the paper's."""
    found = {}
    for column in _COMPARED:
        keys = [key for key in ours if key[1] in SCFE and key in published]
        found[column] = [" ".join(key) for key in keys if _worse(ours[key], published[key], column)]
    return _listed(found)


def baseline_wins(ours: dict[tuple[str, str], Line]) -> str:
    """The columns in which a baseline is better than all the S-CFE rows on its data."""
    found: dict[str, list[str]] = {column: [] for column in _COMPARED}
    for (data, name), line in ours.items():
        rivals = [ours[data, method] for method in SCFE if (data, method) in ours]
        for column, winners in found.items():
            if name in BASELINES and all(_worse(rival, line, column) for rival in rivals):
                winners.append(f"{data} {name.replace(',', '')}")
    return _listed(found)


def _listed(found: dict[str, list[str]]) -> str:
    parts = [f"in {column}, {', '.join(names)}" for column, names in found.items() if names]
    return "; ".join(parts) or "none"

"""The paper's two figures, and the comparison of penalties."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

import scfe
from bench.paper import cases
from bench.paper.cases import Case, Rows
from bench.paper.drawing import COLOURS, panels, save
from bench.paper.methods import Methods, measure
from bench.paper.tables import markdown

_POWERS = {"0": 0, "1/2": 1 / 2, "2/3": 2 / 3, "1": 1}
_SHIFTED = ("KDE", "GMM", "k-NN", "DCFE", "CEM", "No density")
_SHIFTED_DIGITS = ("GMM", "k-NN", "DCFE", "No density")
_PIXEL_SHIFT = 4  # an image's shift is this many times a table row's, as its answers are longer


def gaussians(methods: Methods, out: Path) -> str:
    """Figure 1."""
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 200)
    X = rng.normal(np.array([[-2.5, -0.8], [2.5, 0.8]])[y], 0.7)
    model, rows = LogisticRegression().fit(X, y), X[:12]
    heights = np.array([X[:, 1].min(), X[:, 1].max()])
    boundary = -(model.intercept_[0] + model.coef_[0, 1] * heights) / model.coef_[0, 0]
    settings = {
        "No density": {"density_weight": 0},
        "KDE, defaults": {},
        "KDE, bandwidth 1, weight 10": {"density": scfe.KDE(1.0), "density_weight": 10},
    }
    (figure, axes), lines = panels(len(settings), 2.6), []
    for ax, (title, options) in zip(axes, settings.items(), strict=True):
        explainer = scfe.Explainer(
            model, max_changes=2, scale=None, **cases.AS_PUBLISHED, **options
        )
        result = explainer.fit(X, y).explain(rows, target=1)
        ax.scatter(*X.T, s=6, c=np.where(y, COLOURS[0], COLOURS[3]), alpha=0.3, linewidths=0)
        ax.plot(boundary, heights, "k--", linewidth=1)
        ax.plot(*np.stack([rows, result.counterfactuals]).transpose(2, 0, 1), c="grey", lw=0.6)
        ax.scatter(*rows.T, s=14, c=COLOURS[3], zorder=3)
        ax.scatter(*result.counterfactuals.T, s=24, c="black", marker="x", zorder=3)
        ax.set(title=title, aspect="equal", xticks=[], yticks=[])
        lines.append([title, f"{result.distance.mean():.2f}", f"{result.plausibility.mean():.2f}"])
    picture = save(figure, out, "gaussians", "Counterfactuals between two Gaussian classes")
    return f"{picture}\n\n{markdown(['Setting', 'Mean ℓ2', 'Mean plausibility'], lines)}"


def penalties(methods: Methods, out: Path) -> str:
    """Distance against changed features as each penalty's weight grows, with no density."""
    figure, axes = panels(len(cases.TABLES))
    weights = np.geomspace(0.02, 20, methods.effort.penalty_weights).tolist()
    for ax, name in zip(axes, tqdm(cases.TABLES, leave=False, unit="table"), strict=True):
        case = cases.table(name, methods.effort)
        curves = {
            f"p = {label}": [_penalised(case, scfe.Lp(p, weight)) for weight in weights]
            for label, p in _POWERS.items()
        }
        curves["CEM"] = [methods.baseline(case, "CEM", l1_weight=w) for w in weights]
        for colour, (label, explainers) in zip(COLOURS, curves.items(), strict=False):
            points = [measure(explainer, case, case.test).figures for explainer in explainers]
            points = [(point["l0"], point["l2"]) for point in points if point["validity"] == 1]
            style = "x:" if label == "CEM" else ".-"
            ax.plot(*np.reshape(points, (-1, 2)).T, style, c=colour, label=label)
        ax.set(title=name, xlabel="Mean changed features", ylabel="Mean ℓ2")
    axes[0].legend(frameon=False)
    return save(figure, out, "penalties", "Distance against changed features for each penalty")


def _penalised(case: Case, penalty: scfe.Lp) -> scfe.Explainer:
    options = case.options | cases.AS_PUBLISHED
    return scfe.Explainer(case.model, penalty=penalty, density=None, **options).fit(case.X, case.y)


def shifts(methods: Methods, out: Path) -> str:
    """Figure 2, on the tables."""
    chosen = [cases.table(name, methods.effort) for name in cases.TABLES]
    trials = [(case, case.test) for case in chosen]
    return _shifted(methods, trials, _SHIFTED, methods.effort.shifts, out, "shifts")


def digit_shifts(methods: Methods, out: Path) -> str:
    """Figure 2, on digits of few targets, which share the network's batches."""
    case, effort = cases.digits(methods.effort), methods.effort
    sizes = tuple(_PIXEL_SHIFT * size for size in effort.shifts[::-2][::-1])
    trials = [(case, case.test.commonest(effort.shifted_digits))]
    return _shifted(methods, trials, _SHIFTED_DIGITS, sizes, out, "digit-shifts")


def _shifted(
    methods: Methods,
    trials: list[tuple[Case, Rows]],
    names: tuple[str, ...],
    sizes: tuple[float, ...],
    out: Path,
    file_name: str,
) -> str:
    (figure, axes), lines = panels(len(trials)), []
    figure.set_figwidth(1.6 + 2.8 * len(trials) + 0.6 * (len(trials) == 1))
    for ax, (case, rows) in zip(axes, trials, strict=True):
        moved = {}
        for name in tqdm(names, desc=case.name, leave=False, unit="method"):
            curve = _curve(methods.fitted(case, name), case, rows, sizes)
            style = "o-" if name in _SHIFTED[:3] else "x--"
            ax.plot(*curve.T, style, c=COLOURS[_SHIFTED.index(name)], label=name, markersize=4)
            moved[name] = curve[-1, 1]
        ax.set(title=case.name, xlabel="Shift of the row", xlim=(0, None), ylim=(0, None))
        cells = [f"{distance:.2f}" for distance in moved.values()]
        lines.append([case.name, f"{curve[-1, 0]:.2f}", *cells, min(moved, key=moved.__getitem__)])
    axes[0].set_ylabel("Move of its counterfactual")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    picture = save(figure, out, file_name, "How far counterfactuals move when their rows shift")
    return f"{picture}\n\n{markdown(['Data', 'Largest shift', *names, 'Moves least'], lines)}"


def _curve(
    explainer: scfe.Explainer, case: Case, rows: Rows, sizes: tuple[float, ...]
) -> np.ndarray:
    """The mean real shift, and the mean move of the answers, for each size."""
    steps = case.evaluator.stability(
        lambda X: explainer.explain(X, rows.target), rows.X, rows.target, sizes
    )
    return np.array([[step.summary()[key] for key in ("shift", "distance")] for step in steps])

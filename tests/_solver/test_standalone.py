"""The solver needs nothing but arrays."""

import ast
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scfe._solver.apg import search_gamma
from scfe._solver.mixture import Mixture
from scfe._solver.network import Perceptron
from scfe._solver.problem import Batch, Budget, Density, Problem, Targets, Variables
from scfe._solver.runs import CompiledProblem, Runs
from scfe._solver.solve import solve
from scfe._solver.terms import CallbackMargin

PACKAGE = Path(__file__).parents[2] / "scfe"
COMPILED = {"_core", "_starts"}
HELPERS = {"_checks", "_memo", "_penalties", "_rows", "_typing"}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_allowed(name):
    top, *rest = name.split(".")
    if top == "scfe":
        return bool(rest) and rest[0] in {"_solver", *COMPILED, *HELPERS}
    return top == "numpy" or top in sys.stdlib_module_names


def test_it_imports_numpy_and_a_few_helpers_alone():
    paths = [*(PACKAGE / "_solver").glob("*.py"), *(PACKAGE / f"{name}.py" for name in HELPERS)]
    names = {(path.name, name) for path in paths for name in imported_names(path)}
    assert ("runs.py", "scfe._core") in names
    assert not [(file, name) for file, name in names if not is_allowed(name)]


rng = np.random.default_rng(0)
FIRST, SECOND = rng.normal(size=(4, 6)) / 2, rng.normal(size=(6, 1))
COSTS, END, TAU = np.array([1, 2, 0.5, 1]), 2.0, 0.5


def margin_of(points):
    return np.tanh(points @ FIRST) @ SECOND[:, 0]


def margin_and_grad(points, offsets):
    return margin_of(points), ((1 - np.tanh(points @ FIRST) ** 2) * SECOND.T) @ FIRST.T


SAMPLE = rng.uniform(-END, END, (80, 4))
ROWS, MEMBERS = SAMPLE[margin_of(SAMPLE) < 0][:8], SAMPLE[margin_of(SAMPLE) > 0][:12]
BATCH = Batch.in_box(ROWS, -END, END)
NETWORK = Perceptron([(FIRST, np.zeros(6), "tanh", 0), (-SECOND, np.zeros(1), "identity", 0)])
KDE = Mixture(MEMBERS, np.zeros(len(MEMBERS)), 1.0)


def compiled(margin=NETWORK, tau=0.0, dtype=np.float64):
    problem = Problem(
        variables=Variables.continuous(4),
        margin=margin,
        margin_tolerance=1e-4,
        costs=COSTS,
        max_changes=2,
        density=Density(KDE, KDE.curvature(), tau) if tau else None,
        targets=Targets(MEMBERS, MEMBERS),
    )
    return CompiledProblem(problem, dtype)


def objective(points, row, tau):
    kernels = np.exp(-((points[:, None] - MEMBERS) ** 2).sum(axis=2) / 2)
    return ((COSTS * (points - row)) ** 2).sum(axis=1) - tau * np.log(kernels.sum(axis=1))


def brute_force(row, tau=0.0, clearance=0.0):
    """The least objective over a grid on each pair of variables."""
    least = np.inf
    for pair in combinations(range(4), 2):
        axes = [[*np.linspace(-END, END, 61), x] if j in pair else [x] for j, x in enumerate(row)]
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 4)
        valid = points[margin_of(points) > clearance]
        least = objective(valid, row, tau).min(initial=least)
    return least


def assert_best(solution, tau=0.0, clearance=0.0):
    points, clearance = ROWS + solution.delta, np.broadcast_to(clearance, len(ROWS))
    assert solution.solved.all()
    assert (margin_of(points) > clearance).all()
    assert (np.count_nonzero(solution.delta, axis=1) <= 2).all()
    assert (np.abs(points) <= END + 1e-6).all()
    values = objective(points, ROWS, tau)
    assert_allclose(solution.objective, values, atol=1e-4)
    least = [brute_force(row, tau, needed) for row, needed in zip(ROWS, clearance, strict=True)]
    # The problem is not convex, so a row may end in a local minimum that is nearly as good.
    excess = (values - least) / objective(points, ROWS, tau=0)
    assert excess.max() < 0.05
    assert np.median(excess) < 0


@pytest.mark.parametrize(
    ("margin", "tau", "dtype"),
    [
        (NETWORK, 0.0, np.float32),
        (NETWORK, TAU, np.float64),
        (CallbackMargin(margin_and_grad), TAU, np.float64),
    ],
)
def test_it_matches_brute_force(margin, tau, dtype):
    assert_best(solve(compiled(margin, tau, dtype), BATCH, Budget()), tau)


def test_each_row_has_its_own_clearance_of_either_sign():
    clearance = np.resize([0.2, 0, -0.5], len(ROWS))
    clearance = np.maximum(clearance, margin_of(ROWS) / 2)  # so that every row must move
    solution = solve(compiled(), BATCH._replace(clearance=clearance), Budget())
    assert_best(solution, clearance=clearance)
    assert np.median(margin_of(ROWS + solution.delta) - clearance) < 1e-3


def test_the_papers_own_schedule_finds_valid_rows():
    runs = Runs(compiled(), BATCH, Budget())
    search_gamma(runs, first_gamma=10, n_rounds=10, n_steps=200)
    solution = runs.solution()
    assert (margin_of(ROWS + solution.delta) > 0).all()
    assert (np.count_nonzero(solution.delta, axis=1) <= 2).all()
    assert np.median(solution.objective / [brute_force(row) for row in ROWS]) < 1.05


def test_no_step_is_taken_once_time_is_up():
    solution = solve(compiled(), BATCH, Budget(is_overdue=lambda: True))
    assert not solution.solved.any()
    assert_array_equal(solution.delta, 0)

"""Each kernel alone, in float32, on Housing's network and density."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import KernelDensity
from threadpoolctl import ThreadpoolController, threadpool_limits

import scfe
from bench import clock
from bench.pages import machine, markdown
from bench.paper.cases import Case
from bench.throughput import plain
from bench.throughput.end_to_end import explainer, jittered
from scfe._search.gradient.search import GradientSearch
from scfe._solver.dispatch import kernels
from scfe._solver.problem import Batch, Budget, Solution
from scfe._solver.runs import CompiledProblem, Runs
from scfe._solver.steps import Step
from scfe._solver.terms import Evaluate

_STARTS, _REPEATS = 1024, 20  # tiles that stay in the cache, as the search's do
# Rows that repay OpenMP. The public operators do so little to a row that they need more.
_LARGE, _LARGE_FOR_PROX = 1 << 18, 1 << 21


class Kernel(NamedTuple):
    name: str
    run: Callable[[int], Callable[[], object]]  # makes a job on that many rows
    numpy: Callable[[np.ndarray], object] | None
    multiply_adds: int = 0  # that the formula needs for one row
    large: int = _LARGE
    sklearn: Callable[[np.ndarray], object] | None = None


class _Recorder(GradientSearch):
    """Keeps what it states for the solver."""

    def __init__(self, like: GradientSearch) -> None:
        super().__init__(like.context)
        self.stated: list[tuple[CompiledProblem, Batch]] = []

    def solve(self, compiled: CompiledProblem, batch: Batch, budget: Budget) -> Solution:
        self.stated.append((compiled, batch))
        return super().solve(compiled, batch, budget)


def _stated(case: Case) -> tuple[CompiledProblem, Batch]:
    """The problem that an explainer states for rows whose target is class 1."""
    fitted = explainer(case, None)
    (route,) = fitted._fitted.routes
    gradient = next(each for each in route.searches if isinstance(each, GradientSearch))
    recorder = _Recorder(gradient)
    fitted._fitted = replace(fitted._fitted, routes=(route._replace(searches=(recorder,)),))
    fitted.explain(case.test.X[case.test.target == 1], 1)
    return recorder.stated[0]


def _kernels(case: Case) -> Iterator[Kernel]:
    compiled, batch = _stated(case)
    runs = Runs(compiled, batch, Budget(threads=None))  # as many as OpenMP allows at the time
    centres = case.X[case.y == 1].astype(np.float32)

    def staged(stage: Evaluate) -> Callable[[int], Callable[[], None]]:
        def make(n: int) -> Callable[[], None]:
            tiles = runs.initialise(runs.unchanged(np.arange(n) % len(batch.points)))
            for term in compiled.terms:
                term(tiles)
            tiles.read("offsets")  # an empty field: reading it only runs what waits

            def job() -> None:
                stage(tiles)
                tiles.read("offsets")

            return job

        return make

    @cache
    def rows(n: int) -> tuple[np.ndarray, np.ndarray]:
        """And room for an answer."""
        z = jittered(case, n).astype(np.float32)
        return z, np.empty_like(z)

    def public(function: Any, *arguments: Any) -> Callable[[int], Callable[[], object]]:
        def make(n: int) -> Callable[[], object]:
            z, out = rows(n)
            # A large new array costs page faults, which would hide what the threads gain.
            return partial(function, z, *arguments, out=out if n > _STARTS else None)

        return make

    network = copy(case.model)
    network.coefs_ = [weights.astype(np.float32) for weights in case.model.coefs_]
    network.intercepts_ = [biases.astype(np.float32) for biases in case.model.intercepts_]
    n_weights = sum(weights.size for weights in network.coefs_)
    model, density = (staged(term) for term in compiled.terms)
    yield Kernel("network", model, lambda X: plain.network_gradient(network, X), 2 * n_weights)
    yield Kernel("KDE", density, lambda X: plain.kde_gradient(centres, X), 2 * centres.size)
    yield Kernel("γ search and prox", staged(partial(compiled.stepper.take, Step())), None)
    kde = scfe.KDE(bandwidth=1.0).fit(centres)
    yield Kernel(
        "`KDE.value_and_grad`",
        lambda n: partial(kde.value_and_grad, rows(n)[0]),
        lambda X: plain.kde_gradient(centres, X),
        2 * centres.size,
        sklearn=KernelDensity(bandwidth=1.0).fit(centres).score_samples,
    )
    for name, plain_version, first in [
        ("project_l0", plain.top_m, 2),
        ("hard", plain.hard, 0.5),
        ("half", plain.half, 0.5),
        ("two_thirds", plain.two_thirds, 0.5),
    ]:
        ours = public(getattr(scfe.prox, name), first, -1, 2)
        theirs = lambda z, f=plain_version, a=first: f(z, a, -1, 2)  # noqa: E731
        yield Kernel(f"`prox.{name}`", ours, theirs, large=_LARGE_FOR_PROX)


def _repeated(job: Callable[[], object]) -> Callable[[], object]:
    return lambda: [job() for _ in range(_REPEATS)]


def _on_threads(job: Callable[[], object], n: int) -> Callable[[], None]:
    openmp = ThreadpoolController().select(user_api="openmp")

    def limited() -> None:
        with openmp.limit(limits=n):
            job()

    return limited


def report(case: Case) -> str:
    table, rows, cores = kernels(np.float32), [], os.cpu_count() or 1
    X, operations = jittered(case, _STARTS).astype(np.float32), table.fma_peak(20)
    for kernel in _kernels(case):
        large = kernel.run(kernel.large)
        with threadpool_limits(1):
            ours, numpy, sklearn, peak = clock.seconds(
                _repeated(kernel.run(_STARTS)),
                _repeated(partial(kernel.numpy or len, X)),
                partial(kernel.sklearn or len, X),  # slow enough without repeats
                lambda: table.fma_peak(20),
                rounds=7,
            )
            large()  # the first pass pays for its pages
            serial, parallel = clock.seconds(_on_threads(large, 1), _on_threads(large, cores))
        seconds = ours / (_STARTS * _REPEATS)
        share = kernel.multiply_adds / seconds / (operations / peak)
        rows.append(
            [
                kernel.name,
                clock.median(1e9 * seconds),
                clock.spread(numpy / ours) if kernel.numpy else "",
                clock.spread(sklearn * _REPEATS / ours) if kernel.sklearn else "",
                clock.spread(100 * share, "%") if kernel.multiply_adds else "",
                clock.spread(serial / parallel),
            ]
        )
    headings = ["Kernel", "ns a row", "Against NumPy", "Against `KernelDensity`"]
    headings += ["Of the FMA peak", f"OpenMP on {cores} cores"]
    billions = clock.median(operations / peak / 1e9)
    measured = f"The measured peak is {billions} billion multiply-adds a second."
    return f"{markdown(headings, rows)}\n\n{measured} It ran on {machine()}."

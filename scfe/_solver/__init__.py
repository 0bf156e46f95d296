"""The S-CFE solver, on plain arrays. It needs NumPy and the compiled kernels alone.

    apg.py          the paper's algorithm. Start here
    problem.py      what a caller states: a `Problem`, a `Batch` of rows and a `Budget`
    solve.py        the way in, which picks among restarts.py, long_runs.py and relaxation.py
    runs.py         runs of APG from many starts (starts.py, passes.py), and each row's best iterate
    steps.py        one step's formulas. own_penalty.py has them for a user's own prox
    terms.py        the smooth terms: a margin (network.py) and a density (mixture.py)
    operators.py    the proximal operators behind `scfe.prox`, with grouped.py and sparsity.py
    closest.py      `scfe.solver.solve`, and composite.py for `scfe.solver.minimize`
    tiles.py, dispatch.py and arrays.py drive the kernels

Nothing is imported here, so that `import scfe.prox` stays quick.
"""

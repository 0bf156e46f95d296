"""A derivative-free local search, for models that can only be called.

The *incumbent* is a row's best legal, valid candidate so far. Each cycle, within the distance at
which a better one could lie:

1. Measure what single moves do to the margin, and fit an additive surrogate (`effects`).
2. Try the sets of moves that the surrogate says are enough (`effects`). Try random starts too, and
   random steps from the incumbent, which need no slope (`moves`).
3. Pull what reaches the goal back toward its row: undo changes, and bisect the rest (`tighten`).

`local` orders the steps and divides the budget. Under relations, `related` adds steps that take
legal joint moves from the exact search's menus (`options`), by their measured effects (`gains`).
Every candidate is scored, and sent to the model, in `queries`. Those that could become the
incumbent also get `Robust`'s checks (`robust`). `search` takes rows in blocks, so that
they share their calls to the model.
"""

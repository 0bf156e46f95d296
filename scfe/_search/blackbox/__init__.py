"""A derivative-free local search, for models that can only be called.

The *incumbent* is a row's best legal, valid candidate so far. Each cycle, within the distance at
which a better one could lie:

1. List each block's legal moves, its options (`options`). Measure what each does to the margin,
   which gives an additive surrogate (`gains`, or `tangent` for a model that gives only labels).
2. Try the choices of options that the surrogate says are enough (`gains`), and pairs (`pairs`). Try
   random starts too, and random steps from the incumbent, which need no slope (`moves`).
3. Pull what reaches the goal back toward its row: undo changes, and bisect the rest (`tighten`).

`local` orders the steps and divides the budget. Its options are single moves on a grid. Under
relations, `related` takes joint moves from the exact search's menus in their place.
Every candidate is scored, and sent to the model, in `queries`. Those that could become the
incumbent also get `Robust`'s checks (`robust`). `search` takes rows in blocks, so that
they share their calls to the model.
"""

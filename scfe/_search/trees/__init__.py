"""The search over split thresholds, for tree ensembles.

`fit` divides each feature into bins, inside which no tree can tell two values apart. For each row,
a greedy search finds a first answer. Branch and bound then covers all rows of one or two changes,
and goes on to more while its budget lasts: by sets of features, and for many changes on a
Lagrangian relaxation. The budget counts nodes, so an answer does not depend on the machine's load.

A density or the user's penalty is modelled as a sum over features. The true objective ranks a
shortlist, whose best is refined inside its bins. A floor takes a series of greater weights on the
density, which can miss a closer row that only just meets it.

Where branch and bound finishes, its bound is about 0.01% below the answer's value, or lower if a
cheaper row misses the goal by no more than the library's rounding. There is none if a feature's
cost is below 1e-6, or if a float32 column has a decimal grid.
"""

from scfe._models.trees.layout import Layout
from scfe._models.trees.scores import Scores
from scfe._search.trees.kernel import Answers, Effort
from scfe._search.trees.moves import Moves
from scfe._search.trees.prices import Prices

def search(
    layout: Layout, scores: Scores, moves: Moves, prices: Prices, effort: Effort, answers: Answers
) -> None: ...

"""The exact search over menus of legal moves, for discrete choices and rules between features.

Gradient steps cannot keep to such rules, and can miss among whole numbers and levels. So the
gradient or tree search runs first, without the relations, and this takes the rows left open.

1. Features that relations join form a block (`blocks`), whose menu lists its legal joint moves that
   could beat the best answer so far (`menus`). A number with many values is sampled, also where a
   rule starts or stops holding.
2. Branch and bound takes at most one move from each menu (`kernel`). A density enters as a sum over
   features, and the true objective ranks a shortlist.
3. Sampled numbers are refined in ever narrower windows (`menu_search`).

Each row has a budget of work, not of time, so its answer is the same in any batch. A row that is
still open gets longer menus and a larger budget. A search of whole menus that ends within its
budget is a proof. Linear rules on many continuous numbers go to `planes` instead.
"""

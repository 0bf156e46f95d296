"""Each row's menus. A *block* is a set of features that relations join, or one feature alone. Its
*menu* lists its legal joint moves, the *options*.

A block's menu is built one feature at a time, and each relation prunes it as soon as it can.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from scfe._features.feature import Changes, differs
from scfe._problem.task import Task
from scfe._rows import join, ragged
from scfe._rules.combinations import Combination
from scfe._rules.expression import COMPARISONS, Expression
from scfe._rules.intervals import INSIDE, short
from scfe._rules.relations import Derived, Relation, Rule
from scfe._rules.rules import Rules
from scfe._search.exact.values import CellValues, Sampling, Window, cell_values
from scfe._search.separable import SeparableCosts
from scfe._typing import Bools, Floats, Ints

_ROOT_STEPS = 8  # of regula falsi, for a rule that is not a straight line
_MOST_LISTED_ROOTS = 8  # of the values after an `in`
# A menu may outgrow its size, by values on boundaries, this many times over its count of features.
_MOVES_AND_STEPS = 48
_THINNING_STEPS = 8  # of bisection. More fills a menu more exactly to its size


class BlockStep(NamedTuple):
    """One feature of a block, and what can be checked once it and the earlier ones are set."""

    feature: int
    due: list[Relation]
    # Where one of these is 0, a rule starts or stops holding. The best move often ends there.
    boundaries: list[Expression]


class RelatedBlock(NamedTuple):
    steps: list[BlockStep]
    derived: list[Derived]
    always: list[Rule]  # those that bind even if the block stays
    moving: set[int]  # the features that can change, derived or not


class Blocks:
    """The features that may change, in blocks. Those of `related` come first."""

    def __init__(self, rules: Rules, mixed: Sequence[Ints] = ()) -> None:
        """Each of `mixed` lists features from which the model's steps compute an input."""
        relations, movable = rules.joint_relations, rules.movable
        variable = movable | rules.is_derived
        # A rule that always binds needs a block, so that a row which cannot keep to it is stuck.
        variable[
            [at for r in relations if isinstance(r, Rule) and r.always for at in r.features]
        ] = True
        joined = [*(each.features for each in relations), *(each.tolist() for each in mixed)]
        sets = DisjointSet(at for features in joined for at in features if variable[at])
        for features in joined:
            members = [at for at in features if variable[at]]
            for at in members[1:]:
                sets.merge(members[0], at)
        self.related = [
            _block([r for r in relations if members.intersection(r.features)], members, movable)
            for members in sorted(sets.subsets(), key=min)
        ]
        self.is_related = np.zeros(len(movable), dtype=bool)
        self.is_related[list(sets)] = True
        self.is_input = np.zeros(len(movable), dtype=bool)  # of a derived feature
        self.is_input[[at for r in relations if isinstance(r, Derived) for at in r.inputs]] = True
        is_alone = movable & ~self.is_related
        self.of_feature = np.where(is_alone, len(self.related) + np.cumsum(is_alone) - 1, -1)
        self.count = len(self.related) + int(is_alone.sum())
        self.combinations = [each for each in relations if isinstance(each, Combination)]


def _block(relations: list[Relation], members: set[int], movable: Bools) -> RelatedBlock:
    derived = [relation for relation in relations if isinstance(relation, Derived)]
    sources = {at: {at} for at in members if movable[at]}  # what each feature moves with

    def sources_of(features: Any) -> set[int]:
        return {source for at in features for source in sources.get(at, ())}

    for each in derived:
        sources[each.feature] = sources_of(each.inputs)
    needs = [sources_of(relation.features) for relation in relations]
    # The smallest relations come first, so that they prune early.
    order = list(dict.fromkeys(at for need in sorted(needs, key=len) for at in sorted(need)))
    order += sorted(at for at in members.difference(order) if movable[at])
    rules = [relation for relation in relations if isinstance(relation, Rule)]
    boundaries = list(dict.fromkeys(b for rule in rules for b in _boundaries(rule.expression)))
    steps = []
    for count, at in enumerate(order, 1):
        due = [
            relation
            for relation, need in zip(relations, needs, strict=True)
            if at in need and (isinstance(relation, Combination) or need <= {*order[:count]})
        ]
        steps.append(BlockStep(at, due, [b for b in boundaries if at in sources_of(b.variables)]))
    return RelatedBlock(
        steps,
        derived,
        [rule for rule in rules if rule.always],
        {at for at in sources if sources[at]},
    )


def _boundaries(rule: Expression) -> list[Expression]:
    found = []
    for part in rule.parts():
        if part.operation in COMPARISONS:
            found.append(part.difference())
        elif part.operation == "in":
            listed = map(Expression.number, part.value[:_MOST_LISTED_ROOTS])
            found += [Expression.of("-", *part.operands, value) for value in listed]
    return found


class Options(NamedTuple):
    """The options of all rows. Each menu is a run, and so is each option's entries."""

    rows: Ints
    blocks: Ints
    n_entries: Ints
    features: Ints  # of each entry: a cell that changes, derived or not
    codes: Floats

    def take(self, index: Ints) -> Options:
        """The options at `index`, with their entries."""
        first = np.cumsum(self.n_entries) - self.n_entries
        runs, places = ragged(self.n_entries[index])
        entries = first[index][runs] + places
        return Options(
            self.rows[index],
            self.blocks[index],
            self.n_entries[index],
            self.features[entries],
            self.codes[entries],
        )


class Menus(NamedTuple):
    options: Options
    forced: Bools  # (rows, blocks): whether the block must take an option
    is_sampled: Bools  # (rows, features): the cells that have legal values beyond those offered


class MenuSize(NamedTuple):
    """The most options of one block of one row. More are closer to the best, and slower."""

    sampling: Sampling
    listed: int  # if every value of its features is listed, so that a whole menu gives a proof
    sampled: int


def build_menus(
    task: Task,
    blocks: Blocks,
    window: Window,
    size: MenuSize,
    costs: SeparableCosts,
    room: Floats,
    thresholds: Mapping[int, Floats],
    between_thresholds: Bools | bool = False,
) -> Menus:
    """The options inside `window`. One whose cells cost `room` or more may be left out.

    To a forest, a number that no rule reads needs just one value between any two of its
    `thresholds`. It gets more only if `between_thresholds`.
    """
    box, (n, d) = task.box, task.codes.shape
    lists = dict(box.choices)
    for combination in blocks.combinations:
        for at in combination.features:
            seen = combination.values(at)
            lists[at] = np.intersect1d(lists.get(at, box.grid.round(seen, at)), seen)
    needs_more = blocks.is_related | between_thresholds
    values = cell_values(task, window, size.sampling, lists, thresholds, needs_more)

    rows, features = np.divmod(values.cells, d)
    alone = np.flatnonzero(blocks.of_feature[features] >= 0)
    rows, features, ones = rows[alone], features[alone], np.ones(len(alone), dtype=np.int64)
    parts = [Options(rows, blocks.of_feature[features], ones, features, values.codes[alone])]
    forced = np.zeros((n, blocks.count), dtype=bool)
    forced[:, len(blocks.related) :] = box.forced[:, blocks.of_feature >= 0]
    builder, own = _Builder(task, window, values, size, costs, room), task.codes.T
    for at, block in enumerate(blocks.related):
        forced[:, at] = box.forced[:, [step.feature for step in block.steps]].any(axis=1)
        for rule in block.always:
            forced[:, at] |= rule.broken(own, own)
        parts.append(builder.options(block, at))
    return Menus(join(parts), forced, values.is_sampled)


class _Lazy(dict[int, Floats]):
    """Columns of codes, of which any that is not set is fetched when a formula reads it."""

    def __init__(self, fetch: Callable[[int], Floats], given: Mapping[int, Floats]) -> None:
        super().__init__(given)
        self._fetch = fetch

    def __missing__(self, feature: int) -> Floats:
        return self.setdefault(feature, self._fetch(feature))


class _Moves(NamedTuple):
    """Joint moves of the features that have been set so far."""

    rows: Ints
    rank: Floats  # the product of its values' places in their runs. A thinned menu keeps the lowest
    cost: Floats
    n_changes: Ints
    new: dict[int, Floats]

    def take(self, index: Ints) -> _Moves:
        new = {at: codes[index] for at, codes in self.new.items()}
        return _Moves(
            self.rows[index], self.rank[index], self.cost[index], self.n_changes[index], new
        )

    def columns(self, task: Task) -> tuple[_Lazy, _Lazy]:
        old = _Lazy(lambda at: task.codes[:, at][self.rows], {})
        return old, _Lazy(old.__getitem__, self.new)


class _Builder(NamedTuple):
    task: Task
    window: Window
    values: CellValues
    size: MenuSize
    costs: SeparableCosts
    room: Floats

    def options(self, block: RelatedBlock, number: int) -> Options:
        features = [step.feature for step in block.steps]
        rows = np.flatnonzero(self.window.movable[:, features].any(axis=1))
        is_sampled = self.values.is_sampled[:, features].any(axis=1)
        most = np.where(is_sampled, self.size.sampled, self.size.listed)
        n = len(rows)
        moves = _Moves(rows, np.ones(n), np.zeros(n), np.zeros(n, dtype=np.int64), {})
        most_kept = most * max(_MOVES_AND_STEPS // max(len(features), 1), 2)
        for step in block.steps if n else ():
            moves = self._checked(self._extended(moves, block, step, most), block, step)
            moves = self._at_most(moves, 0 * most if self.task.overdue else most_kept, features)
        moves = moves.take(np.flatnonzero(moves.n_changes))
        old, new = moves.columns(self.task)
        if block.always:
            legal = ~np.any([rule.broken(old, new) for rule in block.always], axis=0)
            moves = moves.take(np.flatnonzero(legal))
            old, new = moves.columns(self.task)
        members = np.array(list(moves.new), dtype=np.int64)
        before, after = (
            np.array([cells[at] for at in moves.new]).reshape(len(members), len(moves.rows)).T
            for cells in (old, new)
        )
        owners, places, codes = Changes.between(before, after)
        n_entries, numbers = np.bincount(owners, None, len(before)), np.full(len(before), number)
        return Options(moves.rows, numbers, n_entries, members[places], codes)

    def _at_most(self, moves: _Moves, most: Ints, features: list[int]) -> _Moves:
        """Each row's moves of lowest rank. Values on rules' boundaries multiply at each step."""
        is_over = np.bincount(moves.rows, minlength=len(most)) > most
        if not is_over.any():
            return moves
        self.values.is_sampled[np.flatnonzero(is_over)[:, None], features] = True
        order = np.lexsort((moves.cost, moves.rank, moves.rows))
        rows = moves.rows[order]
        return moves.take(
            np.sort(order[np.arange(len(rows)) - rows.searchsorted(rows) < most[rows]])
        )

    def _extended(self, moves: _Moves, block: RelatedBlock, step: BlockStep, most: Ints) -> _Moves:
        """Each move, with each value of one more feature. The moves of a row stay together."""
        task, values, at = self.task, self.values, step.feature
        may_move = self.window.movable[moves.rows, at] & (moves.n_changes < task.rules.max_changes)
        counts = self._thinned(moves, values.counts[moves.rows, at] * may_move, most, block)
        parents, places = ragged(counts + 1)  # place 0 is the cell's own value
        rows = moves.rows[parents]
        own = task.codes[:, at]
        codes = np.append(values.codes, 0)[values.first[:, at][rows] + places - 1]
        codes = np.where(places > 0, codes, own[rows])
        has_gaps = np.flatnonzero(may_move & values.is_sampled[moves.rows, at])
        if step.boundaries and len(has_gaps) and task.objective.embedding.is_number[at]:
            owners, roots = self._on_boundaries(moves.take(has_gaps), block, step)
            parents = np.append(parents, has_gaps[owners])
            order = np.argsort(parents, kind="stable")
            places, codes = np.append(places, np.ones_like(owners)), np.append(codes, roots)
            parents, places, codes = parents[order], places[order], codes[order]
            rows = moves.rows[parents]

        moved = differs(own[rows], codes)
        own_cost = self.costs.of_cells(task, rows, at, codes)
        cost = moves.cost[parents] + np.maximum(own_cost, 0)
        is_useful = np.where(places > 0, moved, ~task.box.forced[:, at][rows])
        kept = (is_useful & (cost <= self.room[rows])).nonzero()[0]
        parents = parents[kept]
        new = {feature: cells[parents] for feature, cells in moves.new.items()} | {at: codes[kept]}
        rank = moves.rank[parents] * (places[kept] + 1)
        return _Moves(rows[kept], rank, cost[kept], moves.n_changes[parents] + moved[kept], new)

    def _thinned(self, moves: _Moves, counts: Ints, most: Ints, block: RelatedBlock) -> Ints:
        """How many values each move may take, so that no row gets over `most` new moves.

        A row with too many keeps those whose rank is under a limit of its own. That is a sparse
        grid: a feature is sampled finely where the others stay, or take one of their first values.
        """
        n = len(most)
        is_over = np.bincount(moves.rows, counts, n) > most
        if not is_over.any():
            return counts
        self.values.is_sampled[
            np.flatnonzero(is_over)[:, None], [s.feature for s in block.steps]
        ] = True

        at = (is_over[moves.rows] & (counts > 0)).nonzero()[0]
        rows, rank, offered = moves.rows[at], moves.rank[at], counts[at].astype(np.float64)

        def taken(limits: Floats) -> Floats:
            places = np.floor(np.exp2(limits)[rows] / rank) - 1
            return np.asarray(np.minimum(np.maximum(places, 0), offered))

        low, high = np.ones(n), np.log2(most) + 4
        for _ in range(_THINNING_STEPS):
            middle = (low + high) / 2
            fits = np.bincount(rows, taken(middle), n) <= most
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        counts = counts.copy()
        counts[at] = taken(low)
        return counts

    def _on_boundaries(
        self, moves: _Moves, block: RelatedBlock, step: BlockStep
    ) -> tuple[Ints, Floats]:
        """The values at which each move meets a rule's boundary, while later features stay."""
        task, window, at = self.task, self.window, step.feature
        both = np.tile(np.arange(len(moves.rows)), 2)  # each side of the centre is searched
        sides = moves.take(both)

        def gap(boundary: Expression, part: _Moves, values: Floats) -> Floats:
            old, new = part.columns(task)
            new[at] = values
            for derived in block.derived if is_indirect(boundary) else ():
                new[derived.feature] = derived.expression(old, new)
            return boundary(old, new)

        def is_indirect(boundary: Expression) -> bool:
            return any(derived.feature in boundary.variables for derived in block.derived)

        centre = window.centre[sides.rows, at]
        ends = np.append(window.low[moves.rows, at], window.high[moves.rows, at])
        owners, roots = [both[:0]], [centre[:0]]
        for boundary in step.boundaries:
            near, far = gap(boundary, sides, centre), gap(boundary, sides, ends)
            crossing = np.flatnonzero(np.sign(near) * np.sign(far) < 0)
            if not len(crossing):
                continue
            part, is_straight = sides.take(crossing), boundary.is_affine(at)
            a, b, gap_a, gap_b = centre[crossing], ends[crossing], near[crossing], far[crossing]
            for _ in range(1 if is_straight and not is_indirect(boundary) else _ROOT_STEPS):
                with np.errstate(all="ignore"):
                    root = b - gap_b * (b - a) / (gap_b - gap_a)
                root = np.where(np.isfinite(root), root, b)
                gap_root = gap(boundary, part, root)
                flips = gap_root * np.sign(gap_b) < 0
                # Halving the end that is kept again is the Illinois rule, which stops it stalling.
                a, gap_a = np.where(flips, b, a), np.where(flips, gap_b, gap_a / 2)
                b, gap_b = root, gap_root
            owners.append(both[crossing])
            roots.append(short(b))

        # Which side of a boundary is legal depends on the rule around it, so offer both.
        root, ways = np.concatenate(roots), [-1, 0, 1] if task.box.continuous[at] else [-1, 1]
        each, way = np.tile(np.concatenate(owners), len(ways)), np.repeat(ways, len(root))
        root = np.tile(root, len(ways))
        if task.box.continuous[at]:
            root += way * INSIDE * (np.abs(root) + task.objective.embedding.scale[at])
        return each, task.box.snap(np.full(len(each), at), moves.rows[each], root, way)

    def _checked(self, moves: _Moves, block: RelatedBlock, step: BlockStep) -> _Moves:
        """The moves that keep to the relations that are due, with their derived features set."""
        (old, new), illegal = moves.columns(self.task), np.zeros(len(moves.rows), dtype=bool)
        for relation in step.due:
            if isinstance(relation, Derived):
                values, has_none = relation.follow(old, new)
                new[relation.feature] = moves.new[relation.feature] = values
                illegal |= has_none
            elif isinstance(relation, Combination):
                known = [
                    at for at in relation.features if at in moves.new or at not in block.moving
                ]
                illegal |= relation.broken(old, new, known) if known else False
            else:
                illegal |= relation.broken(old, new)
        return moves.take(np.flatnonzero(~illegal)) if illegal.any() else moves

"""Refinement: search again in ever smaller windows around an answer.

Each round samples the numbers in one window, and moves the answer to the best valid sample. Where
the model's output varies in the window, a search picks that sample from `menus_around` with the
menu kernel. Inside a bin every sample is valid, so `refine_in_bins` needs only the objective.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._problem.objective import precedes
from scfe._problem.task import Task
from scfe._rows import take
from scfe._rules.box import ChoiceList
from scfe._search.exact.blocks import Blocks
from scfe._search.exact.menus import Menus, MenuSize, Window, build_menus, gap_past_threshold
from scfe._search.separable import Best, SeparableCosts, keep_better
from scfe._typing import Bools, Floats, Ints

# Each round's window reaches this far from the answer, as a share of the answer's distance. More
# rounds end nearer the boundary, and a faster fall follows the boundary less far.
REACHES = 0.4, 0.12, 0.03, 0.007
# A form costs no model calls, so it gets one more round.
FINE_REACHES = (*REACHES, 0.0012)
REFINING_SIZE = MenuSize(9, 4, 256, 128)


def _units(task: Task, codes: Floats) -> Floats:
    """For each cell of a number, a move that is as long as the whole answer's."""
    objective = task.objective
    distance = np.sqrt(objective.squared_distance(task.codes, codes))
    units = distance[:, None] * objective.embedding.scale / objective.costs
    return np.where(objective.embedding.is_number, units, 0)


def _half_widths(task: Task, codes: Floats, reach: float) -> Floats:
    """How far each cell's window extends to each side. A number can always take one step.

    One that has moved little may need a long move to spare another a step. So it may also go as far
    as adds `reach` of the squared distance, though no further than in the first round.
    """
    units, moves = _units(task, codes), np.nan_to_num(np.abs(codes - task.codes))
    cheap = np.sqrt(moves**2 + reach * units**2) - moves
    widths = np.maximum(reach * units, np.minimum(cheap, REACHES[0] * units))
    return np.where(task.objective.embedding.is_number, np.maximum(widths, task.box.step), 0)


def menus_around(
    task: Task,
    blocks: Blocks,
    codes: Floats,
    reach: float,
    movable: Bools,
    costs: SeparableCosts,
    limit: Floats,
    thresholds: ChoiceList | None = None,
) -> Menus:
    """One round's options for the `movable` cells, of which a choice may cost up to `limit`."""
    centre, widths = np.where(np.isnan(codes), 0, codes), _half_widths(task, codes, reach)
    low = np.maximum(centre - widths, task.box.lower)
    high = np.minimum(centre + widths, task.box.upper)
    room = limit - costs.least(task)
    cheap_low, cheap_high = costs.within(task, room)
    movable = movable & (low <= high) & (cheap_low <= cheap_high)
    is_whole_box = np.zeros(len(task), dtype=bool)
    window = Window(movable, low, high, np.clip(centre, low, high), is_whole_box)
    return build_menus(task, blocks, window, REFINING_SIZE, costs, room, thresholds, True)


class BinRanges(NamedTuple):
    """For some changed cells: the values that keep each inside its bin and its box."""

    rows: Ints
    features: Ints
    low: Floats
    high: Floats
    inner_low: Floats  # the same ends, with a gap from the thresholds
    inner_high: Floats

    @classmethod
    def of(cls, task: Task, rows: Ints, features: Ints, low: Floats, high: Floats) -> BinRanges:
        """`low` and `high` are the ends of the bins."""
        embedding, box, clearance = task.objective.embedding, task.box, task.requirement.clearance
        unit = (embedding.scale * box.continuous)[features]
        if clearance.any():
            # A pipeline that computes in the rows' narrow floats errs by their spacing.
            size = np.abs(task.codes[rows, features]) + np.abs(embedding.centre[features]) + unit
            bits = box.grid.bits[features]
            spacing = np.select([bits == 16, bits < 64], [2.0**-10, 2.0**-23])
            error = np.minimum(spacing * size, (high - low) / 2)
            low, high = low + error, high - error
        gap = gap_past_threshold(clearance[rows]) * unit
        gap = np.minimum(gap, (high - low) / 2)
        lower, upper = box.lower[rows, features], box.upper[rows, features]
        return cls(
            rows,
            features,
            low.clip(lower, upper),
            high.clip(lower, upper),
            (low + gap).clip(lower, upper),
            (high - gap).clip(lower, upper),
        )

    def snap(self, task: Task, values: Floats) -> Floats:
        """The nearest legal values that keep their gap from the thresholds."""
        values = np.clip(values, self.inner_low, self.inner_high)
        nearest = task.box.snap(self.features, self.rows, values)
        inward = np.select([nearest < self.low, nearest > self.high], [1, -1])
        return task.box.snap(self.features, self.rows, values, inward) if inward.any() else nearest


def refine_in_bins(task: Task, best: Best, ranges: BinRanges) -> None:
    """Improve `best` by moving numbers inside their bins. It ignores relations."""
    ranges = take(ranges, task.objective.embedding.is_number[ranges.features])
    # Each cell is sampled at the two ends of its window.
    samples = take(ranges, np.repeat(np.arange(len(ranges.rows)), 2))
    signs = np.tile([-1, 1], len(ranges.rows))
    tried = np.full(len(signs), np.nan)
    for reach in REACHES:
        if not len(signs) or task.overdue:
            return
        widths = np.maximum(reach * _units(task, best.codes), task.box.step)
        steps = signs * widths[samples.rows, samples.features]
        values = samples.snap(task, best.codes[samples.rows, samples.features] + steps)
        # In a narrow bin, or on a coarse grid, a smaller window often gives the same sample.
        at = np.flatnonzero(values != tried)
        tried = values
        at = at[_take_samples(task, best, take(samples, at), values[at])]
        if len(at):
            # A second step the same way covers the values that the next window does not reach.
            movers = take(samples, at)
            further = movers.snap(task, best.codes[movers.rows, movers.features] + steps[at])
            _take_samples(task, best, movers, further)


def _take_samples(task: Task, best: Best, cells: BinRanges, values: Floats) -> Ints:
    """Try each value alone in its cell, and then the good ones together. Say which were good."""
    current, own = best.codes[cells.rows, cells.features], task.codes[cells.rows, cells.features]
    at = np.flatnonzero((values != current) & (values != own))
    rows = cells.rows[at]
    codes = best.codes[rows]
    codes[np.arange(len(at)), cells.features[at]] = values[at]
    alone = Best.scored_without_relations(task, rows, codes)
    is_good = precedes(alone.scores, best.scores[rows])
    good = at[is_good]
    if not len(good):
        return good
    joined = best.codes.copy()
    joined[cells.rows[good], cells.features[good]] = values[good]
    several = np.flatnonzero(np.bincount(cells.rows[good]) > 1)
    keep_better(best, rows[is_good], take(alone, is_good))
    keep_better(best, several, Best.scored_without_relations(task, several, joined[several]))
    return good

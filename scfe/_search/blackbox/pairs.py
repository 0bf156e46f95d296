"""Candidates two moves from a centre, ranked by a survey. They find what plans pass over."""

from __future__ import annotations

import numpy as np

from scfe._features.feature import differs
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.scores import UNDER, VALUE
from scfe._search.blackbox.survey import COST, GAIN, LOAD, Survey
from scfe._typing import Floats, Ints

_SHORTLIST = 112
_PARTNERS = 4  # for each move, so that a few strong ones do not crowd out the rest


def make_pairs(ledger: Ledger, survey: Survey, kept: Floats, most: int) -> tuple[Ints, Floats]:
    """Rows and codes of `kept` with two of the survey's moves added, likeliest first.

    `kept` holds the changes that stay, one row for each of the survey's.
    """
    rows, menu = survey.rows, survey.menu
    held = differs(ledger.terrain.base[rows], kept)
    gain = _with_tie_break(survey)
    usable = survey.tried & ~held[:, menu.features]
    # A move that gains no more than a shorter one on the same feature is a long shot.
    dull = (gain <= survey.inner_effects()[GAIN]) & (survey.effects[COST] > 0)
    columns = np.lexsort((-gain, dull, ~usable), axis=1)[:, :_SHORTLIST]
    listed = (np.arange(len(rows))[:, None], columns)
    gain, usable, dull, values = gain[listed], usable[listed], dull[listed], menu.values[listed]
    cost, load = survey.effects[COST][listed], survey.effects[LOAD][listed]
    features = menu.features[columns]

    scores, best = ledger.score(rows, kept).scores, ledger.best.scores[rows]
    room = np.where(best[:, UNDER] > 0, np.inf, best[:, VALUE]) - scores[:, VALUE]
    allowed = _sums(np.where(usable, cost, np.inf)) < room[:, None, None]
    allowed &= features[:, :, None] != features[:, None, :]
    unit = np.maximum(np.abs(survey.origin[GAIN]), 1e-100)[:, None]
    merit = _sums(gain / unit - 0.05 * dull)
    if ledger.scorer.is_strained:
        strain = _sums(load) + survey.origin[LOAD][:, None, None]
        merit = np.minimum(merit, 1.5) - np.maximum(strain, 0)
    merit[~allowed] = -np.inf

    at, first, second = _best_pairs(merit, most)
    codes = kept[at]
    for side in (first, second):
        codes[np.arange(len(at)), features[at, side]] = values[at, side]
    return rows[at], codes


def _sums(terms: Floats) -> Floats:
    return terms[:, :, None] + terms[:, None, :]


def _with_tie_break(survey: Survey) -> Floats:
    """The gains. Where a step function shows none, long moves toward the target's rows lead."""
    size = np.abs(survey.effects[COST])
    size = size / np.maximum(size.max(axis=1, keepdims=True, initial=0), 1e-300)
    guess = (survey.promise + 0.01) * (0.1 + size**0.25)
    return np.asarray(survey.effects[GAIN] + 1e-6 * np.abs(survey.origin[GAIN])[:, None] * guess)


def _best_pairs(merit: Floats, most: int) -> tuple[Ints, Ints, Ints]:
    """Row, first move and second move of the best pairs, each row's in order of merit."""
    n, size = merit.shape[:2]
    partners = np.empty((n, size, _PARTNERS), dtype=np.int64)
    merits = np.empty((n, size, _PARTNERS))
    at, first = np.ogrid[:n, :size]
    for turn in range(_PARTNERS):
        second = partners[..., turn] = merit.argmax(axis=2)
        merits[..., turn] = merit[at, first, second]
        merit[at, first, second] = merit[at, second, first] = -np.inf
    flat = merits.reshape(n, -1)
    order = np.argsort(-flat, axis=1, kind="stable")[:, :most]
    rows, ranks = np.nonzero(np.take_along_axis(flat, order, axis=1) > -np.inf)
    moves, turns = np.divmod(order[rows, ranks], _PARTNERS)
    return rows, moves, partners[rows, moves, turns]

"""Columns that are sums, products or ratios of others.

Regression on the sample proposes formulas: on the values for sums, and on their logarithms for
products and ratios. A formula counts only if it gives the column in every row.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from scfe._limits import MAX_FORMULA_LENGTH
from scfe._rules.formula import Formula
from scfe._suggest.evidence import MOST_TERMS, Evidence
from scfe._typing import Floats

_MOST_FACTORS = 4  # columns on the right of a product or a ratio
_MOST_PLACES = 6
_SPARE_ROWS = 10  # distinct rows that must bear a formula out, beyond those that it takes to fit it
_LEAST_GAIN = 8  # the F statistic at which a column joins a regression


class Candidate(NamedTuple):
    target: int
    text: str
    inputs: tuple[int, ...]
    slack: float = 0.0  # what the rounding of its inputs can add to its error


def derived_columns(
    evidence: Evidence, among: Container[int] | None = None
) -> dict[int, Candidate]:
    """A formula for each derived feature, with no cycle and no relation stated twice.

    With `among`, only the relations that hold one of those features are sought.
    """
    among = evidence.amounts if among is None else among
    with np.errstate(all="ignore"):
        places = {at: _places(evidence, at) for at in [*evidence.amounts, *evidence.flags]}
        relations = [*_sums(evidence, places, among), *_products(evidence, among)]
        derived: dict[int, Candidate] = {}
        for forms in sorted(filter(None, relations), key=lambda forms: len(forms[0].inputs)):
            # If a relation follows from those so far, each way to state it would close a cycle.
            free = (f for f in forms if f.target not in _sources(f.inputs, derived) | {*derived})
            holding = [held for f in free if (held := _verified(evidence, f, places[f.target]))]
            if holding:
                best = min(holding, key=lambda held: held[0])[1]
                derived[best.target] = best
    return derived


def _sources(features: tuple[int, ...], derived: dict[int, Candidate]) -> set[int]:
    """The features, and all that they are worked out from."""
    found, pending = set[int](), list(features)
    while pending:
        at = pending.pop()
        if at not in found:
            found.add(at)
            pending += derived[at].inputs if at in derived else ()
    return found


def _epsilon(evidence: Evidence, at: int) -> float:
    """The relative error that a feature's floats may carry."""
    dtype = evidence.table.storages[evidence.features[at].columns[0]].dtype
    is_float = dtype is not None and dtype.kind == "f"
    return max(2 * float(np.finfo(dtype).eps) if is_float else 0.0, 1e-9)


def _places(evidence: Evidence, at: int) -> int | None:
    """The decimals that a feature is rounded to, or None if it is not."""
    room = 1e-7 if _epsilon(evidence, at) > 1e-9 else 1e-14
    for places in range(_MOST_PLACES + 1):
        parts = evidence.sample[at], evidence.columns[at]
        if not any((abs(part.round(places) - part) > room * abs(part)).any() for part in parts):
            return places
    return None


def _half_unit(places: int | None) -> float:
    return 0.0 if places is None else 0.5 * 10.0**-places


def _verified(
    evidence: Evidence, form: Candidate, places: int | None
) -> tuple[int, Candidate] | None:
    """If it holds: its rank, which is 0 if exact and more if rounded, and the form to suggest."""
    if len(form.text) > MAX_FORMULA_LENGTH - len("round(, 0)"):
        return None
    expression = Formula(form.text, "derived").value(evidence.space)
    involved = [form.target, *form.inputs]
    epsilon = max(_epsilon(evidence, at) for at in involved) * len(involved)
    for rows in (evidence.sample_rows, evidence.columns.T):
        cells = rows.T[involved]
        known = ~np.isnan(cells).any(axis=0)
        own, values = cells[0, known], expression(rows, rows)[known]
        if len(own) < _SPARE_ROWS:
            return None
        spread, error = own.std(), np.abs(own - values)
        noise = np.minimum(epsilon * (np.abs(own) + spread), 1e-3 * spread)
        is_exact = bool((error <= noise).all())
        rounding = _half_unit(places) if _half_unit(places) < 0.25 * spread else 0.0
        is_rounded = bool((error <= noise + rounding).all())
        if not (error <= noise + max(rounding, min(rounding + form.slack, 2e-3 * spread))).all():
            return None
    if np.unique(cells[:, known][:, :5000], axis=1).shape[1] < len(involved) + _SPARE_ROWS:
        return None
    text = form.text
    if places is not None and not expression.whole:
        if not is_exact or evidence.features[form.target].whole or (not places and "/" in text):
            text = f"round({text}, {places})" if places else f"round({text})"
        # A half may have been rounded the other way, which matters where the unit is coarse.
        if (np.abs(values.round(places) - own) > 0.01 * spread).mean() > 0.005:
            return None
    return 2 - is_exact - is_rounded, form._replace(text=text)


def _standardised(columns: Floats) -> Floats:
    """Each with mean 0 and norm 1, and 0 for a missing cell."""
    known = np.isfinite(columns)
    filled = np.where(known, columns, 0.0)
    mean = filled.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    centred = np.where(known, filled - mean, 0.0)
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(centred / norms, posinf=0))


def _predictors(gram: Floats, n_rows: int, target: int, most: int) -> list[int]:
    """Forward selection. It gives none unless they explain a tenth of the target."""
    chosen: list[int] = []
    factors = np.zeros((most, len(gram)))  # of the Cholesky decomposition of the chosen
    variance, covariance = gram.diagonal().copy(), gram[target].copy()
    while len(chosen) < min(most, n_rows - _SPARE_ROWS) and variance[target] > 1e-13:
        gains = np.where(variance > 1e-11, covariance**2 / variance, 0)
        gains[target] = 0
        best = int(gains.argmax())
        if gains[best] * n_rows <= _LEAST_GAIN * variance[target]:
            break
        factor = (gram[best] - factors[:, best] @ factors) / np.sqrt(variance[best])
        factors[len(chosen)] = factor
        variance -= factor**2
        covariance -= factor * factor[target]
        chosen.append(best)
    return chosen if variance[target] < 0.9 else []


def _regressions(
    columns: Floats, targets: Iterable[int], most: int
) -> Iterator[tuple[int, list[int]]]:
    """Each target that others predict, with those others."""
    scaled, known = _standardised(columns), np.isfinite(columns)
    gram, n_rows = scaled @ scaled.T, columns.shape[1]
    for target in targets:
        chosen = _predictors(gram, n_rows, target, most)
        if not chosen:
            continue
        yield target, chosen
        # Missing cells blur a relation and hide its small terms, so look again without them.
        for _ in range(2):
            rows = known[[target, *chosen]].all(axis=0)
            if rows.all() or rows.sum() < 2 * _SPARE_ROWS:
                break
            part = _standardised(columns[:, np.flatnonzero(rows)[:1000]])
            again = _predictors(part @ part.T, part.shape[1], target, most)
            if not again or {*again} == {*chosen}:
                break
            chosen = again
            yield target, chosen


def _weights(target: Floats, inputs: Floats) -> Floats:
    """Least squares on the complete rows. All are 0 if the fit is not close."""
    rows = np.isfinite(target + inputs.sum(axis=0))
    target, inputs = target[rows], inputs[:, rows]
    sizes = np.linalg.norm(inputs, axis=1)
    if len(target) < len(inputs) + _SPARE_ROWS or not np.isfinite(sizes).all():
        return np.zeros(len(inputs))
    sizes[sizes == 0] = 1
    weights = np.linalg.lstsq(inputs.T / sizes, target, rcond=None)[0] / sizes
    return np.asarray(weights * ((target - weights @ inputs).std() < 0.15 * target.std()))


def _sum_text(evidence: Evidence, signs: dict[int, int], constant: float = 0.0) -> str:
    terms = [(sign, evidence.names[at]) for at, sign in sorted(signs.items())]
    terms += [(1 if constant > 0 else -1, f"{abs(constant):.12g}")] if constant else []
    terms.sort(key=lambda term: -term[0])
    text = " ".join(f"{'+' if sign > 0 else '-'} {name}" for sign, name in terms)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _sums(
    evidence: Evidence, places: dict[int, int | None], among: Container[int]
) -> Iterator[list[Candidate]]:
    """For each sum, the ways to state it, from the likeliest derived feature to the least."""
    features = [*evidence.amounts, *evidence.flags]
    columns, seen = evidence.sample[features], set()
    targets = [place for place, at in enumerate(evidence.amounts) if at in among]
    for target, chosen in _regressions(columns, targets, MOST_TERMS):
        inputs = np.vstack([columns[chosen], np.ones(columns.shape[1])])
        weights = np.rint(_weights(columns[target], inputs)[:-1])
        if np.abs(weights).max() != 1:
            continue
        signs = {features[at]: int(w) for at, w in zip(chosen, weights, strict=True) if w}
        signs[features[target]] = -1
        if frozenset(signs) in seen:
            continue
        seen.add(frozenset(signs))
        total = np.array([*signs.values()]) @ evidence.sample[[*signs]]
        # The shortest constant within the rounding noise, which is usually 0.
        middle, noise = float(np.nanmedian(total)), np.nanstd(total) / 2
        short = (round(middle, digits) for digits in range(_MOST_PLACES))
        constant = next((c for c in short if abs(c - middle) <= noise), round(middle, _MOST_PLACES))
        slack = sum(_half_unit(places[at]) for at in signs)
        forms = []
        for at in _likeliest_derived(evidence, signs):
            others = {other: -sign * signs[at] for other, sign in signs.items() if other != at}
            text = _sum_text(evidence, others, constant * signs[at])
            forms.append(Candidate(at, text, tuple(others), slack - _half_unit(places[at])))
        yield forms


def _likeliest_derived(evidence: Evidence, signs: dict[int, int]) -> list[int]:
    """A total comes first, unless one signed column is a difference. Then later columns do."""
    signed = [at for at in signs if evidence.features[at].low < 0]
    sides = [*signs.values()]
    amounts = [at for at in signs if at in evidence.amounts]
    is_last_signed = signed == [max(signs)]
    return sorted(amounts, key=lambda at: (not is_last_signed and sides.count(signs[at]) > 1, -at))


def _neighbourhoods(evidence: Evidence) -> Iterator[list[int]]:
    """Small sets of features that may form a product or a ratio."""
    amounts = evidence.amounts
    # The terms of a difference show in its sign, more than in its size.
    signed = [at for at in amounts if evidence.features[at].low < 0]
    columns = np.vstack([np.log(abs(evidence.sample[amounts])), np.sign(evidence.sample[signed])])
    owners, by_size = [*amounts, *signed], dict[int, set[int]]()
    for target, chosen in _regressions(columns, range(len(owners)), _MOST_FACTORS):
        near = {owners[at] for at in (target, *chosen)}
        if target < len(amounts):
            by_size[owners[target]] = near
        yield sorted(near | by_size.get(owners[target], near))


def _products(evidence: Evidence, among: Container[int]) -> Iterator[list[Candidate]]:
    """Multiples, and relations in which the product of two features is a multiple of a sum."""
    seen = set()
    for near in _neighbourhoods(evidence):
        if not any(at in among for at in near):
            continue
        for factors in (*combinations(near, 1), *permutations(near, 2)):
            # A divisor may be a term too, as in (price - cost) / price.
            rest = [at for at in near if at != factors[0]]
            if not rest or (factors, *rest) in seen:
                continue
            seen.add((factors, *rest))
            product = evidence.sample[[*factors], :500].prod(axis=0)
            terms = evidence.sample[rest, :500]
            weights = _weights(product, terms)
            if not weights.any():
                continue
            scale = abs(weights[np.nanargmax(np.abs(weights) * np.nanmean(np.abs(terms), axis=1))])
            steps = np.rint(weights / scale)
            if np.abs(steps).max() == 1:
                signs = {at: int(step) for at, step in zip(rest, steps, strict=True) if step}
                for multiple in _multiples(scale):
                    yield _product_forms(evidence, factors, signs, *multiple)


def _multiples(scale: float) -> list[tuple[str, str]]:
    """Short constants near `scale`, as the text that multiplies by each and that divides by it."""
    size = max(scale, 1 / scale)
    short = dict.fromkeys(f"{float(f'{size:.{digits}g}'):.12g}" for digits in (2, 3, 5))
    pairs = [("", "") if text == "1" else (f" * {text}", f" / {text}") for text in short]
    if scale >= 1:
        return pairs
    return [*(pair[::-1] for pair in pairs), (f" * {scale:.3g}", f" / {scale:.3g}")]


def _product_forms(
    evidence: Evidence, factors: tuple[int, ...], signs: dict[int, int], times: str, over: str
) -> list[Candidate]:
    """The ways to state it, with later columns first."""
    total, involved = _sum_text(evidence, signs), tuple({*factors, *signs})
    total = f"({total})" if len(signs) > 1 else total
    texts = {}
    for at in factors:
        divisor = "".join(f" / {evidence.names[other]}" for other in factors if other != at)
        if at not in signs and (divisor or times):  # with neither, it is a plain sum
            texts[at] = f"{total}{divisor}{times}"
    if [*signs.values()] == [1] and texts and signs.keys().isdisjoint(factors):
        texts[next(iter(signs))] = " * ".join(evidence.names[at] for at in factors) + over
    return [
        Candidate(at, texts[at], tuple(other for other in involved if other != at))
        for at in sorted(texts, reverse=True)
    ]

"""One case: scfe and the peers take turns on the same rows."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import clock
from bench.peers import with_scfe
from bench.peers.case import Case
from bench.peers.environments import Peer, PeerFailed, runners
from bench.peers.scores import Scored, Scorer, against_fastest
from bench.peers.timing import BULK_ROWS, SMALL_ROWS, Runner

_CLEARLY_SLOWER = 1.5  # times the fastest peer's first pass. The machine's drift stays under this
_JITTER = 0.05  # in standard deviations
_MOST_DRAWS = 200


def bulk(case: Case, n_rows: int = BULK_ROWS) -> Case:
    """Rows that all differ and all need an answer: the case's own, and then jittered copies.

    Repeated rows would flatter any cache, and the processor's guesses at a tree's branches.
    """
    rng, (low, high) = np.random.default_rng(0), case.box(case.rows)
    found, rows = {}, case.rows
    for _ in range(_MOST_DRAWS):
        refused = case.classifier.predict(case.encode(rows)) != case.targets
        for row, target in zip(rows[refused], case.targets[refused], strict=True):
            found.setdefault(tuple(row), target)
        if len(found) >= n_rows:
            whole = replace(case, rows=np.array([*found]), targets=np.array([*found.values()]))
            return whole.take(slice(n_rows))
        rows = case.rows.copy()
        rows[:, case.numbers] += rng.normal(0, _JITTER * case.scale, (len(rows), len(case.scale)))
        rows[:, case.whole] = rows[:, case.whole].round()
        rows = np.clip(rows, low, high)
    raise ValueError(f"{case.name} gives only {len(found)} different refused rows of {n_rows}")


def compare(
    case: Case, large: Case, model: Any, pythons: dict[Peer, Path], limit: float, rounds: int
) -> dict[str, list[Any]]:
    """After the first round, only the peers' settings that may be the fastest go on."""
    small_calls, large_calls, peers, failures = {}, {}, {}, []
    for setting in with_scfe.SETTINGS:
        name, method = f"scfe, {setting}", with_scfe.fit(case, model, setting)
        small_calls[name] = Runner.of(method._replace(rows_a_call=SMALL_ROWS), case)
        large_calls[name] = Runner.of(method._replace(rows_a_call=len(large.rows)), large)
    predict = Runner.of(with_scfe.predict_alone(case, model), case)
    scorer, ours = Scorer(case), [*large_calls.values(), predict, *small_calls.values()]
    times: dict[Runner, list[float]] = {}

    def play(sides: list[Runner], rounds: int) -> None:
        for side, seconds in zip(sides, clock.in_turns(*sides, rounds=rounds), strict=True):
            times.setdefault(side, []).extend(seconds)

    def scored(name: str, side: Runner, scorer: Scorer = scorer) -> Scored:
        answers, rows_a_call = side.first["answers"], side.first["rows_a_call"]
        return scorer.score(name, answers, 1e3 * np.array(times[side]), rows_a_call)

    with ExitStack() as stack:
        play(ours, 1)
        for peer, python in pythons.items():
            if case.kind in peer.kinds:
                sides = stack.enter_context(runners(peer, python, case, limit))
                try:
                    play([*sides.values()], 1)
                    peers |= sides
                except PeerFailed as error:
                    failures.append({"method": peer.title, "error": str(error)})
        useful = [side for name, side in peers.items() if scored(name, side).usable.any()]
        least = min((times[side][0] for side in useful), default=0)
        rivals = [side for side in useful if times[side][0] <= _CLEARLY_SLOWER * least]
        play(ours + rivals, rounds - 1)

    theirs = {side: scored(name, side) for name, side in peers.items()}
    scores, ratios, large_scorer = [], [], Scorer(large)
    predict_ms = 1e3 * np.array(times[predict])
    for name, side in small_calls.items():
        pair = scored(name, side), scored(name, large_calls[name], large_scorer)
        scores += pair
        ratios.append(against_fastest(*pair, predict_ms, [theirs[side] for side in rivals]))
    return {
        "scores": [each.means() for each in (*scores, *theirs.values())],
        "ratios": [ratio for ratio in ratios if ratio],
        "failures": failures,
    }

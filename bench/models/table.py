"""The time that a row takes at the defaults, as a multiple of a plain Pipeline's."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from sklearn.preprocessing import scale

import scfe
from bench import clock
from bench.models.kinds import KINDS, Kind
from bench.pages import machine, markdown
from bench.peers.cases import loans

_LINK = re.compile(r"\[(.+?)\]\(.+?\)")
ROWS = 200
_SLOW_SHARE = 0.05  # of those rows, for a black box
_TRAINING_ROWS = 1500


class _Job(NamedTuple):
    run: Callable[[], Any]
    n_rows: int


@cache
def _job(kind: Kind, n_rows: int) -> _Job:
    source = loans(_TRAINING_ROWS)
    X, y = source.X, source.y.to_numpy(int)
    X = scale(X.select_dtypes("number")) if kind.takes_array else X
    explainer = scfe.Explainer(kind.make(X, y), infer=False, n_threads=1).fit(X, y)
    if not explainer.search_.startswith(kind.search):
        raise RuntimeError(f"The table is wrong about {kind.example}: {explainer.search_}")
    n_rows = max(1, round(n_rows * _SLOW_SHARE)) if kind.search == "black" else n_rows
    # Nearly all the applicants who were turned down are refused by each model too.
    rows = X[y == 0][:n_rows]
    explainer.explain(rows[:1], 1)  # warm-up
    return _Job(partial(explainer.explain, rows, 1), len(rows))


def _time(kind: Kind, n_rows: int) -> str:
    if kind is KINDS[kind.plain]:
        job = _job(kind, n_rows)
        (seconds,) = clock.seconds(job.run, clock=time.process_time)
        return f"{clock.median(1e3 * seconds / job.n_rows)} ms: the plain {kind.plain}"
    own, plain = _job(kind, n_rows), _job(KINDS[kind.plain], n_rows)
    seconds = clock.seconds(own.run, plain.run, rounds=3, clock=time.process_time)
    ratio = (seconds[0] / own.n_rows) / (seconds[1] / plain.n_rows)
    return f"{clock.spread(ratio)} {kind.plain}"


def report(names: Sequence[str], n_rows: int = ROWS) -> str:
    for name in names:
        if (library := KINDS[name].library) and find_spec(library) is None:
            raise ModuleNotFoundError(f"The row {name!r} needs {library}, which is not installed.")
    kinds = [KINDS[name] for name in names]
    # The links in a kind's text lead into the manual.
    lines = [[_LINK.sub(r"\1", k.models), k.example, _time(k, n_rows)] for k in kinds]
    return f"{markdown(('Model', 'Timed with', 'Time'), lines)}\n\nMeasured on {machine()}."


def for_manual() -> str:
    lines = [[kind.models, kind.form, kind.proofs] for kind in KINDS.values()]
    return markdown(("Model", "Compiled as", 'Proves `"infeasible"`'), lines)

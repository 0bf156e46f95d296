"""The words of format 1, and what each stands for in this release."""

from __future__ import annotations

from scfe._features.feature import Kind
from scfe._results.record import Termination

CONTENT = "scfe explanations"
FORMAT = 1

REASONS = {
    "found": Termination.FOUND,
    "already": Termination.ALREADY,
    "implausible": Termination.IMPLAUSIBLE,
    "not_found": Termination.NOT_FOUND,
    "out_of_time": Termination.OUT_OF_TIME,
    "no_more": Termination.NO_MORE,
    "unconfirmed": Termination.UNCONFIRMED,
    "no_move": Termination.NO_MOVE,
    "stuck": Termination.STUCK,
    "too_many_forced": Termination.TOO_MANY_FORCED,
    "proved": Termination.PROVED,
}
KINDS = {"number": Kind.NUMBER, "ordinal": Kind.ORDINAL, "category": Kind.CATEGORY}
# Every file has these. A later figure is written only if some row has it.
FIRST_FIGURES = ("probability", "prediction", "distance", "plausibility")

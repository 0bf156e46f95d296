"""The words of format 1, and what each stands for in this release."""

from __future__ import annotations

from scfe._results.record import Reason
from scfe._space.feature import Kind

CONTENT = "scfe explanations"
FORMAT = 1

REASONS = {
    "found": Reason.FOUND,
    "already": Reason.ALREADY,
    "implausible": Reason.IMPLAUSIBLE,
    "not_found": Reason.NOT_FOUND,
    "out_of_time": Reason.OUT_OF_TIME,
    "no_more": Reason.NO_MORE,
    "unconfirmed": Reason.UNCONFIRMED,
    "no_move": Reason.NO_MOVE,
    "stuck": Reason.STUCK,
    "too_many_forced": Reason.TOO_MANY_FORCED,
    "proved": Reason.PROVED,
}
KINDS = {"number": Kind.NUMBER, "ordinal": Kind.ORDINAL, "category": Kind.CATEGORY}
FIGURES = ("probability", "prediction", "distance", "plausibility")

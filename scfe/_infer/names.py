"""What a feature's name says: that it is protected, that it is an age, or that it is a date."""

from __future__ import annotations

import re
from collections.abc import Hashable

# Words end at anything but a letter, and where the case turns: "DOB_year" and "DOBYear" have two.
_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PLACE = "country|nation|national|place"

# Each is a pattern of whole words.
_PROTECTED = {
    "sex": "sex|gender|male|female",
    "race": "race|racial",
    "ethnicity": "ethnic|ethnicity|hispanic",
    "religion": "religion|religious|creed",
    "national origin": (
        f"nationality|citizenship|birthplace|(?:native|birth) (?:{_PLACE})"
        f"|(?:{_PLACE}) (?:of )?(?:origin|birth)|origin country"
    ),
    "marital status": "marital|married|marriage|maritalstatus",
    "disability": "disability|disabilities|disabled|handicap|handicapped",
    "birth date": (
        "dob|born|birthday|birthdate|birthyear|dateofbirth|^birth$"
        "|birth (?:date|dt|day|month|year|yr)|(?:date|dt|days?|month|year|yr) (?:of )?birth"
    ),
}
_PATTERNS = {what: re.compile(rf"\b(?:{words})\b") for what, words in _PROTECTED.items()}


def _words(name: Hashable) -> list[str]:
    parts = name if isinstance(name, tuple) else [name]
    text = " ".join(part for part in parts if isinstance(part, str))
    return [word.lower() for word in _BREAK.split(text) if word]


def protected_as(name: Hashable) -> str | None:
    """The protected characteristic that a name stands for, if any."""
    text = " ".join(_words(name))
    return next((what for what, pattern in _PATTERNS.items() if pattern.search(text)), None)


def is_age(name: Hashable) -> bool:
    return "age" in _words(name)


def is_date(name: Hashable) -> bool:
    return not {"date", "datetime", "timestamp"}.isdisjoint(_words(name))

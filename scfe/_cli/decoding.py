"""Turn a text file's bytes into text."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scfe._libraries import optional_module

_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
}
_LEGACY = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "gb18030", "cp949", "cp950", "cp874", "mac_roman", "cp850", "cp866"),
)


def decode(content: bytes, path: Path, encoding: str | None, words: Sequence[str]) -> str:
    """Unicode is recognised. Other files are in `encoding`, or one that spells `words` right."""
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise ValueError(f"{path} is {kind}. Save the table as CSV or Parquet.")
    certain = _unicode_form(content)
    if certain is None:
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8")
    encoding = certain or encoding or _spelling(content, words) or _guess(content, path)
    try:
        return content.decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known. Try cp1252, say.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not {encoding} text. Save it as UTF-8.") from None


def _unicode_form(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    start = content[:200]  # unmarked UTF-16 has a zero beside every ASCII letter
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _spelling(content: bytes, words: Sequence[str]) -> str | None:
    """The encoding in which the file holds the most of `words` that are not ASCII."""
    telling = [word for word in words if not word.isascii()][:100]
    best, most = None, 0
    for encoding in _LEGACY if telling else ():
        with suppress(UnicodeDecodeError):
            text = content.decode(encoding)
            count = sum(word in text for word in telling)
            if count > most:
                best, most = encoding, count
    return best


def _guess(content: bytes, path: Path) -> str:
    detector = optional_module("charset_normalizer", "cli")
    # ASCII lines fit every encoding, and would drown the few that tell them apart.
    telling = b"\n".join([line for line in content.splitlines() if not line.isascii()][:1000])
    matches = list(detector.from_bytes(telling, cp_isolation=list(_LEGACY)))
    if not matches:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, or give --encoding.")
    clean = [match for match in matches if match.chaos <= matches[0].chaos]
    western = any("cp1252" in match.could_be_from_charset for match in clean)
    encoding = "cp1252" if western else str(matches[0].encoding)
    warnings.warn(
        f"{path} is not UTF-8, and was read as {encoding}. If that is wrong, give --encoding.",
        stacklevel=1,
    )
    return encoding

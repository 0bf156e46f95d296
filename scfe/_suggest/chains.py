"""Links of the form a <= b, without those that follow from others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from scfe._limits import MAX_FORMULA_LENGTH
from scfe._suggest.evidence import MOST_TERMS


class Order:
    """The transitive closure of the links so far. Adding the tightest first leaves the fewest."""

    def __init__(self, size: int) -> None:
        self._at_most = np.eye(size, dtype=bool)

    def implies(self, low: int, high: int) -> bool:
        return bool(self._at_most[low, high])

    def add(self, low: int, high: int) -> None:
        if not self.implies(low, high):
            self._at_most[self._at_most[:, low].copy()] |= self._at_most[high]


def chains(links: Iterable[tuple[int, int]], names: dict[int, str]) -> Iterator[str]:
    """Rules such as a <= b <= c, which state each link once."""
    left = sorted(links)
    while left:
        highs = {high for _, high in left}
        link: tuple[int, int] | None = next(
            (each for each in left if each[0] not in highs), left[0]
        )
        assert link is not None
        parts = [names[link[0]]]
        while link is not None:
            left.remove(link)
            top = link[1]
            parts.append(names[top])
            # Neighbouring columns tend to be of one family.
            onward = (e for e in left if e[0] == top and fits([*parts, names[e[1]]]))
            link = min(onward, key=lambda each: abs(each[1] - each[0]), default=None)
        yield " <= ".join(parts)


def fits(names: list[str]) -> bool:
    """Whether one formula can hold all these names, with a sign after each."""
    return len(names) <= MOST_TERMS and sum(len(n) + 5 for n in names) <= MAX_FORMULA_LENGTH

"""Rows of text as aligned columns, or as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str]]


def text_table(header: Sequence[str], rows: Rows) -> str:
    """The first column to the left, and the others to the right."""
    lines = [header, *rows]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in lines
    )


def html_table(header: Sequence[str], rows: Rows, caption: str) -> str:
    """A table in which every piece of text is escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        inner = "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells)
        return f"<tr>{inner}</tr>"

    body = "\n".join(line("td", row) for row in rows)
    # The classes stop a notebook from reading what lies between two dollar signs as maths.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">\n<caption>{escape(caption)}</caption>\n'
        f"<thead>{line('th', header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    )

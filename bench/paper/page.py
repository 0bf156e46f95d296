"""Puts a run's results between the markers of docs/paper.md."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "paper.md"


def refresh(page: Path, texts: dict[str, str], out: Path) -> None:
    """Replace each part's section, and copy the pictures that it shows from `out`."""
    content = page.read_text(encoding="utf-8")
    for part, text in texts.items():
        opening, closing = f"<!-- generated: {part} -->\n", "<!-- end -->"
        before, found, rest = content.partition(opening)
        _, closed, after = rest.partition(closing)
        if not (found and closed):
            raise ValueError(f"{page} has no section for {part!r}. Add {opening}{closing}")
        content = f"{before}{opening}{text}\n{closing}{after}"
    for picture in re.findall(r"\]\((images/.+?)\)", "\n".join(texts.values())):
        (page.parent / picture).parent.mkdir(exist_ok=True)
        shutil.copyfile(out / picture, page.parent / picture)
    page.write_text(content, encoding="utf-8")

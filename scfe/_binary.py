"""Makes sure that the compiled modules were built from the sources beside this package.

In a clone's root, `import scfe` finds the checkout, and takes only the binaries from the installed
copy. The build runs this file as a script to record what it compiled.
"""

from __future__ import annotations

import hashlib
import sys
from importlib import import_module
from pathlib import Path

_SOURCES = Path(__file__).resolve().parent.parent / "src"


def source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_SOURCES.rglob("*"), key=Path.as_posix):
        if path.suffix in (".c", ".h", ".pyx", ".pxd"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def check_binary() -> None:
    advice = "Run `pip install .` in the root of the clone."
    try:
        core = import_module("scfe._core")
    except ModuleNotFoundError as error:
        if error.name != "scfe._core":
            raise
        raise ImportError(f"scfe's kernels are not built. {advice}") from error
    if (_SOURCES / "_core.pyx").exists() and source_digest() != core.SOURCE_DIGEST:
        raise ImportError(f"scfe's installed kernels were built from other sources. {advice}")


if __name__ == "__main__":
    header, text = Path(sys.argv[1]), f'#define SCFE_DIGEST "{source_digest()}"\n'
    if not header.exists() or header.read_text() != text:  # else nothing needs compiling again
        header.write_text(text)

"""Writing a file atomically, so that no reader sees it half written."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole. On an error the old one stays."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, not {path!r:.60}.")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device: never replace it
        with open(path, "wb") as stream:
            yield stream
        return
    final = Path(path).resolve()  # replace a link's target, not the link
    # By the process's number, the command line finds the draft of a worker that was killed.
    draft = final.with_name(f".scfe-{os.getpid()}-{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as error:
        if error.filename == str(draft):  # name the user's path, not the temporary file
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def text_or_file(text: str, path: str | os.PathLike[str] | None) -> str | None:
    """The text, if there is no `path`. Otherwise it replaces that file, in UTF-8."""
    if path is None:
        return text
    with replacing(path) as file:
        file.write(text.encode())
    return None

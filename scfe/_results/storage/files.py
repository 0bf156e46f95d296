"""Writing a file so that nobody ever meets half of it."""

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
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as stream:
            yield stream
        return
    final = Path(path).resolve()  # a link keeps pointing at the result
    draft = final.with_name(f".scfe-{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as error:
        if error.filename == str(draft):  # which the user has never heard of
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)

"""The `scfe` command."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from scfe._cli.arguments import make_parser
from scfe._cli.worker import run_in_worker
from scfe._libraries import optional_module

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141  # exit statuses, as shells use them
_POINTER = re.compile(r"\n    (.*)\n    ( *)(\^+)")  # a formula, and marks under its fault


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without `argv` this process is the command, and a worker that may crash does the work.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the locale may be plain ASCII
    try:
        arguments = make_parser().parse_args(argv)
        if argv is None:
            return run_in_worker(partial(main, sys.argv[1:]), arguments.model, arguments.output)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if arguments.command != "demo":
                optional_module("pandas", "cli")
            # Imported late: `--help` needs no library, and `demo` no optional one.
            import_module(f"{__name__}.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}." if error.filename else error)
        return _BAD_INPUT
    except (ValueError, TypeError, ImportError) as error:
        _say("error", error)
        return _BAD_INPUT
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say("warning", message)


def _say(kind: str, message: object) -> None:
    from scfe._results.wording import escaped  # late, since it imports NumPy

    text = _POINTER.sub(_in_words, str(message))
    print(f"scfe: {kind}: {escaped(' '.join(text.split()))}", file=sys.stderr)


def _in_words(pointer: re.Match[str]) -> str:
    """A message takes one line, on which marks under a formula would point at nothing."""
    formula, indent, marks = pointer.groups()
    fault = formula[len(indent) :][: len(marks)]
    place = "" if fault == formula else f"{fault!r} in " if fault.strip() else "the end of "
    return f" See {place}{formula!r}."

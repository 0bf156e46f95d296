"""One build's answers, kept to compare another's with: `python -m bench.answers --help`."""

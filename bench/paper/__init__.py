"""Repeats the S-CFE paper's experiments: python -m bench.paper --help."""

"""Kernel, end-to-end and scaling throughput: `python -m bench.throughput`."""

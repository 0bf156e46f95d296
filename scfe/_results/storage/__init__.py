"""The result file, which docs/results.md specifies.

Every later release must open format 1. Its names are therefore spelled out here, and never taken
from the classes that they fill. Nothing in a file is evaluated, unpickled or used to import.
"""

"""The search over split thresholds, for tree ensembles."""

from scfe._search.trees.search import TreeSearch

__all__ = ["TreeSearch"]

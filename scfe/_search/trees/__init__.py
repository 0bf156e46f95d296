"""The search over split thresholds, for tree ensembles."""

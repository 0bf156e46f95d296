"""Accelerated proximal gradient, for models that have gradients."""

from scfe._search.gradient.search import GradientSearch

__all__ = ["GradientSearch"]

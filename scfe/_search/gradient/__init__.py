"""Accelerated proximal gradient, for models that have gradients."""

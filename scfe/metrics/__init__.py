"""Validity, distance, sparsity, plausibility and stability of anyone's counterfactuals."""

from scfe.metrics._evaluator import Evaluator
from scfe.metrics._figures import Scores, Stability

__all__ = ["Evaluator", "Scores", "Stability"]

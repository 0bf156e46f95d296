"""The two methods that the S-CFE paper compares itself with, on the same parts as `Explainer`."""

from scfe.baselines._cem import CEM
from scfe.baselines._dcfe import DCFE

__all__ = ["CEM", "DCFE"]

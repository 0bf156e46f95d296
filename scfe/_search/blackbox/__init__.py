"""The search for models that can only be called."""

from scfe._search.blackbox.search import BlackBoxSearch

__all__ = ["BlackBoxSearch"]

"""Tree ensembles, restated on the user's own features."""

from scfe._models.trees.model import TreeModel, compile_trees

__all__ = ["TreeModel", "compile_trees"]

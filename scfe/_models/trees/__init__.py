"""Tree ensembles, read from their libraries and restated on the user's own features."""

from scfe._models.trees.model import TreeModel, compile_trees
from scfe._models.trees.readers import is_tree_model

__all__ = ["TreeModel", "compile_trees", "is_tree_model"]

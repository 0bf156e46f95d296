"""Pictures of results. They need matplotlib, which the `plot` extra brings.

Each function draws on `ax`, or on a new figure without one, and returns the axes. None shows
or saves anything.
"""

from scfe.plot._boundary import boundary
from scfe.plot._changes import changes, features
from scfe.plot._images import images

__all__ = ["boundary", "changes", "features", "images"]

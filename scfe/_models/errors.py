"""Why a model takes the black-box path."""


class NotFoldable(Exception):
    """The model has no compiled form. The message is a clause that says why."""

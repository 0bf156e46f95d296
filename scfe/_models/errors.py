"""Why a model takes the black-box path."""


class NotCompilable(Exception):
    """The model has no compiled form. The message is a clause that says why."""

"""The user's model: as the judge of every answer, and in the forms that searches use."""


class NotCompilable(Exception):
    """The model has no compiled form. The message is a clause that says why."""

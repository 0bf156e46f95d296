"""The user's model: as the judge of every answer, and in the forms that searches use."""

"""What to do next. Each follow-up reads what has been found, and returns more jobs."""

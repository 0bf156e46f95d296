"""What names and patterns show of how features may move, stated as a user could state it."""

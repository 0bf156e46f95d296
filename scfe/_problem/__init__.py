"""The problem that a search solves: what is better, what is valid, and for which rows."""

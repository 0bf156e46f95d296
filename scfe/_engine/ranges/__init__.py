"""Ranges: a box around each answer, in which every legal row meets all that the answer does."""

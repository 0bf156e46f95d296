"""What a fitted explainer takes each column for: as a table, and as an options file."""

"""What it costs to make advice needed and lasting."""

"""From the user's table to the numbers that a search works on, and back."""

"""Ways in from other libraries. Each module imports its own library."""

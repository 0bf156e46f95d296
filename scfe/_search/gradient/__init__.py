"""The search for models that have gradients, which calls `scfe._solver`."""

"""What `Explainer` does with any search: group rows, confirm answers, and assemble the result."""

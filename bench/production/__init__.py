"""Models, rules and requests of the size that lenders ship."""

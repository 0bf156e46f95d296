"""scfe beside reachml and treecf, on a table with rules between its features."""

"""Tree ensembles, restated on the user's own features."""

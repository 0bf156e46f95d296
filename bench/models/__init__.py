"""Each kind of model, timed against a plain Pipeline: `python -m bench.models`."""

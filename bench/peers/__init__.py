"""scfe beside NICE, DiCE and treecf, on the same models and rows: `python -m bench.peers`."""

"""The saved explainer, which docs/formats.md specifies.

It holds what `fit` learnt from the table, and nothing that is compiled from the model. Every later
release must open every format, so the file's names are spelled out here and never taken from the
classes that they fill. Nothing in a file is evaluated, unpickled or used to import.
"""

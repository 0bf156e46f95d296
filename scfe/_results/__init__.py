"""Answers, and the ways to read and store them."""

"""Building a model and its inputs from a table row."""

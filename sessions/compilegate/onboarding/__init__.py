"""Helping a new user: `init` and `doctor`."""

"""Deciding whether a compiled result is right."""

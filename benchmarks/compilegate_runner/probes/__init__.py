"""Probes: checks of a model beyond its example. None of them knows any particular bug."""

"""Faults planted on purpose. Like the runner, this package runs beside torch."""

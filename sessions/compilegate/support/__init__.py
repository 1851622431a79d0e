"""Errors, files, text formats and subprocesses. Knows nothing of benchmarks."""

"""Keeping the binaries that are built from generated kernels, and never how they came about."""

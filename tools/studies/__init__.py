"""Sessions that measure compilegate itself."""

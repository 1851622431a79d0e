"""The part of compilegate that runs inside a pinned environment. It has no public API."""

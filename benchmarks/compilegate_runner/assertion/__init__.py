"""The runner's side of ``assert_compiles``, which is called in its user's own process."""

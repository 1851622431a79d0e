"""Results, baselines and the verdict that follows from the two."""

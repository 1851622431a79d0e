"""Results, baselines, quarantine and targets on disk."""

"""One report for all the shards of a run, in five formats."""

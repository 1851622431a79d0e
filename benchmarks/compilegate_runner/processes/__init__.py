"""Starting, scheduling and reaping workers. Nothing here needs torch to be imported."""

"""One report for any number of runs, and every form in which results are shown."""

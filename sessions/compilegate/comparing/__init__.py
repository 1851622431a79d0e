"""Running the same models under other pins or at other commits, and comparing the results."""

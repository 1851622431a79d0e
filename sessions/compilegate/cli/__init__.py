"""The `compilegate` command: one module for each group of subcommands."""

"""PyTorch's own spellings and files: names, flags, dashboard tags, CSVs and targets."""

"""Running on other machines: the CI matrix, GitHub and Slurm."""

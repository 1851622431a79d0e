"""GitHub's API, and the branches and pull requests that we keep there."""

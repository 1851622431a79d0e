"""Carrying out a plan: launching the runner and gating what it finds."""

"""What a change of pins does: comparing, bisecting, triaging and bumping."""

"""From checks and expectations to findings. Nothing here reads a file or a clock."""

"""From outcomes and expectations to a verdict. Nothing here reads a file or a clock."""

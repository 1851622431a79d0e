"""From a failing model to the op at fault, and to a small script that shows it."""

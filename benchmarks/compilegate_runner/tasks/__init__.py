"""What one worker does with one model."""

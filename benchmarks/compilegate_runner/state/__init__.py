"""What a model keeps between calls, and how a run is kept from changing it."""

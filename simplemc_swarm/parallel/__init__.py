"""Parallel evaluation of costly batches and of chunks of refits, and checkpoints."""

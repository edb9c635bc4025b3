"""From parameters to the expansion rate, distances and the sound horizon."""

"""Files, tables and plots. Nothing here evaluates a likelihood."""

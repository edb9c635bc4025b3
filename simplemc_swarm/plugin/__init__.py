"""Entry points that are compatible with SimpleMC's driver and analyzer classes."""

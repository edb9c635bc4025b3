"""The driver: parses INI text into settings, plans and runs the analyses, and saves results."""

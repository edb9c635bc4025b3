"""A small imitation of SimpleMC's interface and of its habits, written for these tests.

Like the real one it prints, exits, configures logging, shares its parameters across the process,
and uses names that NumPy and SciPy have removed.
"""

import logging

logging.basicConfig(level=logging.INFO)
print("stand-in imported")

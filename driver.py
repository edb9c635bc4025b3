"""python driver.py [FILE.ini] [--set section.key=value]..."""

import sys
from pathlib import Path

from simplemc_swarm.cli import main

if __name__ == "__main__":
    beside = Path(__file__).with_name("baseConfig.ini")
    sys.exit(main(default_ini=beside.name if Path(beside.name).exists() else str(beside)))

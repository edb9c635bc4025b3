"""Rebuild the emulator's table from CAMB, and print its errors on universes that it did not see.

    python -m tools.emulator FOLDER [--check] [--nproc N]

CAMB's runs take 15 minutes of one core, and are kept in FOLDER. The errors need the CMB's data.
"""

import argparse
from pathlib import Path

from simplemc_swarm.core.storage import write_arrays
from simplemc_swarm.cosmology.cmb import coefficients

from .accuracy import print_errors
from .samples import SEEDS, compute_sample_blocks
from .training import train

BLOCK_SIZE = 100

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="only measure the table's errors")
    parser.add_argument("--points", type=int, default=20, help="for each model that is measured")
    parser.add_argument("--nproc", type=int, default=2)
    options = parser.parse_args()
    if not options.check:
        samples = compute_sample_blocks(SEEDS, BLOCK_SIZE, options.folder, options.nproc)
        write_arrays(coefficients.COEFFICIENTS_PATH, train(samples)._asdict())
    print_errors(options.points, options.nproc)

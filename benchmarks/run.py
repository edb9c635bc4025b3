"""Print the tables of docs/performance.md and more, in about half an hour.

pip install ".[benchmark,simplemc]" && python benchmarks/run.py
"""

import os
import subprocess
import sys
from pathlib import Path

SCRIPTS = (
    "cosmofit_ratios",
    "cmb_ratios",
    "data_sets",
    "inference_ratios",
    "other_peers",
    "features",
    "lock_step",
    "many_parameters",
)

if __name__ == "__main__":
    with_simplemc = ["simplemc_ratios"] if "SIMPLEMC_PATH" in os.environ else []
    for name in (*SCRIPTS, *with_simplemc):
        print(f"## {name}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)

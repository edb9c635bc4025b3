"""Print Table 3 of the PSO paper from configs/pso_paper, beside the published values.

python examples/table3.py [SEED]
"""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

import simplemc_swarm as sw
from simplemc_swarm.driver.config import read_config
from simplemc_swarm.driver.ini import read_ini
from simplemc_swarm.driver.problem_grid import load_problems

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs" / "pso_paper"

#: The PSO columns of the paper's Table 3. Each extension is compared with the column before it.
PUBLISHED_VALUES = {
    "lcdm_desi": {"h": 0.68307, "Om": 0.2936, "Obh2": 0.02202, "chi2": 12.7190, "ncalls": 2344},
    "olcdm_desi": {
        "h": 0.66066,
        "Om": 0.2823,
        "Obh2": 0.02202,
        "Ok": 0.063,
        "chi2": 12.018,
        "ncalls": 4740,
        "dAIC": 1.298,
        "dBIC": 1.783,
    },
    "lcdm_desi_union3": {
        "h": 0.68368,
        "Om": 0.3099,
        "Obh2": 0.02202,
        "chi2": 40.982,
        "ncalls": 6600,
    },
    "cpl_desi_union3": {
        "h": 0.67331,
        "Om": 0.3378,
        "Obh2": 0.02201,
        "w": -0.637,
        "wa": -1.53,
        "chi2": 32.046,
        "ncalls": 7920,
        "dAIC": -4.936,
        "dBIC": -5.409,
    },
}
ROW_FORMATS = {
    "h": ("h", ".5f"),
    "Om": ("Om", ".4f"),
    "Obh2": ("Obh2", ".5f"),
    "Ok": ("Ok", ".3f"),
    "w": ("w", ".3f"),
    "wa": ("wa", ".2f"),
    "chi2": ("χ²", ".3f"),
    "dAIC": ("ΔAIC", ".3f"),
    "dBIC": ("ΔBIC", ".3f"),
    "ncalls": ("ncalls, our defaults", "d"),
    "paper_ncalls": ("ncalls, its settings", "d"),
}


def compute_columns(seed):
    """Return each column's values by name; ncalls covers one search, its polish and errors."""
    columns, previous = {}, None
    for name in PUBLISHED_VALUES:
        config = read_config(read_ini(CONFIG_DIRECTORY / f"{name}.ini"))
        (problem,) = load_problems(config)
        settings = config.analyses[0].analyzer.method.as_dict()
        result = sw.fit(problem, "pso", seed=seed, **settings)
        columns[name] = {
            **result.best_fit,
            "errors": result.errors,
            "chi2": result.chi2,
            "ncalls": sw.fit(problem, "pso", seed=seed, repeats=1).n_evaluations,
            "paper_ncalls": sw.fit(problem, "pso", seed=seed, repeats=1, **settings).n_evaluations,
        }
        if "dAIC" in PUBLISHED_VALUES[name]:
            columns[name] |= {"dAIC": result.aic - previous.aic, "dBIC": result.bic - previous.bic}
        previous = result
    return columns


def main(seed=1):
    computed = compute_columns(seed)
    headers = ("LCDM\nDESI", "oLCDM\nDESI", "LCDM\nDESI+Union3", "CPL\nDESI+Union3")
    table = Table("ours (paper)", *headers, box=box.SIMPLE_HEAD)
    for key, (label, spec) in ROW_FORMATS.items():
        cells = [
            f"{computed[name][key]:{spec}} ({paper[key.removeprefix('paper_')]:{spec}})"
            if key in computed[name]
            else ""
            for name, paper in PUBLISHED_VALUES.items()
        ]
        table.add_row(label, *cells)
    console = Console(width=110, highlight=False)
    console.print(table)
    console.print("The paper's ΔBIC for CPL charges one extra parameter; ours charges both.")


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:2]))
    except sw.InputError as error:
        sys.exit(f"error: {error}")

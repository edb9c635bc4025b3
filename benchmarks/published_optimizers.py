"""IMODE on CEC2020 and PEOA on its authors' demo functions, in five dimensions.

python benchmarks/published_optimizers.py [RUNS]
"""

from timing import print_table  # isort: skip

import sys

import minionpy
import numpy as np
from scipy.stats import ttest_ind_from_stats

import simplemc_swarm as sw

PUBLISHED_RUNS, SIZE, SOLVED = 30, 5, 1e-8
RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else PUBLISHED_RUNS
AS_PUBLISHED = {
    "seed": 1,
    "runs": RUNS,
    "max_evaluations": 50_000,
    "coordinates": "native",
    "polish": False,
}

#: The optimum, and the mean and standard deviation of IMODE's error (Sallam et al. 2020, Table I).
CEC2020 = {
    1: (100, 0, 0),
    2: (1100, 0.0833, 0.0889),
    3: (700, 5.148, 0),
    4: (1900, 0, 0),
    5: (1700, 0, 0),
    6: (1600, 0, 0),
    7: (2100, 0, 0),
    8: (2200, 0, 0),
    9: (2400, 0, 0),
    10: (2500, 244, 136),
}


def compute_ackley(x):
    bowl = -20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1)))
    return bowl - np.exp(np.cos(2 * np.pi * x).mean(axis=1)) + 20 + np.e


def compute_griewank(x):
    return 1 + (x**2).sum(axis=1) / 4000 - np.cos(x / np.sqrt(np.arange(1, SIZE + 1))).prod(axis=1)


def compute_salomon(x):
    radius = np.linalg.norm(x, axis=1)
    return 1 - np.cos(2 * np.pi * radius) + 0.1 * radius


def compute_periodic(x):
    return 1 + (np.sin(x) ** 2).sum(axis=1) - 0.1 * np.exp(-(x**2).sum(axis=1))


def compute_xin_she_yang_4(x):
    envelope = np.exp(-(np.sin(np.sqrt(np.abs(x))) ** 2).sum(axis=1))
    return ((np.sin(x) ** 2).sum(axis=1) - np.exp(-(x**2).sum(axis=1))) * envelope


#: Each function's half-width and minimum, which lies at the origin.
DEMOS = {
    compute_ackley: (32.768, 0),
    compute_griewank: (100, 0),
    compute_salomon: (100, 0),
    compute_periodic: (10, 0.9),
    compute_xin_she_yang_4: (10, -1),
}


def build_imode_rows():
    for number, (optimum, mean, deviation) in CEC2020.items():
        function = minionpy.CEC2020Functions(function_number=number, dimension=SIZE)
        result = sw.minimize(
            lambda x, f=function: np.array(f(x.tolist())),
            [(-100, 100)] * SIZE,
            "imode",
            **AS_PUBLISHED,
        )
        errors = np.where(result.fun - optimum > SOLVED, result.fun - optimum, 0)
        ours = errors.mean(), errors.std(ddof=1)
        # The published figures are rounded, which the floor on their spread allows for.
        test = ttest_ind_from_stats(
            *ours, RUNS, mean, max(deviation, 1e-3), PUBLISHED_RUNS, equal_var=False
        )
        published = f"{mean:.4g} ({deviation:.3g})"
        yield (
            f"F{number}",
            "{:.4g} ({:.3g})".format(*ours),
            (errors == 0).sum(),
            published,
            f"{test.pvalue:.2g}",
        )


def build_peoa_rows():
    for function, (half_width, minimum) in DEMOS.items():
        cells = [function.__name__.removeprefix("compute_")]
        for shift in (0, 0.3 * half_width):
            result = sw.minimize(
                lambda x, f=function, shift=shift: f(x - shift),
                [(-half_width, half_width)] * SIZE,
                "peoa",
                target=minimum + SOLVED,
                **AS_PUBLISHED,
            )
            cost = f"{result.nfev[result.success].mean():,.0f}" if result.success.any() else "-"
            cells += [f"{result.success.sum()}/{RUNS}", cost]
        yield cells


if __name__ == "__main__":
    print_table(("", "Our error, mean (sd)", "Solved", "Published", "Welch p"), build_imode_rows())
    print_table(("", "Solved", "Evaluations", "Solved, shifted", "Evaluations"), build_peoa_rows())

"""Time every feature through every interface, against its bare likelihood evaluations.

python benchmarks/features.py [models] [datasets] [analyzers] [interfaces] [output]
"""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.cosmology.catalog import MODELS
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.output.folder import Folder
from simplemc_swarm.output.options import OutputSettings
from simplemc_swarm.output.writers import build_result_writers

#: None of these was used in tuning: 2, 7 and 30 parameters.
SIZES = {
    "2 parameters": partial(sw.load_problem, "LCDM", "SDSS_DR16+6dFGS", prefact="pre"),
    "7": partial(
        sw.load_problem, "BA", "DESI+Dovekie+HD23+fs8+CMB", parameters={"Ok": (-0.1, 0.1)}
    ),
    "30": partial(sw.load_problem, "Binned27", "DESI_DR2+Dovekie+CMB"),
}
WITHOUT_FILES = ("DESY5", "Pantheon")


def measure_seconds(task):
    return measure_median_seconds({0: task}, rounds=3, least=0.01)[0]


def measure_bare_cost(problem):
    """Seconds per χ² in a batch, at points near the best fit."""
    best = np.array(list(sw.fit(problem, "maxlike").best_fit.values()))
    points = best + 0.02 * (
        np.random.default_rng(0).uniform(*problem.bounds.T, (2048, len(best))) - best
    )
    return measure_seconds(partial(problem.chi2, points)) / len(points)


def time_call(run):
    start_time = time.perf_counter()
    return run(), time.perf_counter() - start_time


def build_problem_rows(loaders):
    rows = []
    for name, load in loaders.items():
        try:
            problem = load()
        except sw.InputError:
            continue  # These data are outside that model's scope.
        fit = measure_seconds(partial(sw.fit, problem, seed=1))
        rows.append((measure_bare_cost(problem), name, measure_seconds(load), fit))
    cells = [
        (name, *map(format_duration, (cost, load, fit))) for cost, name, load, fit in sorted(rows)
    ]
    print_table(("", "χ² in a batch", "Loading", "`auto`"), cells)


def benchmark_models():
    names = (*MODELS, "Taylor4", "Binned20")
    build_problem_rows(
        {name: partial(sw.load_problem, name, "DESI_DR2+Dovekie+CMB") for name in names}
    )


def benchmark_datasets():
    names = [name for name in DATASETS if name not in WITHOUT_FILES]
    build_problem_rows({name: partial(sw.load_problem, "wCDM", name) for name in names})


def benchmark_analyzers():
    def first(problem):
        return problem.names[0]

    def compare_with_pede(problem):
        null = sw.load_problem("PEDE", problem.spec.datasets, prefact=problem.spec.prefact)
        return sw.significance(null, problem, 1000, seed=1)

    runs = {
        name: lambda p, name=name: sw.fit(p, name, seed=1)
        for name in ("maxlike", "auto", "pso", "imode", "peoa", "ga")
    }
    runs |= {
        name: lambda p, name=name: sw.sample(p, name, seed=1)
        for name in ("importance", "smc", "mcmc", "emcee", "nested")
    }
    runs |= {
        "emcee, 2560 walkers": lambda p: sw.sample(p, "emcee", seed=1, walkers=2560, nsamp=200),
        "bootstrap": lambda p: sw.bootstrap(p, seed=1),
        "bootstrap, 20,000": lambda p: sw.bootstrap(p, 20_000, seed=1),
        "profile": lambda p: sw.profile(p, first(p), seed=1),
        "feldman_cousins": lambda p: sw.feldman_cousins(p, first(p), n=200, seed=1),
        "significance": compare_with_pede,
        "leave_out": lambda p: sw.leave_out(p, seed=1),
        "mocks": lambda p: sw.mock_study(p, n=100, seed=1),
    }
    # 27 bins are degenerate, so that each of their refits takes thousands of evaluations.
    with_many = ("maxlike", "auto", "pso", "imode", "ga", "importance", "smc")
    problems = [load() for load in SIZES.values()]
    costs = [measure_bare_cost(problem) for problem in problems]
    print_table(("", *SIZES), [("A bare χ²", *map(format_duration, costs))])

    def build_cell(name, problem, cost):
        if len(problem.names) > 20 and name not in with_many:
            return ""
        result, seconds = time_call(partial(runs[name], problem))
        return f"{format_duration(seconds)} ({seconds / result.n_evaluations / cost:.1f}×)"

    for run in runs.values():
        run(problems[0])
    rows = ([name, *map(partial(build_cell, name), problems, costs, strict=True)] for name in runs)
    print_table(("", *SIZES), rows)


def benchmark_interfaces():
    driver = Path(__file__).resolve().parents[1] / "driver.py"
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        call = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        for name, words in (
            ("import numpy", ["-c", "import numpy"]),
            ("--version", [driver, "--version"]),
            ("list", [driver, "list"]),
        ):
            rows.append(
                (
                    f"`{name}`",
                    "",
                    "",
                    format_duration(measure_seconds(partial(call, [sys.executable, *words]))),
                )
            )
        for name in (
            "auto",
            "importance",
            "smc",
            "emcee",
            "bootstrap",
            "profile",
            "leave_out",
            "tension",
        ):
            keys = {"model": "JBP", "datasets": "DESI+Dovekie", "analyzername": name, "seed": 1}
            keys |= {"chainsdir": directory, "overwrite": True}
            Path(directory, "run.ini").write_text(
                "[custom]\n" + "\n".join(f"{k} = {v}" for k, v in keys.items())
            )
            driver_mc = sw.DriverMC(**keys)
            with_files = measure_seconds(driver_mc.executer)
            command = measure_seconds(partial(call, [sys.executable, driver, "run.ini"]))
            rows.append(
                (f"`{name}`", *map(format_duration, (driver_mc.ttime, with_files, command)))
            )
    print_table(("", "In Python", "`DriverMC`, with files", "The whole command"), rows)


def benchmark_output():
    problem = sw.load_problem("JBP", "DESI+Dovekie")
    chain, swarm = sw.sample(problem, "importance", seed=1), sw.fit(problem, "pso", seed=1)
    picks = np.arange(10**6) % len(chain.weights)
    fields = {key: getattr(chain, key)[picks] for key in ("samples", "weights", "sample_chi2")}
    long = msgspec.structs.replace(chain, **fields)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory)

        def drawn(*arguments):
            return lambda: sw.plot(*arguments).savefig(path / "figure.png")

        def write():
            writers = build_result_writers(
                long.prepare_for_output(problem, False), problem, OutputSettings(), []
            )
            Folder(path, True).publish("chain", writers)

        tasks = {
            "A chain of 10⁶ rows, with its derived columns": write,
            "Reading it back": partial(sw.load, path / "chain"),
            "`np.savetxt` of as many numbers": lambda: np.savetxt(
                path / "plain.txt", np.tile(long.samples, 4)[:, :17], "%.9g"
            ),
            "A triangle plot of 5 parameters": drawn(chain),
            "The swarm": drawn(swarm),
            "The data and the fit": drawn(chain, "data", problem),
            "The report of a sampler and a swarm": partial(
                sw.compare, [chain, swarm], path / "both", overwrite=True
            ),
        }
        drawn(swarm)()
        print_table(
            ("", "Time"),
            [(name, format_duration(time_call(task)[1])) for name, task in tasks.items()],
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_models,
            benchmark_datasets,
            benchmark_analyzers,
            benchmark_interfaces,
            benchmark_output,
        )
    }
    for part_name in sys.argv[1:] or parts:
        parts[part_name]()

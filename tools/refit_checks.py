"""Print the coverage table of docs/validation.md. It takes a few minutes."""

import numpy as np

import simplemc_swarm as sw

LEVELS, COUNT = (0.6827, 0.9545), 1000


def build_row(name, fractions):
    print(
        f"| {name} | " + " | ".join(f"{fraction:.1%}" for fraction in fractions) + " |", flush=True
    )


def check_bounded_mean(truth):
    """Each mock gets a whole analysis of its own."""
    covered = {"Feldman-Cousins": [], "profile": []}
    for seed, measured in enumerate(np.random.default_rng(1).normal(truth, 1, COUNT)):
        problem = sw.Problem.from_residuals(lambda p, x=measured: p - x, {"mu": (0, 20)})
        scan = sw.feldman_cousins(problem, "mu", n=1000, seed=seed).scan()
        for name, hits in covered.items():
            intervals = [scan.compute_interval(level, name != "profile") for level in LEVELS]
            hits.append([low <= truth <= high for low, high in intervals])
    for name, hits in covered.items():
        build_row(f"A mean of {truth}σ above its bound: {name}", np.mean(hits, axis=0))


def check_cosmology():
    problem = sw.load_problem("wCDM", "DESI_DR2+CMB")
    study = sw.mock_study(
        problem, {"w": -0.95}, "fisher, maxlike, mcmc", n=COUNT, refits=500, seed=1
    )
    for method, name in zip(study.per_mock, ("Fisher", "bootstrap", "MCMC"), strict=True):
        own = study.summary(method)["w"]
        build_row(f"w from DESI_DR2+CMB: {name}", (own["coverage_68"], own["coverage_95"]))
    build_row("w from DESI_DR2+CMB: profile", study.profile_coverage["w"])


if __name__ == "__main__":
    errors = [f"{level:.1%} ± {(level * (1 - level) / COUNT) ** 0.5:.1%}" for level in LEVELS]
    print("| Nominal | " + " | ".join(errors) + " |\n| --- | --- | --- |")
    check_cosmology()
    check_bounded_mean(0.3)

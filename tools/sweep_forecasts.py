"""Check that forecasts, with default settings, return their fiducial and its Fisher errors.

    python tools/sweep_forecasts.py [--companions A,B] [--count N] [--seed N]

Each case draws a model, a fiducial and a survey, and combines them with other data sets. Its best
fit must be the fiducial, with χ² = 0. Its errors must be those of a Fisher matrix in which the
survey is integrated by SciPy, and the other data sets are loaded without any forecast.
"""

import argparse
import sys

import numpy as np
from scipy.integrate import quad

import simplemc_swarm as sw

HUBBLE_DISTANCE = 2997.92458
#: The range of each fiducial value, by model.
SHARED_RANGES = {"Om": (0.27, 0.34), "h": (0.65, 0.72), "Obh2": (0.021, 0.0235)}
MODEL_RANGES = {
    "LCDM": {},
    "oLCDM": {"Ok": (-0.01, 0.01)},
    "wCDM": {"w": (-1.15, -0.85)},
    "waCDM": {"w": (-1.1, -0.8), "wa": (-0.6, 0.2)},
}
#: Data sets, and the choices of parameters that go with them.
COMPANIONS = {
    "bao": ("DESI_DR2", {}),
    "bbn": ("DESI_DR2+BBN+SH0ES", {}),
    "cmb": ("CMB", {}),
    "distance_priors": ("Planck2018", {}),
    "growth": ("fs8+HD+BBN", {}),
    "priors": ("DESI_DR2", {"Om": "normal 0.35 0.01", "H0": "normal 73 1"}),
    "derived_priors": ("DESI_DR2", {"rd": "normal 147.1 0.3", "Age": "normal 13.5 0.2"}),
    "supernovae": ("PantheonPlus+BBN", {}),
    "calibrated_supernovae": ("PantheonPlusSH0ES+CMB", {}),
    "spectra": ("PlanckSpectra+ACTLensing", {}),
}
#: The best fit may miss by this many σ, and the errors by this fraction.
MAX_BIAS, MAX_ERROR_DEVIATION, MAX_CHI2 = 0.02, 0.02, 1e-3


def predict_survey(values, z):
    """Return H in km/s/Mpc and D_M in Mpc. Radiation changes their slopes by under 0.2%."""
    matter, h = values["Om"], values["h"]
    curvature, w, wa = values.get("Ok", 0), values.get("w", -1), values.get("wa", 0)

    def compute_rate(z):
        dark = (1 + z) ** (3 * (1 + w + wa)) * np.exp(-3 * wa * z / (1 + z))
        squared = matter * (1 + z) ** 3 + curvature * (1 + z) ** 2
        return np.sqrt(squared + (1 - matter - curvature) * dark)

    comoving = np.array([quad(lambda x: 1 / compute_rate(x), 0, end)[0] for end in z])
    transverse = comoving * np.sinc(np.emath.sqrt(-curvature) * comoving / np.pi).real
    return np.concatenate((100 * h * compute_rate(z), HUBBLE_DISTANCE / h * transverse))


def compute_expected_errors(companion, truth, z, relative_error, correlation):
    """Return the Fisher errors at `truth`, by name. `companion` is the problem on the real data."""
    names = companion.names
    point = np.array([truth[name] for name in names])
    steps = 1e-5 * np.ptp(companion.bounds, axis=1)
    whitening = np.linalg.inv(
        np.linalg.cholesky(np.kron([[1, correlation], [correlation, 1]], np.eye(len(z))))
    )

    def compute_rows(at):
        survey = np.log(predict_survey(dict(zip(names, at, strict=True)), z)) / relative_error
        return np.concatenate((whitening @ survey, companion.compute_rows(at[:, None])[:, 0]))

    differences = [
        compute_rows(point + step) - compute_rows(point - step) for step in np.diag(steps)
    ]
    jacobian = np.array(differences) / (2 * steps[:, None])
    return dict(zip(names, np.sqrt(np.linalg.inv(jacobian @ jacobian.T).diagonal()), strict=True))


def check_case(companion_name, seed):
    """Return a line for each way in which the forecast differs from its exact answer."""
    rng, (datasets, parameters) = np.random.default_rng(seed), COMPANIONS[companion_name]
    model = list(MODEL_RANGES)[seed % len(MODEL_RANGES)]
    # The emulator covers only Planck's ω_b, ω_c and θ*, which the default fiducial then has.
    ranges = ({} if companion_name == "spectra" else SHARED_RANGES) | MODEL_RANGES[model]
    fiducial = {name: rng.uniform(*limits) for name, limits in ranges.items()}
    z = np.sort(rng.uniform(0.2, 2.5, rng.integers(5, 10)))
    relative_error, correlation = rng.uniform(0.002, 0.01), rng.uniform(-0.5, 0.5)
    options = {
        "forecast": "H, DM",
        "z": z.tolist(),
        "errors": f"{100 * relative_error}%",
        "correlation": correlation,
        "fiducial": " ".join((model, *(f"{name}={value}" for name, value in fiducial.items()))),
    }
    problem = sw.load_problem(
        model, f"Future+{datasets}", parameters=parameters, dataset_options={"Future": options}
    )
    result, truth = sw.fit(problem, seed=seed), problem.spec.fiducial_values | fiducial
    companion = sw.load_problem(model, datasets, parameters=parameters)
    errors = compute_expected_errors(companion, truth, z, relative_error, correlation)
    failures = [] if result.converged else [f"not converged: {result.warnings}"]
    if result.chi2 > MAX_CHI2:
        failures.append(f"expected χ² = 0, got {result.chi2:.3g}")
    for name, expected in errors.items():
        value, error = result.best_fit[name], result.errors[name] or np.inf
        if (
            abs(value - truth[name]) > MAX_BIAS * expected
            or abs(error / expected - 1) > MAX_ERROR_DEVIATION
        ):
            failures.append(
                f"{name}: expected {truth[name]:.5g} ± {expected:.3g}, "
                f"got {value:.5g} ± {error:.3g}"
            )
    return [f"{companion_name}, {model}, seed {seed}: {line}" for line in failures]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--companions", default=",".join(COMPANIONS))
    parser.add_argument("--count", type=int, default=12, help="cases with each companion")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names, failure_count = options.companions.split(","), 0
    for name in names:
        for seed in range(options.seed, options.seed + options.count):
            failures = check_case(name, seed)
            failure_count += bool(failures)
            for line in failures:
                print(line, flush=True)
    print(f"{failure_count} of {len(names) * options.count} cases disagree")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())

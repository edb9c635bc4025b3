"""Compare fits, posteriors and ln Z of generated Cobaya inputs with independent answers.

    python tools/sweep_cobaya_inputs.py [--seeds N] [--first-seed N] [--kinds A,B] [--sampler NAME]

A case is a kind and a seed. It draws the location and scale of its parameters, the width of their
priors, and `ref` and `proposal` from far below the errors to far above. The expected values come
from a closed form or from quadrature. The exit status is 1 if any result differs or is unconverged.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import simplemc_swarm as sw

GRID_SIZE = 200_001


class Case(NamedTuple):
    """A Cobaya input, the `parameters` argument of `load_cobaya`, and the expected results."""

    info: dict[str, Any]
    overrides: dict[str, Any]
    mean: np.ndarray
    standard_deviation: np.ndarray
    log_evidence: float
    #: From the Hessian at the posterior's maximum; None where a bound is close to that.
    fit_errors: np.ndarray | None
    basin_count: int = 1
    period: float | None = None


def draw_start(rng, center, sigma):
    """Return a parameter's `ref` and `proposal`: none, a point or a distribution."""
    reference = float(center + sigma * rng.normal())
    width = float(sigma * 10 ** rng.uniform(-4, 2))
    distribution = {"dist": "norm", "loc": reference, "scale": width}
    return [{}, {"ref": reference, "proposal": width}, {"ref": distribution}][
        rng.choice(3, p=(0.2, 0.4, 0.4))
    ]


def build_info(compute_log_likelihood, params):
    """Return an input whose likelihood takes the vector of the parameters, in their order."""

    def call_likelihood(**values):
        return float(compute_log_likelihood(np.array([values[name] for name in params])))

    likelihood = {"external": call_likelihood, "input_params": list(params)}
    return {"likelihood": {"generated": likelihood}, "params": params}


def draw_uniform_params(rng, centers, sigmas, min_half_width):
    """Return `params` with flat priors, 1 to 10⁵ times ± `min_half_width` σ, and ln(widths)."""
    half_widths = sigmas * min_half_width * 10 ** (5 * rng.random() ** 2 * rng.random((2, 1)))
    lows, highs = (centers - half_widths[0]).tolist(), (centers + half_widths[1]).tolist()
    params = {
        f"x{index}": {"prior": {"min": low, "max": high}} | draw_start(rng, center, sigma)
        for index, (low, high, center, sigma) in enumerate(
            zip(lows, highs, centers, sigmas, strict=True)
        )
    }
    return params, np.log(half_widths.sum(axis=0))


def generate_gaussian(rng, has_fixed_parameter=False, has_excluded_corner=False):
    """Return a correlated Gaussian in 2 to 4 dimensions."""
    size = int(rng.integers(2, 5))
    sigmas = 10 ** rng.uniform(-3, 2, size)
    mean = sigmas * rng.normal(0, 30, size)
    rotation = stats.ortho_group.rvs(size, random_state=rng)
    shape = (rotation * 10 ** rng.uniform(-3, 0, size)) @ rotation.T
    scales = sigmas / np.sqrt(shape.diagonal())
    precision = np.linalg.inv(shape) / np.outer(scales, scales)
    params, log_widths = draw_uniform_params(rng, mean, sigmas, 10)
    info = build_info(lambda x: -(x - mean) @ precision @ (x - mean) / 2, params)
    free = slice(int(has_fixed_parameter), None)
    covariance = np.linalg.inv(precision[free, free])
    log_evidence = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2 - log_widths[free].sum()
    if has_excluded_corner:
        # The external prior excludes a triangle that ends 7σ below the mean of x0.
        (low0, high0), (low1, high1) = (params[name]["prior"].values() for name in ("x0", "x1"))
        corner = (mean[0] - 7 * sigmas[0] - low0) / (high0 - low0)
        info["prior"] = {
            "corner": f"lambda x0, x1: 0.0 if (x0 - {low0}) / {corner * (high0 - low0)} "
            f"+ ({high1} - x1) / {high1 - low1} > 1 else -np.inf"
        }
        log_evidence -= np.log1p(-corner / 2)
    errors = np.sqrt(covariance.diagonal())
    overrides = {"x0": float(mean[0])} if has_fixed_parameter else {}
    return Case(info, overrides, mean[free], errors, log_evidence, errors)


def generate_two_modes(rng):
    """Two Gaussians of different weight and width, 15 to 300 σ apart, with `ref` near one."""
    size = int(rng.integers(1, 4))
    sigmas = 10 ** rng.uniform(-2, 1, size)
    widths = np.array([sigmas, sigmas * rng.uniform(0.8, 1.25)])
    distance = 15 * 20 ** rng.random()
    direction = rng.normal(size=size)
    centers = np.array([0 * sigmas, distance * sigmas * direction / np.linalg.norm(direction)])
    weights = rng.dirichlet((4, 4))
    log_heights = np.log(weights) - np.log(np.sqrt(2 * np.pi) * widths).sum(axis=1)
    params, log_widths = draw_uniform_params(rng, centers[0], sigmas, distance + 10)
    info = build_info(
        lambda x: np.logaddexp(*log_heights - (((x - centers) / widths) ** 2).sum(axis=1) / 2),
        params,
    )
    mean = weights @ centers
    deviation = np.sqrt(weights @ ((centers - mean) ** 2 + widths**2))
    return Case(info, {}, mean, deviation, -log_widths.sum(), widths[log_heights.argmax()], 2)


def integrate_posterior(grid, log_prior, log_likelihood):
    """Return the mean, σ, ln Z and fit error of a posterior on a uniform `grid` over its prior."""
    log_posterior = log_prior + log_likelihood
    weights = np.exp(log_posterior - log_posterior.max())
    mean = np.average(grid, weights=weights, keepdims=True)
    deviation = np.sqrt(np.average((grid - mean) ** 2, weights=weights, keepdims=True))
    peak, error = int(log_posterior.argmax()), None
    if min(grid[peak] - grid[0], grid[-1] - grid[peak]) > deviation[0]:
        curvature = -np.diff(log_posterior[peak - 1 : peak + 2], 2) / (grid[1] - grid[0]) ** 2
        error = curvature**-0.5
    return mean, deviation, logsumexp(log_posterior) - logsumexp(log_prior), error


def generate_shaped_prior(rng, prior_kind, is_narrowed=False):
    """Return a Gaussian likelihood of one parameter, under a prior that is not flat."""
    scale = float(10 ** rng.uniform(-2, 2))
    center, sigma = scale * rng.uniform(2.5, 4), scale * rng.uniform(0.1, 0.4)
    low, high, external = scale, 6 * scale, {}
    density = stats.norm(3 * scale, scale)
    prior = {"dist": "norm", "loc": 3 * scale, "scale": scale}
    match prior_kind:
        case "normal":
            low, high = -3 * scale, 9 * scale
        case "truncated":
            prior |= {"dist": "truncnorm", "min": low, "max": high}
        case "log_uniform":
            low, high = scale / 10, 100 * scale
            prior, density = (
                {"dist": "loguniform", "a": low, "b": high},
                stats.loguniform(low, high),
            )
        case "external":
            low, high = -200 * scale, 300 * scale
            prior = {"min": low, "max": high}
            external = {"prior": {"shape": f"lambda x0: 7 - (x0 / {scale} - 3) ** 2 / 2"}}
    overrides = {}
    if is_narrowed:
        low, high = float(center - sigma * rng.uniform(0.5, 3)), 5.5 * scale
        overrides = {"x0": (low, high)}
    params = {"x0": {"prior": prior} | draw_start(rng, center, sigma)}
    info = build_info(lambda x: -(((x[0] - center) / sigma) ** 2) / 2, params) | external
    grid = np.linspace(low, high, GRID_SIZE)
    log_likelihood = -(((grid - center) / sigma) ** 2) / 2
    return Case(info, overrides, *integrate_posterior(grid, density.logpdf(grid), log_likelihood))


def generate_periodic(rng):
    """Return a von Mises likelihood whose peak lies near the ends of the period."""
    period, low = float(10 ** rng.uniform(-1, 2)), float(rng.normal())
    sigma = period * rng.uniform(0.01, 0.06)
    center = low + sigma * rng.normal()
    frequency = 2 * np.pi / period

    def compute_log_likelihood(x):
        return (np.cos(frequency * (x[0] - center)) - 1) / (frequency * sigma) ** 2

    entry = {"prior": {"min": low, "max": low + period}, "periodic": True}
    info = build_info(compute_log_likelihood, {"x0": entry | draw_start(rng, center, sigma)})
    grid = center + period * np.linspace(-0.5, 0.5, GRID_SIZE)
    expected = integrate_posterior(grid, 0 * grid, compute_log_likelihood([grid]))
    return Case(info, {}, *expected, period=period)


GENERATORS = {
    "gaussian": generate_gaussian,
    "fixed": partial(generate_gaussian, has_fixed_parameter=True),
    "excluded_corner": partial(generate_gaussian, has_excluded_corner=True),
    "two_modes": generate_two_modes,
    "periodic": generate_periodic,
} | {
    f"{prefix}{kind}": partial(generate_shaped_prior, prior_kind=kind, is_narrowed=bool(prefix))
    for prefix in ("", "narrowed_")
    for kind in ("normal", "truncated", "log_uniform", "external")
}


def find_mismatches(
    kind: str, seed: int, sampler: str = "importance", **keys: Any
) -> Iterator[str]:
    """Yield a line for each result of a case that is unconverged or differs from its answer."""
    case = GENERATORS[kind](np.random.default_rng([seed, *kind.encode()]))
    problem = sw.load_cobaya(case.info, parameters=case.overrides)
    fit = sw.fit(problem, seed=seed)
    posterior = sw.sample(problem, sampler, seed=seed, **keys)
    for result in (fit, posterior):
        if not result.converged:
            yield f"{result.analyzer} did not converge: {result.warnings}"
    errors = np.array(list(fit.errors.values()), dtype=float)
    if case.fit_errors is not None and not np.allclose(errors, case.fit_errors, rtol=0.01, atol=0):
        yield f"fit errors: expected {case.fit_errors}, got {errors} with status {fit.status}"
    if len(fit.basins) != case.basin_count:
        yield f"basins: expected {case.basin_count}, got {len(fit.basins)}"
    tolerance = 5 / np.sqrt(posterior.ess)
    offsets = np.array(list(posterior.mean.values())) - case.mean
    if case.period:
        offsets = (offsets + case.period / 2) % case.period - case.period / 2
    if (np.abs(offsets) > tolerance * case.standard_deviation).any():
        yield f"mean: expected {case.mean}, got {posterior.mean}"
    deviations = list(posterior.errors.values())
    if not np.allclose(deviations, case.standard_deviation, rtol=tolerance, atol=0):
        yield f"standard deviation: expected {case.standard_deviation}, got {deviations}"
    if (log_evidence := posterior.log_evidence) is not None:
        error = posterior.log_evidence_error
        if abs(log_evidence - case.log_evidence) > 4 * error + 0.002:
            yield f"ln Z: expected {case.log_evidence:.3f}, got {log_evidence:.3f} ± {error:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=10, help="the number of cases of each kind")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--kinds", default=",".join(GENERATORS))
    parser.add_argument("--sampler", default="importance")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cases = list(itertools.product(seeds, options.kinds.split(",")))
    failure_count = 0
    for seed, kind in cases:
        try:
            mismatches = list(find_mismatches(kind, seed, options.sampler))
        except (sw.FitError, sw.InputError) as error:
            mismatches = [repr(error)]
        print(f"{kind}, seed {seed}", *mismatches, sep="\n  MISMATCH ", flush=True)
        failure_count += bool(mismatches)
    print(f"{failure_count} of {len(cases)} cases have a mismatch")
    return int(failure_count > 0)


if __name__ == "__main__":
    raise SystemExit(main())

"""Run every model on the usual data with no options, and flag what the results leave unexplained.

    python tools/sweep_defaults.py [--models A,B] [--data X,Y] [--seed N] [--nproc N] [--timeout S]

Each case goes through auto, pso, importance, emcee, profile and bootstrap, with the default bounds
and again with much wider ones. Two numbers that should agree are flagged if they do not, unless a
result says so itself: by not converging, by giving no error, or by quoting a limit.
"""

import argparse
import itertools
import signal
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import NamedTuple

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.cosmology.catalog import MODELS

MODEL_NAMES = (*MODELS, "Taylor2", "Binned3")
DATA = (
    "DESI_DR2",
    "DESI_DR2+BBN",
    "DESI_DR2+CMB",
    "DESI+Union3",
    "DESI_DR2+CMB+PantheonPlus",
    "DESI_DR2+PantheonPlusSH0ES",
    "Union3",
    "HD+fs8",
)
#: Monte Carlo results agree within this shift in σ, and this ratio of widths.
SHIFT, RATIO = 0.2, 1.15


class Results(NamedTuple):
    auto: sw.FitResult
    pso: sw.FitResult
    importance: sw.SampleResult
    emcee: sw.SampleResult
    profile: object
    bootstrap: sw.SampleResult


def run_all(problem, seed):
    return Results(
        sw.fit(problem, seed=seed),
        sw.fit(problem, "pso", seed=seed),
        sw.sample(problem, "importance", seed=seed),
        sw.sample(problem, "emcee", seed=seed),
        sw.profile(problem, seed=seed),
        sw.bootstrap(problem, seed=seed),
    )


def widen_bounds(problem):
    """Five times each default range, within what is physical and what r_d is tested for."""
    choices = {}
    for p in problem.parameters:
        if p.reach:
            margin = 2 * (p.high - p.low)
            choices[p.name] = (max(p.low - margin, p.reach[0]), min(p.high + margin, p.reach[1]))
    return choices


def compute_offset(result, name, value, other):
    period = result.settings["periods"].get(name)
    return (
        abs(np.remainder(value - other + period / 2, period) - period / 2)
        if period
        else abs(value - other)
    )


def is_on_bound(result):
    return any("bound" in reason for reason in result.status.values())


def compare_fits(first, second):
    """Equal minima; and equal values and errors, wherever both quote an error."""
    if not (first.converged and second.converged):
        return
    if abs(first.chi2 - second.chi2) > 0.01:
        if not is_on_bound(max(first, second, key=lambda result: result.chi2)):
            yield f"χ² {first.chi2:.3f} against {second.chi2:.3f}"
        return
    has_competing_minimum = any(
        "another minimum" in text for text in first.warnings + second.warnings
    )
    for name, error in first.errors.items():
        other = second.errors[name]
        if (
            error
            and other
            and not (has_competing_minimum or is_on_bound(first) or is_on_bound(second))
        ):
            shift = compute_offset(first, name, first.best_fit[name], second.best_fit[name])
            if shift > 0.05 * error or not 1 / 1.05 < error / other < 1.05:
                yield f"{name} {first.quote(name)} against {second.quote(name)}"


def compare_samples(first, second):
    """Equal means and widths, wherever both quote them."""
    if not (first.converged and second.converged):
        return
    cut = " ".join(text for text in first.warnings + second.warnings if "is cut by" in text)
    same_prior = first.settings["bounds"] == second.settings["bounds"]
    for name, error in first.errors.items():
        other = second.errors[name]
        # Refits that end on the wider bounds, which are the user's, make another estimator.
        is_held = not same_prior and second.diagnostics.get("on_bound", {}).get(name, 0) > 0
        is_cut = not same_prior and name in cut.replace(",", " ").split()
        if is_held or is_cut:
            continue
        if name in first.limits and name in second.limits:
            # The moments of a limit's long tail are noisy, and are not quoted.
            one, two = first.limits[name], second.limits[name]
            ends = [(a, b) for a, b in ((one.lower, two.lower), (one.upper, two.upper)) if a and b]
            if any(abs(a - b) > 2 * SHIFT * error for a, b in ends):
                yield f"{name} {one} against {two}"
        elif error and other:
            shift = compute_offset(first, name, first.mean[name], second.mean[name])
            if shift > SHIFT * error or not 1 / RATIO < error / other < RATIO:
                means = first.mean[name], second.mean[name]
                yield f"{name} {means[0]:.4g} ± {error:.3g} against {means[1]:.4g} ± {other:.3g}"


def compare_profiles(first, second):
    """Equal ends of the 95% intervals, wherever both are closed, and the second met no bound."""
    bounds = second.settings["bounds"]
    for name in first.values if first.converged and second.converged else ():
        one, other = first.interval(0.95, name), second.interval(0.95, name)
        scan = second.scan(name)
        for end in (0, 1):
            nearest = np.argsort(np.abs(scan.axes[0] - other[end]))[:3]
            held = any(np.isin(scan.points[key][nearest], bounds[key]).any() for key in bounds)
            if not (one.open[end] or other.open[end] or held):
                width = min(np.ptp(one), np.ptp(other))
                if compute_offset(first, name, one[end], other[end]) > 0.03 * width:
                    yield f"{name} {one} against {other}"


def compare_methods(results):
    """Where a profile is a parabola and nothing warns, every method must give its error."""
    fit, profile = results.auto, results.profile
    if not profile.converged or abs(profile.chi2 - fit.chi2) > 0.01:
        yield from (
            [f"profile χ² {profile.chi2:.3f}"] if profile.converged and fit.converged else []
        )
        return
    for name, error in fit.errors.items():
        intervals = [profile.interval(level, name) for level in (0.6827, 0.9545)]
        if not error or any(any(each.open) or len(each.pieces) > 1 for each in intervals):
            continue
        reaches = np.abs(np.subtract(intervals, profile.values[name])) / [[1], [2]]
        if reaches.max() < 1.05 * reaches.min():
            for result in (fit, results.importance, results.emcee, results.bootstrap):
                quoted = None if result.format_status(name) else result.errors[name]
                if quoted and not result.warnings and not 1 / 1.3 < quoted / reaches.mean() < 1.3:
                    yield f"{result.analyzer} {name} ± {quoted:.3g} against {reaches.mean():.3g}"


def find_disagreements(model, data, seed=1):
    """Every unexplained disagreement of one case; None if the case is refused."""
    try:
        problem = sw.load_problem(model, data)
    except sw.InputError:
        return None
    default = run_all(problem, seed)
    wide = run_all(sw.load_problem(model, data, parameters=widen_bounds(problem)), seed)
    found = {
        "auto, pso": compare_fits(default.auto, default.pso),
        "importance, emcee": compare_samples(default.importance, default.emcee),
        "methods": compare_methods(default),
        "wide auto": compare_fits(default.auto, wide.auto),
        "wide pso": compare_fits(default.pso, wide.pso),
        "wide importance": compare_samples(default.importance, wide.importance),
        "wide emcee": compare_samples(default.emcee, wide.emcee),
        "wide profile": compare_profiles(default.profile, wide.profile),
        "wide bootstrap": compare_samples(default.bootstrap, wide.bootstrap),
    }
    unconverged = [result.analyzer for result in default if not result.converged]
    return [f"{pair}: {text}" for pair, texts in found.items() for text in texts], unconverged


class CaseTimeout(BaseException):
    """It is no `Exception`, so that the code under test cannot catch it."""


def raise_timeout(*_):
    raise CaseTimeout


def run_case(case, timeout):
    """Return the case, its disagreements and its CPU time, which `timeout` limits."""
    start_time = time.process_time()
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        found = find_disagreements(*case)
    except CaseTimeout as error:
        analyzer = traceback.extract_tb(error.__traceback__)[2].line
        found = [f"timed out in {analyzer}"], []
    except Exception as error:
        found = [f"failed: {error!r}"], []
    signal.setitimer(signal.ITIMER_PROF, 0)
    return case, found, time.process_time() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", default=",".join(MODEL_NAMES))
    parser.add_argument("--data", default=",".join(DATA))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=0, help="CPU seconds of a case; 0 is none")
    options = parser.parse_args()
    cases = itertools.product(options.models.split(","), options.data.split(","), [options.seed])
    n_cases = n_flagged = n_unconverged = 0
    with ProcessPoolExecutor(options.nproc) as pool:
        for future in as_completed(
            [pool.submit(run_case, case, options.timeout) for case in cases]
        ):
            (model, data, _), found, seconds = future.result()
            if found is None:
                print(f"{model} on {data}: refused")
                continue
            texts, unconverged = found
            note = f"; not converged: {', '.join(unconverged)}" if unconverged else ""
            print(f"{model} on {data}: {seconds:.0f} s{note}", *texts, sep="\n  FLAG ", flush=True)
            n_cases, n_flagged = n_cases + 1, n_flagged + bool(texts)
            n_unconverged += len(unconverged)
    print(f"{n_flagged} of {n_cases} cases flagged; {n_unconverged} results did not converge")
    return n_flagged


if __name__ == "__main__":
    raise SystemExit(bool(main()))

"""Fit r_d, r* and z* to CAMB, and rewrite cosmology/calibration.py.

    pip install -e ".[dev]" && python tools/calibrate_early_universe.py

It takes about three minutes, and prints the errors on points that the fit did not see.
"""

from pathlib import Path

import camb
import numpy as np

from simplemc_swarm.core.parameters import Parameter, ParameterSpace
from simplemc_swarm.cosmology import calibration, recombination, relics, sound_horizon
from simplemc_swarm.cosmology.catalog import MODELS
from simplemc_swarm.cosmology.expansion import prepare_e_squared
from simplemc_swarm.cosmology.sound_horizon import FEATURES, GUARDS, TESTED_RANGES


def compute_density(a, early_w, wa, onset):
    """CPL dark energy with w + wa = `early_w`, which is dust before the scale factor `onset`.

    The onset varies the shape of H(z). It also spares CAMB the seconds that it takes over CPL with
    w + wa > 0.1, whose integrands are not smooth at a = 0.
    """
    return a**-3 * ((a + onset) / (1 + onset)) ** (-3 * early_w) * np.exp(-3 * wa * (1 - a))


def compute_dark_energy(x, space):
    w, wa, onset = (space.row[name] for name in ("w", "wa", "onset"))
    return lambda table: compute_density(np.exp(-x), table[w] + table[wa], table[wa], table[onset])


MODEL = MODELS["owaCDM"]._replace(dark_energy=compute_dark_energy)
SPACE = ParameterSpace(
    p._replace(free=True)
    for p in (*MODEL.get_all_parameters("phy"), Parameter("onset", 0, 0, 1, ""))
)
#: The scale factor at which the draws set the share of early dark energy.
RECOMBINATION = 1 / 1100
#: The largest h E there, 30 times the real one.
FASTEST = 4.7e5
#: The span of each feature in the draws below. sound_horizon.py gives NaN beyond.
RANGES = TESTED_RANGES | {
    "mnu": sound_horizon.EFFECTIVE_MASS_RANGE,
    "rate": (8.65, 13.1),
    "slope": (1.1, 2.1),
    "curvature": (-0.12, 0.25),
    "log_baryons": tuple(np.log(TESTED_RANGES["Obh2"]).tolist()),
    "roughness": (-0.011, 0.011),
    "last_roughness": (-0.011, 0.011),
}
FEATURE_RANGES = [RANGES[name] for name in (*FEATURES, *GUARDS)]
#: The number of terms in each fit.
WIDTHS = {"R_DRAG": 20, "R_STAR": 24, "Z_STAR": 24}
#: Keeps the terms gentle, so that the fits stay tame between the samples.
RIDGE = 3e-5


def compute_camb_derived(Om, Obh2, h, w=-1.0, wa=0.0, Ok=0.0, mnu=0.06, Nnu=3.044, onset=0.0):
    """r_d, r*, z* and θ*; NaN where CAMB has no answer or there is no dark matter.

    Lengths are in Mpc. See `compute_density` for `onset`.
    """
    parameters = camb.CAMBparams()
    parameters.set_cosmology(H0=100 * h, ombh2=Obh2, omch2=0.1, omk=Ok, mnu=mnu, nnu=Nnu)
    parameters.omch2 = Om * h**2 - Obh2 - parameters.omnuh2
    if parameters.omch2 <= 0:
        return np.full(4, np.nan)
    # set_dark_energy refuses w + wa > 0, which troubles the perturbations but not the background.
    parameters.DarkEnergy = camb.dark_energy.DarkEnergyPPF()
    parameters.DarkEnergy.w, parameters.DarkEnergy.wa = w, wa
    if onset:
        a = np.geomspace(1e-9, 1, 600)
        parameters.DarkEnergy.set_w_a_table(a, (w + wa) * a / (a + onset) - wa * a)
    try:
        derived = camb.get_background(parameters).get_derived_params()
    except camb.CAMBError:
        return np.full(4, np.nan)
    return np.array(
        [*(derived[k] for k in ("rdrag", "rstar", "zstar")), derived["thetastar"] / 100]
    )


def draw_spread(rng, count, low, high):
    """Draws that crowd towards both ends, where a fit is otherwise at its worst."""
    return low + (high - low) * rng.beta(0.6, 0.6, count)


def draw_log_spread(rng, count, low, high):
    return np.exp(draw_spread(rng, count, np.log(low), np.log(high)))


def draw_cpl(rng, count):
    """w + wa < 0. Every other point has it so near 0 that dark energy matters at recombination."""
    early = np.arange(count) % 2 == 0
    w = np.where(early, 1 - 3 * rng.random(count) ** 2, rng.uniform(-3, 1, count))
    return {"w": w, "wa": -w - np.where(early, 0.6 * rng.random(count) ** 3, 5 * rng.random(count))}


def draw_typical(rng, count):
    """Like every draw, a row of `count` values for each argument of `compute_camb_derived`."""
    return draw_cpl(rng, count) | {
        "Om": draw_spread(rng, count, 0.1, 0.5),
        "Obh2": rng.uniform(0.02, 0.025, count),
        "h": draw_spread(rng, count, 0.4, 0.9),
        "Ok": rng.uniform(-0.3, 0.3, count),
        "mnu": rng.random(count) ** 3,
        "Nnu": rng.uniform(3, 3.1, count),
    }


def draw_near(rng, count):
    """ω_b and ω_b + ω_c within 5σ of the CMB prior."""
    values = draw_typical(rng, count)
    h, matter = rng.uniform(0.54, 0.9, count), rng.uniform(0.136, 0.148, count)
    Om = (matter + relics.compute_massive_neutrino_density(1.0, values["mnu"])) / h**2
    return values | {"Om": Om, "Obh2": rng.uniform(0.0215, 0.023, count), "h": h}


def draw_real(rng, count):
    values = draw_near(rng, count)
    w = rng.uniform(-2, 0, count)
    return values | {
        "Om": rng.uniform(0.137, 0.149, count) / values["h"] ** 2,
        "w": w,
        "wa": rng.uniform(-3, -0.5, count) - w,
        "mnu": np.full(count, 0.06),
        "Nnu": np.full(count, relics.STANDARD_NEFF),
    }


def draw_wide(rng, count):
    return draw_cpl(rng, count) | {
        "Om": np.where(
            rng.random(count) < 0.5,
            draw_log_spread(rng, count, 0.01, 2),
            draw_spread(rng, count, 0.01, 2),
        ),
        "Obh2": draw_log_spread(rng, count, *TESTED_RANGES["Obh2"]),
        "h": draw_spread(rng, count, 0.2, 1.5),
        "Ok": rng.uniform(-0.5, 0.5, count),
        "mnu": TESTED_RANGES["mnu"][1] * draw_spread(rng, count, 0, 1) ** 3,
        "Nnu": draw_spread(rng, count, *TESTED_RANGES["Nnu"]),
    }


def draw_sparse(rng, count):
    """So little matter that dark energy overtakes radiation at recombination: H(z) bends most."""
    values, w = draw_wide(rng, count), rng.uniform(0.5, 1.1, count)
    return values | {
        "Om": draw_log_spread(rng, count, 0.01, 0.1),
        "Obh2": draw_log_spread(rng, count, TESTED_RANGES["Obh2"][0], 0.02),
        "h": rng.uniform(0.7, 1.5, count),
        "mnu": values["mnu"] / 10,
        "w": w,
        "wa": -w - rng.uniform(0, 0.6, count),
    }


def compute_rate_without_dark_energy(values):
    """h E at recombination without dark energy."""
    h = values["h"]
    hot = relics.compute_excess_density(
        np.full_like(h, 1 / RECOMBINATION), values["mnu"], values["Nnu"]
    )
    return np.sqrt(values["Om"] * h**2 / RECOMBINATION**3 + hot)


def add_early_energy(values, early_w, speedup, onset):
    """Set w + wa to `early_w`, and wa so that H at recombination is `speedup` times as large.

    Curvature gives dark energy the sign that this needs; its size today does not matter.
    """
    today = np.where(speedup > 1, 0.5, -0.01)
    growth = (
        (speedup**2 - 1) * (compute_rate_without_dark_energy(values) / values["h"]) ** 2 / today
    )
    wa = -np.log(growth / compute_density(RECOMBINATION, early_w, 0, onset)) / (
        3 * (1 - RECOMBINATION)
    )
    return values | {"w": early_w - wa, "wa": wa, "Ok": 1 - values["Om"] - today, "onset": onset}


def draw_early(rng, count):
    early_w, speedup = draw_spread(rng, count, -0.3, 0.5), draw_spread(rng, count, 0.75, 1.25)
    onset = draw_log_spread(rng, count, 1e-5, 1e-3)
    return add_early_energy(draw_wide(rng, count), early_w, speedup, onset)


def draw_dominant(rng, count):
    values = draw_wide(rng, count)
    rate = compute_rate_without_dark_energy(values)
    speedup = draw_log_spread(rng, count, 1.2, FASTEST / rate)
    early_w, onset = draw_spread(rng, count, -0.3, 0.4), draw_log_spread(rng, count, 1e-4, 1e-3)
    return add_early_energy(values, early_w, speedup, onset)


def draw_stiff(rng, count):
    """Plain CPL with w + wa > 0. It is slow in CAMB, so it only checks the fit."""
    early_w, speedup = rng.uniform(0, 0.3, count), draw_spread(rng, count, 0.8, 1.2)
    return add_early_energy(draw_wide(rng, count), early_w, speedup, np.zeros(count))


#: Each kind of point: how to draw it, how many, and its weight in the fit.
KINDS = {
    "CMB prior, late dark energy": (draw_real, 600, 30.0),
    "CMB prior, any w + wa < 0": (draw_near, 1200, 6.0),
    "usual parameters": (draw_typical, 2400, 3.0),
    "whole range, w + wa < 0": (draw_wide, 8000, 1.0),
    "whole range, H changed by 25%": (draw_early, 6000, 0.7),
    "whole range, H up to 30 times the real one": (draw_dominant, 2500, 0.5),
    "whole range, 0 < w + wa < 0.3, H changed by 20%": (draw_stiff, 120, 0.0),
    "little matter, w near 1": (draw_sparse, 1000, 0.7),
}


def sample(rng, draw, count):
    """Return the table of the draws that CAMB can solve, and its r_d, r* and z*, (3, n)."""
    values = {"onset": np.zeros(count)} | draw(rng, count)
    truth = np.array(
        [
            compute_camb_derived(**{name: row[i] for name, row in values.items()})[:3]
            for i in range(count)
        ]
    ).T
    known = np.isfinite(truth[0])
    return SPACE.build_table(np.array([values[p.name][known] for p in SPACE.free])), truth[:, known]


def fit_terms(rng, inputs, target, weight, width, steps=1000):
    """Rows (c, *k) of Σ c tanh(k · inputs), by Levenberg-Marquardt. `inputs` is (d, n)."""

    def evaluate(terms):
        hidden = np.tanh(terms[:, 1:] @ inputs)
        residuals = weight * (terms[:, 0] @ hidden - target)
        return hidden, residuals, residuals @ residuals + RIDGE**2 * np.sum(terms**2)

    terms = rng.normal(0, 0.4, (width, 1 + len(inputs)))
    terms[:, 0] *= 0.01
    hidden, residuals, cost = evaluate(terms)
    damping, jacobian = 1.0, np.empty((*terms.shape, len(target)))
    for _ in range(steps):
        jacobian[:, 0] = weight * hidden
        np.multiply((weight * terms[:, :1] * (1 - hidden**2))[:, None], inputs, out=jacobian[:, 1:])
        flat = jacobian.reshape(terms.size, -1)
        normal, gradient = flat @ flat.T, flat @ residuals + RIDGE**2 * terms.ravel()
        for _ in range(30):
            damped = normal + (damping + RIDGE**2) * np.eye(terms.size)
            trial = terms - np.linalg.solve(damped, gradient).reshape(terms.shape)
            # The c enter linearly. Solving for them makes far longer steps succeed.
            basis = weight * np.tanh(trial[:, 1:] @ inputs)
            gram = basis @ basis.T + RIDGE**2 * np.eye(width)
            trial[:, 0] = np.linalg.solve(gram, basis @ (weight * target))
            outcome = evaluate(trial)
            if outcome[2] < cost:
                terms, (hidden, residuals, cost), damping = trial, outcome, damping / 3
                break
            damping *= 4
        else:
            break
    return terms


def write(fits):
    tuples = {"FEATURE_RANGES": FEATURE_RANGES}
    for name, terms in fits.items():
        tuples[name] = [tuple(row) for row in terms.tolist()]
    Path(calibration.__file__).write_text(
        f'"""Written by tools/calibrate_early_universe.py from CAMB {camb.__version__}."""\n\n'
        + "".join(
            f"{name} = (\n" + "".join(f"    {item},\n" for item in items) + ")\n"
            for name, items in tuples.items()
        )
    )


def main():
    rng = np.random.default_rng(1)
    tables, truths = zip(*(sample(rng, draw, n) for draw, n, _ in KINDS.values()), strict=True)
    kind = np.repeat(np.arange(len(KINDS)), [table.shape[1] for table in tables])
    table, (r_drag, r_star, z_star) = np.hstack(tables), np.hstack(truths)

    h = table[SPACE.row["h"]]
    e_squared = prepare_e_squared(MODEL, SPACE, sound_horizon.compute_sample_nodes()[:, None])(
        table
    )
    integrate = sound_horizon.prepare_drag_integral(SPACE)
    with np.errstate(invalid="ignore"):
        rows = integrate(table, e_squared**-0.5)
    integral, integrand = rows[sound_horizon.INTEGRAL_ROW], rows[sound_horizon.INTEGRAND_ROW]
    features, excesses = sound_horizon.build_feature_matrices(FEATURE_RANGES)
    inputs, inside = features @ rows, (excesses @ rows <= 0).all(axis=0)
    # Each target, and what turns its error into a relative one.
    targets = {
        "R_DRAG": ((h * r_drag - integral) / integrand, integrand / (h * r_drag)),
        "R_STAR": ((h * r_star - integral) / integrand, integrand / (h * r_star)),
        "Z_STAR": (
            np.log((1 + z_star) / recombination.REFERENCE_ONE_PLUS_Z),
            (1 + z_star) / z_star,
        ),
    }

    weight = np.array([weight for *_, weight in KINDS.values()])[kind]
    train = inside & (weight > 0) & (rng.random(len(kind)) < 0.75)
    fits, errors = {}, []
    for name, (target, scale) in targets.items():
        fitted = fit_terms(
            rng, inputs[:, train], target[train], (weight * scale)[train], WIDTHS[name]
        )
        terms = fits[name] = fitted.round(8)
        errors.append(np.abs(scale * (terms[:, 0] @ np.tanh(terms[:, 1:] @ inputs) - target)))
    for index, name in enumerate(KINDS):
        part = np.array(errors)[:, inside & ~train & (kind == index)]
        largest = ", ".join(f"{error:.1e}" for error in part.max(axis=1))
        print(
            f"{name}: {part.shape[1]} held-out points; largest errors of r_d, r*, z*: {largest}; "
            f"{1 - inside[kind == index].mean():.1%} out of range"
        )
    write(fits)


if __name__ == "__main__":
    main()

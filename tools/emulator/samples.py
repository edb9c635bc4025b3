"""The universes on which the emulator is trained and tested, and CAMB's spectra of them."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from simplemc_swarm.core.parameters import Parameter, ParameterSpace
from simplemc_swarm.cosmology import relics
from simplemc_swarm.cosmology.cmb import features, spectra
from simplemc_swarm.cosmology.cmb.camb_backend import CambUnsupportedError, compute_camb_spectra
from simplemc_swarm.cosmology.model import SHARED_PARAMETERS, Model
from simplemc_swarm.cosmology.models.linear import WA, W, build_linear_w_formula
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

#: Each step changes w below its ln(1+z), smoothly over this width.
STEPS = {f"step{i}": np.log1p(z) for i, z in enumerate((0.2, 0.5, 0.9, 1.5, 2.5, 5.0))}
WIDTH = 0.06
#: The kinds of late time, and their shares of the samples.
KINDS = {"constant": 0.14, "CPL": 0.24, "steps": 0.3, "curved": 0.14, "wide": 0.18}
#: Each seed draws one block of samples. The last have early dark energy.
SEEDS, EARLY_SEEDS = range(32), range(28, 32)
#: Their late histories are wilder than any data allow, so they count for less.
EARLY_WEIGHT = 0.3


def _compute_integrals(x):
    def compute_log_cosh(t):
        return np.logaddexp(t, -t)

    steps = {
        name: (x - WIDTH * (compute_log_cosh((x - edge) / WIDTH) - compute_log_cosh(edge / WIDTH)))
        / 2
        for name, edge in STEPS.items()
    }
    return {"w": x, "wa": x + np.expm1(-x), **steps}


MODEL = Model("training", "CPL with steps", dark_energy=build_linear_w_formula(_compute_integrals))
_EVERY = (
    *SHARED_PARAMETERS,
    W,
    WA,
    *spectra.SPECTRA_PARAMETERS,
    *(Parameter(k, 0, -0.2, 0.2) for k in STEPS),
)
SPACE = ParameterSpace(p._replace(free=True) for p in _EVERY)


class Samples(NamedTuple):
    """Each array has the samples along its last axis."""

    table: np.ndarray
    species: np.ndarray
    #: How much each counts in a fit: most where the data are.
    weight: np.ndarray
    spectra: np.ndarray
    s8: np.ndarray

    def select(self, keep):
        return Samples._make(field[..., keep] for field in self)


def build_model(species):
    return MODEL._replace(massive_neutrinos=int(species))


def compute_observables(table, species, observe):
    """Return the rows that `observe(model)` gives for a table, for 1 or 3 massive neutrinos."""
    with np.errstate(all="ignore"):
        one, three = (observe(build_model(count))(table) for count in (1, 3))
    return np.where(species == 3, three, one)


def _draw_early(rng, count):
    """Most lie where the data are, and the rest fill the trained ball."""
    direction = rng.standard_normal((len(features.EARLY_FEATURES), count))
    direction[0] *= rng.random(count) > 0.35
    direction /= np.linalg.norm(direction, axis=0)
    outer = np.where(rng.random(count) < 0.65, 0.6, 1.08) * features.TRAINING_RADIUS
    radius = outer * rng.random(count) ** (1 / 3.5)
    early = features.TRAINING_CENTER[:, None] + features.TRAINING_CHOLESKY_FACTOR @ (
        direction * radius
    )
    is_far = rng.random((3, count)) < [[0.22], [0.18], [0.3]]
    tau = np.where(is_far[0], rng.uniform(0.01, 0.2, count), rng.normal(0.058, 0.016, count))
    tau = np.clip(tau, 0.0105, 0.2)
    mass = np.where(is_far[1], rng.uniform(0, 1.25, count), abs(rng.normal(0, 0.14, count)))
    mass = np.choose(rng.choice(3, count, p=(0.78, 0.17, 0.05)), (mass, 0.06, 0.0))
    values = dict(zip(features.EARLY_FEATURES, early, strict=True)) | {"tau": tau, "mnu": mass}
    values["logA"] = 2.936 + 2 * tau + rng.normal(0, 1, count) * np.where(is_far[0], 0.08, 0.03)
    values["Alens"] = np.where(is_far[2], rng.uniform(0.55, 1.7, count), 1.0)
    rarity = (radius / 6) ** 6 + (mass / 0.5) ** 2 + ((tau - 0.06) / 0.06) ** 2
    return values, rarity


def _draw_late(rng, count):
    kind = rng.choice(list(KINDS), count, p=list(KINDS.values()))
    # DESI's posterior lies along this line.
    w = rng.uniform(-1.35, 0.25, count)
    wa = -3.2 * (w + 0.93) + rng.normal(0, 0.45, count)
    evolves = (kind == "CPL") | ((kind == "steps") & (rng.random(count) < 0.5))
    w, wa = np.where(evolves, w, -1.0), np.where(evolves, wa, 0.0)
    is_wide = (kind == "wide") | ((kind == "curved") & (rng.random(count) < 0.3))
    w = np.where(is_wide, rng.uniform(-3.2, 0.3, count), w)
    wa = np.where(is_wide, rng.uniform(-5, 2, count) * (rng.random(count) < 0.6), wa)
    curvature = rng.normal(0.001, 0.007, count) * (rng.random(count) < 0.4)
    curvature = np.where(kind == "curved", 0.06 - 0.28 * rng.random(count) ** 1.5, curvature)
    sizes = np.array([0.25, 0.3, 0.4, 0.55, 0.8, 1.0])[:, None] * rng.uniform(0.3, 1.4, count)
    in_bins = (kind == "steps") * np.minimum(rng.normal(0, sizes), 1.1)
    steps = in_bins - np.vstack((in_bins[1:], np.zeros(count)))
    return {"w": w, "wa": wa, "Ok": curvature} | dict(zip(STEPS, steps, strict=True))


def _add_early_fraction(rng, late):
    """Histories with w near 0 early on, so that dark energy keeps a small share at recombination.

    A stretch of low w, up to the last step, makes that share small.
    """
    count, last = len(late["w"]), list(STEPS)[-1]
    early, today = -0.25 * rng.random(count) ** 2, rng.uniform(-1.3, -0.3, count)
    log_fraction = np.log(10) * rng.uniform(-3.7, -1.8, count)
    dip = (np.log(np.exp(log_fraction) / 1.7) / 3 - 5.9 * early - today) / (STEPS[last] - 1)
    steps = dict.fromkeys(STEPS, np.zeros(count)) | {last: dip}
    return {
        "w": today - dip,
        "wa": early - today + dip,
        "Ok": late["Ok"] * (abs(late["Ok"]) < 0.01),
    } | steps


def _build_table(values, h):
    hot = relics.compute_neutrino_density_today(values["mnu"], values["Nnu"], values["species"])
    matter = values["Obh2"] + values["Och2"] + hot
    every = values | {"h": h, "Om": matter / h**2}
    return SPACE.build_table(np.array([every[p.name] for p in SPACE.free]))


def draw(count, seed):
    """Tables of universes whose h gives them the θ* that was drawn, and their weights."""
    rng = np.random.default_rng(seed)
    drawn = 2 * count
    values, rarity = _draw_early(rng, drawn)
    late, is_early = _draw_late(rng, drawn), seed in EARLY_SEEDS
    values |= _add_early_fraction(rng, late) if is_early else late
    species = values["species"] = rng.choice((1, 3), drawn)

    def compute_angle(model):
        observe = prepare_observer(model, SPACE, Requirements("theta_star"))
        return lambda table: observe(table)["theta_star"]

    low, high = np.full(drawn, 0.36), np.full(drawn, 1.65)
    for _ in range(26):
        h = (low + high) / 2
        angles = compute_observables(_build_table(values, h), species, compute_angle)
        is_high = angles > values["theta_star"]
        low, high = np.where(is_high, low, h), np.where(is_high, h, high)
    has_dark_energy = _build_table(values, h)[SPACE.row["Om"]] + values["Ok"] < 0.97
    is_allowed = is_early | (values["w"] + values["wa"] < -0.25)
    valid = (abs(angles / values["theta_star"] - 1) < 1e-6) & has_dark_energy & is_allowed
    rarity += (np.log(h / 0.67) / 0.25) ** 2
    keep = np.flatnonzero(valid)[:count]
    return (
        _build_table(values, h)[:, keep],
        species[keep],
        (1 + rarity[keep]) ** -0.5 * (EARLY_WEIGHT if is_early else 1),
    )


def _run(column, species):
    try:
        return compute_camb_spectra(build_model(species), SPACE, column[:, None])
    except CambUnsupportedError:
        return None


def _block(seed, size, folder):
    path = folder / f"block-{seed}-{size}.npz"
    if not path.exists():
        table, species, weight = draw(size, seed)
        runs = list(map(_run, table.T, species, strict=True))
        # HMcode fails for a few of the wildest histories.
        kept, runs = [run is not None for run in runs], list(filter(None, runs))
        stacked, s8 = np.stack([run.spectra for run in runs], axis=-1), [run.s8 for run in runs]
        np.savez(path, *Samples(table[:, kept], species[kept], weight[kept], stacked, s8))
    with np.load(path) as saved:
        return Samples._make(saved.values())


def compute_sample_blocks(seeds, size, folder, nproc):
    """Return a block of `size` samples for each seed. Saved blocks are reused."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(nproc) as pool:
        blocks = list(pool.map(partial(_block, size=size, folder=folder), seeds))
    return Samples._make(np.concatenate(field, axis=-1) for field in zip(*blocks, strict=True))

"""Compute the spectra of any model with CAMB, to train and to validate the emulator."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.parameters import ParameterSpace
from ..expansion import prepare_cold_matter, prepare_e_squared, prepare_standard_components
from ..model import Model
from .spectra import MAX_ELL, Spectra

#: CAMB's accuracy settings, which suffice for ACT's and SPT's lensing. Doubling CAMB's accuracy
#: boosts moves χ² by 0.05.
ACCURACY_SETTINGS = {"lmax": 6500, "lens_potential_accuracy": 8}
#: The ln(1+z) at which CAMB is given w. Beyond them it holds the last value.
_W_TABLE_X = np.concatenate((np.linspace(0, 2, 600, endpoint=False), np.linspace(2, 18, 1601)))
#: A fraction of E² below which dark energy has no effect, and a subtraction cannot resolve it.
_NEGLIGIBLE_FRACTION = 1e-7
#: The lowest density that CAMB is given, relative to today's, since w is undefined at zero.
_MIN_RELATIVE_DENSITY = 1e-6
#: The highest w + wa that HMcode is given. Its integrals need an era of matter domination.
_MAX_HALO_MODEL_EARLY_W = -0.2


class CambResult(NamedTuple):
    """The spectra and σ8 that CAMB computes for one point."""

    spectra: Spectra
    s8: float


class CambUnsupportedError(Exception):
    """CAMB cannot compute a point. The message gives the cause."""


def import_camb() -> Any:
    """Return the optional `camb` module, or raise InputError if it is not installed."""
    try:
        import camb
    except ImportError:
        raise InputError(
            "the camb package is required but not installed: pip install camb"
        ) from None
    return camb


def build_camb_parameters(model: Model, space: ParameterSpace, column: Array) -> Any:
    """Return CAMB's input for one `column` of a parameter table, (rows, 1).

    Raises:
        CambUnsupportedError: If CAMB cannot represent the point.
    """
    camb = import_camb()
    values = {name: float(column[row, 0]) for name, row in space.row.items()}
    if values["mnu"] < 0:
        raise CambUnsupportedError(f"CAMB has no negative mass, and mnu = {values['mnu']:.3g} eV")
    density, fraction = _tabulate_dark_energy(model, space, column)
    cold_matter = prepare_cold_matter(space, model.massive_neutrinos)(column)
    parameters = camb.set_params(
        H0=100 * values["h"],
        ombh2=values["Obh2"],
        omch2=float(cold_matter[0]) - values["Obh2"],
        omk=values["Ok"],
        mnu=values["mnu"],
        num_massive_neutrinos=model.massive_neutrinos,
        nnu=values["Nnu"],
        tau=values["tau"],
        Alens=values["Alens"],
        ns=values["ns"],
        As=1e-10 * np.exp(values["logA"]),
        halofit_version="mead2020",
        dark_energy_model="ppf",
        WantTransfer=True,
        **ACCURACY_SETTINGS,
    )
    if np.ptp(density) > 1e-6:
        log_density, dark_energy = np.log(density), parameters.DarkEnergy
        w = np.gradient(log_density, _W_TABLE_X, edge_order=2) / 3 - 1
        dark_energy.set_w_a_table(np.exp(-_W_TABLE_X[::-1]), w[::-1])
        # With a table, only HMcode reads these two. CAMB sets them to the tangent at z = 0, which
        # for a binned or oscillating w can have w + wa > 0, where HMcode's integrals diverge.
        dark_energy.w, dark_energy.wa = _fit_cpl_parameters(log_density, fraction)
    return parameters


def compute_camb_spectra(model: Model, space: ParameterSpace, column: Array) -> CambResult:
    """Return CAMB's spectra and σ8 for one `column` of a parameter table, (rows, 1).

    Raises:
        CambUnsupportedError: If CAMB cannot represent the point, or fails on it.
    """
    camb = import_camb()
    try:
        results = camb.get_results(build_camb_parameters(model, space, column))
    except (camb.CAMBError, camb.CAMBValueError) as error:
        raise CambUnsupportedError(f"CAMB failed: {' '.join(str(error).split())}") from error
    tt, ee, _, te = results.get_lensed_scalar_cls(MAX_ELL, CMB_unit="muK").T
    pp = results.get_lens_potential_cls(MAX_ELL)[:, 0]
    if not np.isfinite([tt, te, ee, pp]).all():
        raise CambUnsupportedError("CAMB returned spectra that are not finite")
    return CambResult(Spectra(tt, te, ee, pp), float(results.get_sigma8_0()))


@np.errstate(all="ignore")
def _tabulate_dark_energy(
    model: Model, space: ParameterSpace, column: Array
) -> tuple[Array, Array]:
    """Return dark energy's density over today's, and its fraction of E², at `_W_TABLE_X`."""
    e_squared = prepare_e_squared(model, space, _W_TABLE_X[:, None])(column)[:, 0]
    density = (
        e_squared - prepare_standard_components(model, space, _W_TABLE_X[:, None])(column)[:, 0]
    )
    fraction = density / e_squared
    if len(invalid_indices := np.flatnonzero(~np.isfinite(fraction))):
        raise CambUnsupportedError(
            f"CAMB needs a finite density of dark energy, and it is {density[invalid_indices[0]]} "
            f"at z = {np.expm1(_W_TABLE_X[invalid_indices[0]]):.3g}"
        )
    is_significant = np.abs(fraction) > _NEGLIGIBLE_FRACTION
    if len(sign_change_indices := np.flatnonzero(is_significant & (density * density[0] <= 0))):
        raise CambUnsupportedError(
            "CAMB describes dark energy by w(z), which cannot reach a negative density, and the "
            f"density changes sign at z = {np.expm1(_W_TABLE_X[sign_change_indices[0]]):.3g}"
        )
    last_index = np.flatnonzero(is_significant).max(initial=0)
    density[last_index:] = density[last_index]
    return np.fmax(density / density[0], _MIN_RELATIVE_DENSITY), fraction


def _fit_cpl_parameters(log_density: Array, fraction: Array) -> tuple[float, float]:
    """Return the w and wa whose density is closest to a tabulated one. They are exact for CPL.

    Args:
        log_density: ln of the density relative to today's, at `_W_TABLE_X`.
        fraction: Dark energy's fraction of E² at `_W_TABLE_X`. It is the weight, since it converts
            an error in `compute_log_density` into one in ln E².
    """
    from scipy.optimize import lsq_linear

    # ln ρ / 3 - x = w (1 - a) + (w + wa) (x - 1 + a), with x = ln(1+z).
    one_minus_a, weights = (
        -np.expm1(-_W_TABLE_X),
        np.abs(fraction) * np.sqrt(np.gradient(_W_TABLE_X)),
    )
    design = np.column_stack((one_minus_a, _W_TABLE_X - one_minus_a)) * weights[:, None]
    bounds = (-np.inf, [np.inf, _MAX_HALO_MODEL_EARLY_W])
    w, early_w = lsq_linear(
        design, (log_density / 3 - _W_TABLE_X) * weights, bounds, method="bvls"
    ).x
    return float(w), float(early_w - w)

"""The fiducial model of a forecast, and the centering of data sets and priors on it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, named_after
from ..core.parameters import Parameter, ParameterSpace, read_numbers
from ..core.problem import Problem
from ..cosmology.catalog import find_model
from ..cosmology.cmb.emulator import EDGES
from ..cosmology.cmb.spectra import LOG_A
from ..cosmology.model import PR, S8, H, Model
from ..cosmology.observables import Needs, Observables
from ..cosmology.providers import PROVIDERS, observer
from ..likelihoods.gaussian import Chi2Data, Data, Deferred, GaussianData
from .parameter_choice import BARYON_MEAN, choose_parameters
from .spectra import require_scope

DEFAULT_FIDUCIAL = "LCDM"
#: Two models have the same expansion history if 1/E agrees at these redshifts.
_NESTING_REDSHIFTS = np.geomspace(0.02, 1000, 24)
_NESTING_TOLERANCE = 1e-6
#: ω_b, θ* and ω_b + ω_c of Planck 2018 (arXiv:1807.06209, Table 2: TT,TE,EE+lowE+lensing).
_PLANCK_BARYON_DENSITY = 0.02237
_PLANCK_VALUES = {"theta_star": 0.0104110, "Obch2": 0.14237}


class Fiducial(NamedTuple):
    """The universe that generates the data of a forecast.

    Attributes:
        model: The fiducial model.
        values: The value of each of its parameters, and of each nuisance parameter.
        sound_horizon: The method that computes r_d.
        implied_values: Parameters that only the fitted model has, at the values that reproduce
            the fiducial, such as w = -1 for a fiducial ΛCDM.
    """

    model: Model
    values: dict[str, float]
    sound_horizon: str
    implied_values: Mapping[str, float] = {}

    @property
    def nuisance_values(self) -> dict[str, float]:
        """The values of the parameters that data sets declare, except s8."""
        cosmological = {p.name for p in (*self.model.all_parameters("phy"), S8)}
        return {name: value for name, value in self.values.items() if name not in cosmological}

    @np.errstate(all="ignore")
    def observe(self, needs: Needs) -> Observables:
        """Compute observables, of shape (1,) for a scalar and (k, 1) at k redshifts."""
        implied = {name: np.array([value]) for name, value in self.implied_values.items()}
        scalars = needs.scalars.difference(implied)
        if missing := scalars.difference(self.values, PROVIDERS, dict(self.model.providers)):
            raise InputError(
                f"it depends on {min(missing)}, which the fiducial {self.model.name} does not "
                f"define; expected a fiducial model with the parameter {min(missing)}"
            )
        space = ParameterSpace(_fix_parameters(self.values))
        observe = observer(
            self.model, space, Needs(*scalars, **needs.redshifts), self.sound_horizon
        )
        return implied | observe(space.table(np.empty((0, 1))))


class FiducialFactory(NamedTuple):
    """Create fiducials with the [model] settings of a problem, so that its model can match them.

    Attributes:
        fitted_model: The model of the problem. A fiducial may name it, even if it is the user's.
        sound_horizon: The method that computes r_d.
        massive_neutrinos: The number of neutrinos that share mnu.
        bin_edges: The edges of a binned model.
    """

    fitted_model: Any = None
    sound_horizon: str = "camb"
    massive_neutrinos: int = 1
    bin_edges: Sequence[float] | None = None

    def parse(self, text: str | None, nuisance_values: Mapping[str, float]) -> Fiducial:
        """Read a model's name and parameter values, as in ``waCDM w=-0.8 wa=-0.5``.

        Args:
            text: The key `fiducial` of a forecast; None selects the default.
            nuisance_values: The default of each parameter that the other data sets declare.
        """
        words = (text or DEFAULT_FIDUCIAL).replace("=", " ").replace(",", " ").split()
        model = self._find_model(words.pop(0) if len(words) % 2 else DEFAULT_FIDUCIAL)
        given = dict(zip(words[::2], read_numbers(words[1::2]), strict=True))
        parameters = [*model.all_parameters("phy"), *_fix_parameters(nuisance_values)]
        has_spectra, given_names = LOG_A.name in nuisance_values, set(map(str.lower, given))
        if has_spectra:
            require_scope("a data set of the CMB's spectra", model)
            if S8.name in given_names:
                raise InputError("with the CMB's spectra, s8 is derived; set logA instead")
        else:
            parameters.append(S8)
        defaults = {"Obh2": _PLANCK_BARYON_DENSITY if has_spectra else BARYON_MEAN}
        chosen = choose_parameters(parameters, defaults | given, effective_mass=True)
        fiducial = Fiducial(model, {p.name: float(p.value) for p in chosen}, self.sound_horizon)
        adjustable = [name for name in ("h", "Om") if name.lower() not in given_names]
        return _match_planck(fiducial, adjustable) if has_spectra and adjustable else fiducial

    def restore(self, model_name: str, values: Mapping[str, float]) -> Fiducial:
        """Create the fiducial that a `Spec` records."""
        return Fiducial(self._find_model(model_name), dict(values), self.sound_horizon)

    def _find_model(self, name: str) -> Model:
        has_edges = self.bin_edges and name.endswith(str(len(self.bin_edges) - 1))
        model = find_model(name, self.bin_edges if has_edges else None)
        fitted = self.fitted_model
        if isinstance(fitted, Model) and fitted.name.lower() == name.lower():
            model = fitted
        if model is None:
            raise InputError(
                "expected a built-in model or the fitted one, followed by values, as in "
                f"'waCDM w=-0.8'; got the model '{name}'"
            )
        return model._replace(massive_neutrinos=self.massive_neutrinos)


def _match_planck(fiducial: Fiducial, names: Sequence[str]) -> Fiducial:
    """Adjust one parameter to Planck's θ*, or two to its θ* and ω_b + ω_c.

    The emulator of the spectra is trained only near those values, which the defaults of h and Om
    miss.
    """
    from scipy.optimize import root

    targets = dict(list(_PLANCK_VALUES.items())[: len(names)])

    def set_values(values: Array) -> Fiducial:
        changes = dict(zip(names, values.tolist(), strict=True))
        return fiducial._replace(values=fiducial.values | changes)

    def compute_residuals(log_values: Array) -> list[float]:
        observables = set_values(np.exp(log_values)).observe(Needs(*targets))
        return [observables[name].item() / target - 1 for name, target in targets.items()]

    start = np.log([fiducial.values[name] for name in names])
    solution = root(compute_residuals, start, options={"eps": 1e-10})
    if not np.abs(solution.fun).max() < 1e-5:
        raise InputError(
            f"no value of {' and '.join(names)} gives {fiducial.model.name} Planck's θ* = "
            f"{targets['theta_star']:g}, which the CMB's spectra need; set h and Om"
        )
    # Rounded, so that another machine finds the recorded values.
    return set_values(np.exp(solution.x).round(5))


def _check_emulator_range(fiducial: Fiducial) -> None:
    is_outside = fiducial.observe(Needs("cmb_beyond"))["cmb_beyond"][:, 0] > 0
    if edges := [edge for edge, flag in zip(EDGES, is_outside, strict=True) if flag]:
        values = ", ".join(f"{name} = {fiducial.values[name]:g}" for name in ("Om", "Obh2", "h"))
        raise InputError(
            f"expected a fiducial within the trained range of the CMB's emulator, got one with "
            f"{values}, which is outside it in {'; '.join(edges)}. Leave Om, Obh2 and h out of "
            "the fiducial to match Planck, or use the compressed prior CMB"
        )


def _fix_parameters(values: Mapping[str, float]) -> list[Parameter]:
    return [Parameter(name, value, 0, 0, free=False) for name, value in values.items()]


def add_implied_values(fiducial: Fiducial, fitted_model: Model, prefact: str) -> Fiducial:
    """Set `implied_values`: Pr, and the defaults of the fitted model if they nest the fiducial."""
    defaults = {
        p.name: p.value for p in fitted_model.all_parameters("phy") if p.name not in fiducial.values
    }
    implied = {}
    if defaults:
        nested = fiducial._replace(model=fitted_model, values=fiducial.values | defaults)
        needs = Needs(D_H=_NESTING_REDSHIFTS)
        expected, actual = (each.observe(needs)["D_H"] for each in (fiducial, nested))
        if np.allclose(actual, expected, rtol=_NESTING_TOLERANCE, atol=0):
            implied = defaults
    if prefact == "pre" and not fiducial.model.early_fault:
        implied[PR.name] = fiducial.observe(Needs("bao_scale"))["bao_scale"].item()
    return fiducial._replace(implied_values=implied)


def center_data(name: str, data: Data, fiducial: Fiducial) -> Data:
    """Replace the measured values of a data set by the fiducial's prediction, keeping its noise.

    A likelihood that gives only χ² has no values to replace, and gets a caution instead.
    """
    if isinstance(data, Deferred):
        bind = data.bind
        return data._replace(bind=lambda space: _center_bound_data(name, bind(space), fiducial))
    return _center_bound_data(name, data, fiducial)


def _center_bound_data(
    name: str, data: GaussianData | Chi2Data, fiducial: Fiducial
) -> GaussianData | Chi2Data:
    if isinstance(data, Chi2Data):
        return data._replace(cautions=(*data.cautions, format_uncentered_caution(name)))
    with named_after(f"[dataset {name}]"), np.errstate(all="ignore"):
        if data.from_spectra:
            _check_emulator_range(fiducial)
        predict = data.predict
        if data.center_prediction:
            predict = data.center_prediction(fiducial.observe(data.needs))
        values = data.design(predict(fiducial.observe(data.needs)))[:, 0]
        if invalid_count := np.count_nonzero(~np.isfinite(values)):
            raise InputError(
                f"expected finite predictions from the fiducial {fiducial.model.name}, "
                f"got {invalid_count} of {len(values)} that are not"
            )
    note = "; ".join(filter(None, (data.note, f"centered on the fiducial {fiducial.model.name}")))
    return data._replace(values=values, predict=predict, note=note, vet=None)


def format_uncentered_caution(name: str) -> str:
    """The caution for a likelihood that gives only χ²."""
    return (
        f"{name} gives only χ², so it is not centered on the fiducial and can move the forecast's "
        "best fit and errors; define it by its residuals to center it"
    )


def center_priors(parameters: Sequence[Parameter], fiducial: Fiducial) -> dict[str, list[float]]:
    """Return the mean and σ of each Gaussian prior, with its mean at the fiducial value.

    A prior keeps its mean if it is part of the model, or if the fiducial lacks its parameter.
    """
    values, priors = {**fiducial.values, **fiducial.implied_values}, {}
    starts = {p.name: p.value for p in parameters}
    for p in parameters:
        if not (p.free and p.prior):
            continue
        mean, sigma = p.prior
        if p.name in values and not p.prior_is_assumed:
            mean = values[p.name]
            if p.prior_follows:
                # The mean of such a prior refers to the start of the other parameter.
                other, slope = p.prior_follows
                mean += slope * (starts[other] - values[other])
        priors[p.name] = [mean, sigma]
    return priors


def find_mismatches(problem: Problem, fiducial: Fiducial) -> list[str]:
    """Return a caution for each fixed value, bound or prior that excludes the fiducial."""
    values, cautions = {**fiducial.values, **fiducial.implied_values}, []
    for name, fixed in problem.spec.fixed.items():
        # With Pr, a fixed h only sets the density of radiation.
        is_unused = name == H.name and problem.spec.prefact == "pre"
        if not is_unused and not np.isclose(fixed, values.get(name, fixed)):
            cautions.append(f"{name} is fixed at {fixed:g}, but the fiducial has {values[name]:g}")
    for p in problem.parameters:
        value = values.get(p.name)
        if value is not None and not p.periodic and not p.low <= value <= p.high:
            cautions.append(
                f"the fiducial {p.name} = {value:g} is outside the bounds {p.low:g}, {p.high:g}"
            )
        is_measurement = not (p.prior_is_assumed or p.prior_follows)
        if p.prior and is_measurement and p.prior[0] != value:
            cautions.append(
                f"the prior on {p.name} keeps its mean {p.prior[0]:g}, and is not centered on the "
                f"fiducial {fiducial.model.name}"
            )
    return cautions

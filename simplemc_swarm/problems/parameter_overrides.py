"""Assemble a problem's parameters from the model, the data sets and the user's choices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.parameters import (
    ConditionalOverride,
    Parameter,
    ParameterOverride,
    ParameterSpace,
    apply_overrides,
    split_tokens,
)
from ..core.spec import ProblemSpec
from ..cosmology.model import S8, H, Model
from ..cosmology.modified_growth import GROWTH_MODIFICATIONS
from ..cosmology.observables import (
    EARLY_UNIVERSE_OBSERVABLES,
    LAST_SCATTERING_OBSERVABLES,
    SPECTRA_OBSERVABLES,
    Requirements,
)
from ..cosmology.simplemc_bounds import apply_simplemc_bounds
from ..cosmology.sound_horizon import EFFECTIVE_MASS_RANGE, TESTED_RANGES
from ..likelihoods.gaussian import DataSets, find_dataset_needing
from ..likelihoods.model_assumptions import STANDARD_RADIATION
from ..likelihoods.surveys.summary_statistics import BBN_BARYON_NEFF_SLOPE, compute_bbn_baryon_prior
from .emulator_scope import require_emulator_scope
from .horizon_calibration import calibrates_sound_horizon

#: The mean of SimpleMC's prior on ω_b from big-bang nucleosynthesis. BAO alone cannot separate ω_b
#: from h.
BARYON_MEAN = 0.02202
#: The standard deviation of that prior.
BARYON_SIGMA = 0.00046
#: The parameters that have no physical meaning below zero.
_NONNEGATIVE_NAMES = ("Om", "Obh2", "h", "Pr", "mnu", "Nnu", "s8")

#: The user's fixed values, bounds and priors, by parameter name.
Choices = Mapping[str, ParameterOverride]


def apply_modified_growth(model: Model, datasets: DataSets, choices: Choices) -> Model:
    """Return `model` with the growth modification gamma or mu0, if `choices` sets one.

    A parameter of that name that the model or a data set declares is not a modification.
    """
    declared_names = {p.name.lower() for p in add_data_parameters(model.parameters, datasets)}
    has_growth = find_dataset_needing(datasets, {"growth"})
    requested_names = [
        key.lower()
        for key, choice in choices.items()
        if key.lower() in GROWTH_MODIFICATIONS.keys() - declared_names
        and (not isinstance(choice, ConditionalOverride) or (choice.includes_fixed and has_growth))
    ]
    if len(requested_names) > 1:
        raise InputError("[parameters] gamma and mu0 each set the growth of structure; choose one")
    if requested_names and not has_growth:
        raise InputError(
            f"[parameters] {requested_names[0]}: it needs data on growth, such as fs8; got "
            f"{'+'.join(datasets)}"
        )
    return GROWTH_MODIFICATIONS[requested_names[0]](model) if requested_names else model


def choose_native_parameters(
    model: Model,
    datasets: DataSets,
    choices: Choices,
    spec: ProblemSpec,
    needs_early_universe: bool,
) -> tuple[list[Parameter], list[str]]:
    """Return the parameters of a `Model` on `datasets`, and cautions about clipped bounds.

    Args:
        model: A built-in model, or one from `define_model`.
        datasets: The data sets, which may declare further parameters.
        choices: The user's fixed values, bounds and priors.
        spec: The specification. Any priors that it already lists, as for a forecast or a saved
            result, take precedence.
        needs_early_universe: Whether r_d or the CMB is computed.
    """
    parameters = model.get_all_parameters(spec.prefact)
    if find_dataset_needing(datasets, {"h"}):
        hubble = model.get_default_parameter(H)
        parameters = tuple(hubble if p == hubble.with_fixed_value() else p for p in parameters)
    candidates = add_data_parameters(parameters, datasets)
    if spectra_dataset := find_dataset_needing(datasets, SPECTRA_OBSERVABLES):
        require_emulator_scope(spectra_dataset, model)
        if any(
            k.lower() == S8.name and not isinstance(v, ConditionalOverride)
            for k, v in choices.items()
        ):
            raise InputError(
                f"[parameters] with {spectra_dataset}, s8 is derived; set logA instead"
            )
        candidates = [p for p in candidates if p.name != S8.name]
    if spec.default_bounds == "simplemc":
        candidates = list(map(apply_simplemc_bounds, candidates))
    chosen_parameters = _override_priors(
        choose_parameters(candidates, choices, effective_mass=True), spec.priors
    )
    early_dataset = find_dataset_needing(
        datasets, {"growth", *EARLY_UNIVERSE_OBSERVABLES}
    ) or find_early_universe_dataset(datasets, spec.prefact)
    if early_dataset and model.early_limitation:
        raise InputError(
            f"{early_dataset} needs the early universe of {model.name}, "
            f"but {model.early_limitation}"
        )
    if needs_early_universe and (
        spec.sound_horizon == "camb" or find_dataset_needing(datasets, LAST_SCATTERING_OBSERVABLES)
    ):
        return clip_to_tested_ranges(chosen_parameters)
    return chosen_parameters, []


def _override_priors(
    parameters: list[Parameter], priors: Mapping[str, Sequence[float]]
) -> list[Parameter]:
    """Replace the mean and σ of existing Gaussian priors, including the default one on Obh2."""
    if "Obh2" in priors and _accepts_baryon_prior(parameters):
        parameters = _add_baryon_prior(parameters)
    pairs = {name: (mean, sigma) for name, (mean, sigma) in priors.items()}
    return [p._replace(prior=pairs.get(p.name, p.prior)) if p.prior else p for p in parameters]


def find_early_universe_dataset(datasets: DataSets, prefact: str) -> str | None:
    """Return the name of the first data set for which r_d or the CMB is computed, if any."""
    horizon_names = {"bao_scale"} if prefact == "phy" else set()
    return find_dataset_needing(datasets, LAST_SCATTERING_OBSERVABLES | horizon_names)


def clip_to_tested_ranges(parameters: Sequence[Parameter]) -> tuple[list[Parameter], list[str]]:
    """Clip the bounds to where r_d and z* are tested, and return a caution for each change."""
    clipped, cautions = [], []
    for p in parameters:
        low, high = (TESTED_RANGES | {"mnu": EFFECTIVE_MASS_RANGE}).get(p.name, (-np.inf, np.inf))
        range_description = f"r_d and z* are tested for {p.name} from {low:g} to {high:g}"
        if (p.high <= low or p.low >= high) if p.free else not low <= p.value <= high:
            raise InputError(f"[parameters] {p.name}: {range_description}")
        if p.free and (p.low < low or p.high > high):
            hard_bounds = (low, high) if p.reach else None
            p = p.with_bounds(max(p.low, low), min(p.high, high))._replace(reach=hard_bounds)
            cautions.append(f"{range_description}, so its bounds are {p.low:g}, {p.high:g}")
        clipped.append(p)
    return clipped, cautions


def add_data_parameters(parameters: Sequence[Parameter], datasets: DataSets) -> list[Parameter]:
    """Return `parameters`, followed by those that the data sets declare."""
    by_name = {p.name: p for p in parameters}
    for name, data in datasets.items():
        for p in data.parameters:
            if by_name.setdefault(p.name, p) != p and p != S8:
                raise InputError(
                    f"{name} declares the parameter {p.name} again, with a different definition"
                )
    return list(by_name.values())


def choose_parameters(
    parameters: Sequence[Parameter], choices: Choices, effective_mass: bool = False
) -> list[Parameter]:
    """Apply the user's choices, reject unphysical ones, and truncate wide priors at zero.

    With `effective_mass`, mnu may be below zero.
    """
    checked = []
    for p in apply_overrides(parameters, choices):
        if effective_mass and p.name == "mnu" and (p.low if p.free else p.value) < 0:
            p = p._replace(floor=-np.inf, label=r"\Sigma m_{\nu,\rm eff}")
        elif p.name in _NONNEGATIVE_NAMES:
            mean, _ = p.prior or (p.low, None)
            if p.low < 0 <= mean:
                p = p.with_bounds(0.0, p.high)
            if (p.low if p.free else p.value) < 0:
                raise InputError(
                    f"[parameters] {p.name}: it cannot be negative, got "
                    f"{p.low if p.free else p.value:g}"
                )
            p = p._replace(floor=0.0)
        if (p.low if p.free else p.value) < p.floor:
            raise InputError(
                f"[parameters] {p.name}: it cannot be below {p.floor:g}, got "
                f"{p.low if p.free else p.value:g}"
            )
        if p.name == "h" and (p.high if p.free else p.value) > 10:
            raise InputError(
                f"[parameters] h: expected at most 10, got {p.high if p.free else p.value:g}; h "
                "is H0 / (100 km/s/Mpc), so write 0.68 for H0 = 68"
            )
        checked.append(p)
    return checked


def apply_default_baryon_prior(
    parameters: Sequence[Parameter], datasets: DataSets
) -> list[Parameter]:
    """Give a free Obh2 the default prior, unless it has one or is declared flat.

    The prior exists to calibrate r_d, so data that measure Obh2 or r_d replace it.
    """
    if not _accepts_baryon_prior(parameters) or find_dataset_needing(datasets, {"Obh2"}):
        return list(parameters)
    space = ParameterSpace(parameters)
    if any(calibrates_sound_horizon(data, space) for data in datasets.values()):
        return list(parameters)
    return _add_baryon_prior(parameters)


def disable_baryon_prior(choices: Mapping[str, Any]) -> dict[str, Any]:
    """Return the choices with Obh2 declared flat, unless they fix it or give it a prior."""
    key = next((key for key in choices if key.lower() == "obh2"), "Obh2")
    choice = choices.get(key, ())
    tokens = split_tokens(choice.choice if isinstance(choice, ConditionalOverride) else choice)
    if len(tokens) not in (0, 2):
        return dict(choices)
    if isinstance(choice, ConditionalOverride):
        choice.is_used = True
    return {**choices, key: ConditionalOverride([*tokens, "flat"], includes_fixed=bool(tokens))}


def _accepts_baryon_prior(parameters: Sequence[Parameter]) -> bool:
    """Return whether Obh2 is free, has no prior, and is not declared flat."""
    return any(p.name == "Obh2" and p.free and not (p.prior or p.flat) for p in parameters)


def _add_baryon_prior(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Return `parameters` with the default nucleosynthesis prior on Obh2."""
    space = ParameterSpace(parameters)
    p = space.parameters["Obh2"]
    if not p.low <= BARYON_MEAN <= p.high:
        raise InputError(
            f"[parameters] Obh2: the bounds {p.low:g}, {p.high:g} exclude its default prior, "
            f"{BARYON_MEAN}; add 'flat' or 'normal mean sigma' after them"
        )
    baryons = p._replace(prior=(BARYON_MEAN, BARYON_SIGMA), has_default_prior=True)
    if not STANDARD_RADIATION.is_satisfied(space):
        # Nucleosynthesis measures ω_b at a given N_eff, so the prior's mean depends on N_eff.
        neutrinos = space.parameters["Nnu"]
        dependence = (neutrinos.name, BBN_BARYON_NEFF_SLOPE) if neutrinos.free else None
        baryons = baryons._replace(
            prior=compute_bbn_baryon_prior(neutrinos.value), prior_dependency=dependence
        )
    return list((space.parameters | {"Obh2": baryons}).values())


def find_unmeasured_parameters(
    model: Model, space: ParameterSpace, needs: Requirements
) -> list[str]:
    """Return the free parameters among Obh2, h and Pr on which χ² does not measurably depend.

    These parameters set the scale of BAO and the CMB, so data without either may not use them.
    """
    used_names = {*needs.scalars, *model.used_scale_parameters}
    if needs.scalars & (EARLY_UNIVERSE_OBSERVABLES - {"Obh2"}):
        used_names |= {"Obh2", "h"}
    if "bao_scale" in needs.scalars:
        used_names |= {"Pr"} if "Pr" in space.row else {"Obh2", "h"}
    return [p.name for p in space.free if p.name in {"Obh2", "h", "Pr"} - used_names]


def record_parameter_space(
    spec: ProblemSpec, space: ParameterSpace, uses_horizon: bool
) -> ProblemSpec:
    """Return `spec` with the fixed values of `space` and the role of the default prior on ω_b.

    That prior measures H0 through r_d if `uses_sound_horizon` and h is not fixed.
    """
    is_default = any(p.has_default_prior for p in space.free)
    measures_h = is_default and uses_horizon and "h" not in space.fixed
    return spec.replace(
        fixed=space.fixed, default_baryon_prior=is_default, baryon_prior_measures_h=measures_h
    )

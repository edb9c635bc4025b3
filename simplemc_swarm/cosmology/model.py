"""What a cosmological model declares, and the parameters that all models share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.parameters import Parameter, ParameterSpace, create_default_parameter
from ..core.problem import EvaluationCost
from .adaptive_quadrature import Breakpoint
from .grid_policy import GridPolicy
from .observables import Requirements
from .relics import STANDARD_NEFF

if TYPE_CHECKING:
    from .evaluation_plan import Provider

#: The origin of a built-in model or data set.
BUILT_IN_ORIGIN = "simplemc_swarm"
#: The origin of a user-defined model or data set.
USER_ORIGIN = "the user's"
#: Beyond this redshift, every model has photons and neutrinos.
EARLY_REDSHIFT = 499.0

#: Takes the parameter table of a batch and returns one row per redshift.
TableFunction = Callable[[Array], Array]
#: Takes x = ln(1+z), of shape (k, 1) or (k, n), and prepares a function that gives shape (k, n).
Formula = Callable[[Array, ParameterSpace], TableFunction]
#: From the table, the E² of matter, curvature and radiation (k, n), and Ω_de (1 or k, n), to E².
Friedmann = Callable[[Array, Array, Array], Array]

# The names and starting values are SimpleMC's.
#: The density of matter today, massive neutrinos included, over the critical density.
OM = create_default_parameter("Om", 0.3038, (0.01, 0.99), r"\Omega_m", reach=(0.0, 0.99), floor=0.0)
#: The physical baryon density ω_b.
OBH2 = create_default_parameter(
    "Obh2", 0.02234, (0.015, 0.035), r"\Omega_{b}h^2", (0.005, 0.1), 0.0
)
#: H0 / (100 km/s/Mpc).
H = create_default_parameter("h", 0.6821, (0.4, 1.0), "h", reach=(0.2, 1.5), floor=0.0)
#: c / (H0 r_d), which replaces Obh2 and h if prefact = pre.
PR = create_default_parameter("Pr", 28.6, (5.0, 70.0), "c/(H_0r_d)", floor=0.0)
#: σ8 of all matter today.
S8 = create_default_parameter("s8", 0.8, (0.2, 3.0), r"\sigma_8", floor=0.0)
#: The curvature density parameter today.
OK = create_default_parameter("Ok", 0.0, (-0.5, 0.5), r"\Omega_k", reach=(-2.0, 2.0))
#: The sum of the neutrino masses, in eV.
MNU = create_default_parameter(
    "mnu", 0.06, (0.0, 5.0), r"\Sigma m_{\nu}", reach=(0.0, 5.0), floor=0.0
)
#: The effective number of neutrino species.
NNU = create_default_parameter("Nnu", STANDARD_NEFF, (1.0, 6.0), r"N_{\rm eff}", (1.0, 6.0), 0.0)
#: The number of massive neutrinos. Only models with more than one have this fixed parameter.
_SPECIES_COUNT = Parameter("Nmassive", 1, 0, 0, free=False)
#: The parameters that any model's formulas may use.
SHARED_PARAMETERS = (OM, OBH2, H, OK, MNU, NNU)


class Model(NamedTuple):
    """A model with E² = Om (1+z)³ + Ok (1+z)² + photons and neutrinos + Ω_de f(z), and E(0) = 1.

    `dark_energy` gives the density f; None is a cosmological constant. `friedmann` replaces the
    whole sum. `parameters` adds to the shared parameters, or replaces them by name.

    A formula is called once for a batch, with the redshifts of all observables. A formula without a
    closed form runs its own `CollocationSolver` or `AdaptiveQuadrature`.
    """

    name: str
    summary: str
    parameters: tuple[Parameter, ...] = ()
    dark_energy: Formula | None = None
    citation: str = ""
    friedmann: Callable[[Array, ParameterSpace], Friedmann] | None = None
    #: Redshifts, or names of parameters that are redshifts, at which E² is not smooth.
    breakpoints: tuple[float | str, ...] = ()
    #: G_eff / G in the growth of structure.
    gravity: Formula | None = None
    #: For interacting matter, ρ_m a³ over its value today. `dark_energy` includes the difference
    #: between ρ_m and Om (1+z)³.
    comoving_matter: Formula | None = None
    #: For such a model, `dark_energy` as it would be without the interaction.
    uncoupled_dark_energy: Formula | None = None
    #: If False, late-time distances ignore photons and neutrinos; r_d and the CMB never do.
    radiation: bool = True
    #: The number of massive neutrinos, whose masses sum to mnu.
    massive_neutrinos: int = 1
    #: The default source of r_d: "phy" computes it from Obh2 and h, and "pre" fits Pr.
    prefact: str = "phy"
    #: Those of Obh2 and h that the formulas themselves use.
    used_scale_parameters: tuple[str, ...] = ()
    #: False if the model does not specify which part of E² is matter.
    has_matter: bool = True
    #: Whether the model's formula includes radiation, and so defines its own early universe.
    defines_radiation: bool = False
    #: Whether the user allows early dark energy, for which r_d needs a finer quadrature rule.
    allows_early_dark_energy: bool = False
    #: The reason why r_d, the CMB and growth cannot be computed; empty if they can.
    early_limitation: str = ""
    #: The reason why the CMB's spectra cannot be computed, such as clustering dark energy; empty if
    #: they can.
    spectra_limitation: str = ""
    #: Warnings that every result with this model reports.
    cautions: tuple[str, ...] = ()
    cost: EvaluationCost = EvaluationCost.VECTORIZED
    #: Whether showing that a point has no solution takes milliseconds, however small the batch.
    has_costly_invalid_points: bool = False
    #: Additional observables, or overrides of built-in ones, as (name, provider).
    providers: tuple[tuple[str, Provider], ...] = ()
    origin: str = BUILT_IN_ORIGIN
    #: A digest of the user's function.
    code_digest: str | None = None
    #: Overrides of the default bounds of shared parameters, applied where those are in use.
    defaults: tuple[Parameter, ...] = ()
    #: Raises InputError if the model is invalid for these parameters and required observables.
    validate_usage: Callable[[ParameterSpace, Requirements], None] = lambda space, requirements: (
        None
    )

    def __repr__(self) -> str:
        free = ", ".join(p.name for p in self.get_all_parameters(self.prefact) if p.free)
        return f"<Model {self.name}: {free}>"

    @property
    def grid_policy(self) -> GridPolicy:
        return GridPolicy.ESTIMATED if self.origin == BUILT_IN_ORIGIN else GridPolicy.VERIFIED

    def get_all_parameters(self, prefact: str) -> tuple[Parameter, ...]:
        """Return every parameter, free or fixed. With prefact "pre", Pr replaces Obh2 and h."""
        matter, hubble = (self.get_default_parameter(p) for p in (OM, H))
        scale_parameters = (OBH2, hubble) if prefact == "phy" else (PR, hubble.with_fixed_value())
        by_name = {p.name: p for p in (matter, *scale_parameters, *self.parameters)}
        required_parameters = (
            (OK, MNU, NNU, OBH2) if OBH2.name in self.used_scale_parameters else (OK, MNU, NNU)
        )
        for parameter in required_parameters:
            by_name.setdefault(parameter.name, parameter.with_fixed_value())
        if self.massive_neutrinos != _SPECIES_COUNT.value:
            by_name[_SPECIES_COUNT.name] = _SPECIES_COUNT.with_fixed_value(self.massive_neutrinos)
        if prefact == "phy":
            by_name.pop(PR.name, None)
        return tuple(by_name.values())

    def get_default_parameter(self, shared_parameter: Parameter) -> Parameter:
        """Return the model's override of `shared_parameter`, or that parameter if it has none."""
        return next((p for p in self.defaults if p.name == shared_parameter.name), shared_parameter)

    def get_breakpoints(self, space: ParameterSpace) -> list[Breakpoint]:
        """Return the breakpoints in x = ln(1+z). A free parameter gives a function of the table."""

        def build_variable_breakpoint(name: str) -> Breakpoint:
            return lambda table: np.log1p(table[space.row[name]])

        redshifts = [space.fixed.get(z, z) if isinstance(z, str) else z for z in self.breakpoints]
        if not self.radiation:
            redshifts.append(EARLY_REDSHIFT)
        return [
            build_variable_breakpoint(z) if isinstance(z, str) else float(np.log1p(max(z, 0)))
            for z in redshifts
        ]


def remove_dark_sector(model: Model) -> Model:
    """Return ΛCDM with the parameters, matter and radiation of `model`."""
    return model._replace(dark_energy=None, friedmann=None, breakpoints=())


def get_massive_species_count(space: ParameterSpace) -> int:
    """Return the number of massive neutrinos, for a formula that computes its own background."""
    return int(space.fixed.get(_SPECIES_COUNT.name, _SPECIES_COUNT.value))


class Curve(NamedTuple):
    """A function y(x, parameters) that is fitted to a table of data, without a cosmology."""

    name: str
    function: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    citation: str
    #: A digest of the function.
    code_digest: str
    origin: str = USER_ORIGIN

"""Dark energy that exchanges energy with cold dark matter, at any rate Q.

In units of H0 and today's critical density, ρ̇_c + 3Hρ_c = Q and ρ̇_de + 3H(1 + w)ρ_de = -Q. Both are
integrated back from today.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ...core.vectorization import enter_trial_mode
from ..collocation import (
    AdaptiveSolution,
    CollocationSolver,
    CollocationState,
    Panel,
    get_panel_start_value,
)
from ..evaluation_plan import EvaluationPlan, ObservableFunction
from ..expansion import prepare_cold_matter
from ..model import Model, TableFunction, get_massive_species_count
from ..recombination import REFERENCE_ONE_PLUS_Z
from ..runge_kutta import integrate_batch
from .linear import W, build_linear_w_formula
from .model_function import (
    ModelFunction,
    compute_standard_e_squared,
    compute_time_arguments,
    prepare_standard_e_squared,
    wrap_function,
)

#: The panel edges in ln(1+z). Beyond the last edge, the dark sector dilutes as matter.
_PANEL_EDGES = (0.0, 1.2, 3.5, 7.0, 11.0, 15.0)
#: The index, in the state's values, of a³ times all that the dark sector adds to E².
_DARK_SECTOR = 0
#: The index of a³ times the density that matter has gained.
_MATTER_GAIN = 1
#: The index of ρ_de a^1.5, which varies equally slowly for a constant ρ_de and for ρ_de ∝ a⁻³.
_DARK_ENERGY = 2
#: The index of 3 (1 + w).
_DILUTION = 3
#: The names of the densities that Q may take as arguments.
_DENSITY_NAMES = {"rho_de", "rho_c", "rho_m"}
#: The error tolerance of a step of the adaptive integrator.
_STEP_TOLERANCE = 1e-9
#: Its largest step, in ln(1+z).
_MAX_STEP = 0.2
#: The values of its two variables below which their errors are absolute.
_ERROR_FLOORS = np.array([[1e-2], [1e-9]])


class Interaction(NamedTuple):
    """The definition of an interaction between dark energy and cold dark matter.

    Attributes:
        rate: The energy transfer rate Q.
        w: The equation of state, which may depend on z or a. If None, it is the parameter w, or -1
            if there is no such parameter.
    """

    rate: ModelFunction
    w: ModelFunction | None = None

    def build_model(self, base: Model) -> Model:
        """Return `base` with this interaction. Any dark energy of `base` must have the same w."""
        uses_baryons = "rho_c" in self.rate.names
        has_w = any(p.name == W.name for p in base.parameters)
        return base._replace(
            dark_energy=partial(_prepare_density, self),
            comoving_matter=partial(_prepare_comoving_matter, self),
            uncoupled_dark_energy=base.dark_energy
            or (build_linear_w_formula(lambda x: {"w": x}) if has_w else None),
            providers=(("Obch2", _prepare_early_matter_provider),),
            used_scale_parameters=("Obh2", "h") if uses_baryons else base.used_scale_parameters,
            spectra_limitation="its dark matter interacts",
        )

    def prepare_solution(
        self, space: ParameterSpace, x: Array, variable_index: int
    ) -> TableFunction:
        """Prepare the function from a table to the variable `variable_index` at x = ln(1+z)."""
        x = np.minimum(x, _PANEL_EDGES[-1])
        if density_name := self._find_proportional_density(space):
            return partial(_solve_linear_interaction, self, density_name, space, x, variable_index)
        return space.get_or_create(self, self._build_solver).prepare_interpolator(x, variable_index)

    def compute_transfer(
        self,
        space: ParameterSpace,
        table: Array,
        x: Array,
        powers: tuple[Array, Array],
        state: tuple[Array, Array],
        e_squared: Array,
        densities: Array,
    ) -> Array:
        """Return Q a^1.5 / E, (k, n).

        Args:
            space: The layout of `table`.
            table: Parameter values, (rows, n).
            x: ln(1+z), (k, 1) or (k, n).
            powers: (1+z)³ and (1+z)^1.5.
            state: The matter gained times a³, and ρ_de a^1.5, each (k, n).
            e_squared: E², (k, n).
            densities: From `_get_matter_densities`.
        """
        (
            (inverse_volume, sqrt_inverse_volume),
            (matter_gain, scaled_dark_energy),
            (matter, baryons),
        ) = powers, state, densities
        expansion_rate = np.sqrt(e_squared)
        transfer = self.rate(
            space,
            table,
            E=expansion_rate,
            rho_de=lambda: scaled_dark_energy * sqrt_inverse_volume,
            rho_m=lambda: (matter + matter_gain) * inverse_volume,
            rho_c=lambda: (matter - baryons + matter_gain) * inverse_volume,
            z=partial(np.expm1, x),
            a=partial(np.exp, -x),
        )
        return transfer / (expansion_rate * sqrt_inverse_volume)

    def compute_dilution(self, space: ParameterSpace, table: Array, x: Array) -> Array:
        """Return 3 (1 + w) at x = ln(1+z), in a shape that broadcasts to (k, n)."""
        if self.w:
            return 3 * (1 + self.w(space, table, **compute_time_arguments(x)))
        return 3 * (1 + table[space.row["w"]]) if "w" in space.row else np.zeros(1)

    @enter_trial_mode()
    def _find_proportional_density(self, space: ParameterSpace) -> str | None:
        """Return the name of ρ if Q has the form k E ρ and w is constant; otherwise None."""
        quantities = set(self.rate.names) - set(space.row)
        if (
            self.w
            or len(quantities) != 2
            or not quantities & _DENSITY_NAMES
            or "E" not in quantities
        ):
            return None
        (name,), table = quantities - {"E"}, space.probes[:, :16]
        expansion_rates = np.geomspace(0.1, 1e11, 48)[:, None].repeat(table.shape[1], axis=1)
        densities = np.geomspace(1e-6, 1e20, 48)[np.arange(48) * 7 % 48, None] + 0 * expansion_rates
        densities[::5] *= -1
        k = self.rate(space, table, E=expansion_rates, **{name: densities}) / (
            expansion_rates * densities
        )
        return name if np.allclose(k, k[0], rtol=1e-12, atol=0) else None

    def _build_solver(self, space: ParameterSpace) -> CollocationSolver:
        build_system, prepare_background = (
            partial(_InteractionSystem, self, space),
            partial(prepare_standard_e_squared, space),
        )
        return CollocationSolver(
            build_system,
            prepare_background,
            _PANEL_EDGES,
            partial(_integrate_adaptively, self, space),
            space,
        )


def _prepare_density(interaction: Interaction, x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the effective dark-energy density at x = ln(1+z), normalized to 1 today.

    It includes the difference between the density of matter and Om (1+z)³.
    """
    evaluate_solution, inverse_volume = (
        interaction.prepare_solution(space, np.vstack((x, [[0.0]])), _DARK_SECTOR),
        np.exp(3 * x),
    )

    def compute_density(table: Array) -> Array:
        values = evaluate_solution(table)
        return values[:-1] * inverse_volume / values[-1]

    return compute_density


def _prepare_comoving_matter(
    interaction: Interaction, x: Array, space: ParameterSpace
) -> TableFunction:
    """Prepare ρ_m a³ at x = ln(1+z), relative to its value today."""
    evaluate_solution, h_row = interaction.prepare_solution(space, x, _MATTER_GAIN), space.row["h"]
    compute_cold_matter = prepare_cold_matter(space, get_massive_species_count(space))
    return lambda table: (
        1 + evaluate_solution(table) * (np.square(table[h_row]) / compute_cold_matter(table))
    )


def _prepare_early_matter_provider(plan: EvaluationPlan) -> ObservableFunction:
    """Prepare the provider of `Obch2`, the ρ a³ of baryons and dark matter at last scattering."""
    assert plan.model.comoving_matter
    compute_ratio = plan.model.comoving_matter(np.log([[REFERENCE_ONE_PLUS_Z]]), plan.space)
    compute_cold_matter = prepare_cold_matter(plan.space, get_massive_species_count(plan.space))
    return lambda universe: {
        "Obch2": compute_cold_matter(universe.table) * compute_ratio(universe.table)[0]
    }


def _solve_linear_interaction(
    interaction: Interaction,
    density_name: str,
    space: ParameterSpace,
    x: Array,
    variable_index: int,
    table: Array,
) -> Array:
    """Return the exact solution, (k, n), for Q = k E ρ, which makes the equations linear.

    Args:
        interaction: An interaction of that form, with a constant w.
        density_name: The name of ρ: "rho_de", "rho_c" or "rho_m".
        space: The layout of `table`.
        x: ln(1+z), (k, 1) or (k, n).
        variable_index: `_DARK_SECTOR_SAMPLES` or `_MATTER_GAIN`.
        table: Parameter values, (rows, n).
    """
    row, ones = space.row, table[-1:]
    k = interaction.rate(space, table, E=ones, **{density_name: ones})
    dark_energy_today = 1 - space.get_or_create(
        _solve_linear_interaction, partial(prepare_standard_e_squared, x=np.zeros((1, 1)))
    )(table)
    dilution = 3 * table[row["w"]] if "w" in row else -3.0

    def integrate_exponential(rate: Array) -> Array:
        """Return the integral of exp(rate x) from 0 to x."""
        rate = np.where(rate == 0, 1e-100, rate)
        return np.expm1(rate * x) / rate

    if density_name == "rho_de":
        density_integral = integrate_exponential(dilution + k) * dark_energy_today
        return (
            -k * density_integral
            if variable_index == _MATTER_GAIN
            else dark_energy_today + dilution * density_integral
        )
    matter = prepare_cold_matter(space, get_massive_species_count(space))(table)
    matter = (matter - table[row["Obh2"]] if density_name == "rho_c" else matter) / table[
        row["h"]
    ] ** 2
    matter_gain = matter * np.expm1(-k * x)
    if variable_index == _MATTER_GAIN:
        return matter_gain
    return matter_gain + np.exp(dilution * x) * (
        dark_energy_today + k * matter * integrate_exponential(-k - dilution)
    )


class _InteractionSystem:
    """The two continuity equations for collocation, at nodes x = ln(1+z) that increase from 0."""

    def __init__(self, interaction: Interaction, space: ParameterSpace, x: Array) -> None:
        self._interaction, self._space, self._x = interaction, space, x
        self._inverse_volume, self._sqrt_inverse_volume = np.exp(3 * x), np.exp(1.5 * x)
        has_w = "w" in space.row and space.fixed.get("w") != -1
        self._is_vacuum = interaction.w is None and not has_w

    def initialize_state(self, table: Array, background: Array) -> CollocationState:
        """Return the initial guess: a cosmological constant without the interaction."""
        dark_energy_today = 1 - background[0]
        values = np.array(
            [
                dark_energy_today / self._inverse_volume,
                0 * background,
                dark_energy_today / self._sqrt_inverse_volume,
            ]
        )
        if not self._is_vacuum:
            dilution = self._interaction.compute_dilution(self._space, table, self._x)
            values = np.concatenate((values, [np.broadcast_to(dilution, background.shape)]))
        return CollocationState(
            table, background, values, _get_matter_densities(self._space, table)
        )

    def iterate_panel(self, state: CollocationState, panel: Panel) -> None:
        """Make one Picard iteration of both equations in `panel`."""
        dark_sector, matter_gain, scaled_dark_energy = state.values[:_DILUTION]
        rows = panel.rows
        inverse_volume, sqrt_inverse_volume = (
            self._inverse_volume[rows],
            self._sqrt_inverse_volume[rows],
        )
        source = self._interaction.compute_transfer(
            self._space,
            state.table,
            self._x[rows],
            (inverse_volume, sqrt_inverse_volume),
            (matter_gain[rows], scaled_dark_energy[rows]),
            state.background[rows] + dark_sector[rows] * inverse_volume,
            state.scalars,
        )
        matter_gain[rows] = panel.integrate_source(
            get_panel_start_value(matter_gain, panel, 0.0), source * (-1 / sqrt_inverse_volume)
        )
        if not self._is_vacuum:
            source += state.values[_DILUTION, rows] * scaled_dark_energy[rows]
        scaled_dark_energy[rows] = panel.integrate_source(
            get_panel_start_value(scaled_dark_energy, panel, 1 - state.background[0]), source, 1.5
        )
        dark_sector[rows] = matter_gain[rows] + scaled_dark_energy[rows] * (1 / sqrt_inverse_volume)

    def apply_boundary_condition(self, state: CollocationState, is_integrated: bool) -> float:
        """Return 0, since there is no boundary condition at the last edge."""
        return 0.0

    def compute_error_scale(self, state: CollocationState, rows: slice) -> Array:
        """Return ΛCDM's E² a³ at the nodes `rows`, which is the scale of the errors."""
        return (state.background[rows] + (1 - state.background[0])) / self._inverse_volume[rows]


def _get_matter_densities(space: ParameterSpace, table: Array) -> Array:
    """Return today's Ω of baryons and dark matter together, and of baryons alone: (2, n)."""
    cold_matter = prepare_cold_matter(space, get_massive_species_count(space))(table)
    baryons = table[space.row["Obh2"]] if "Obh2" in space.row else np.nan * cold_matter
    return np.array([cold_matter, baryons]) / np.square(table[space.row["h"]])


class _ContinuityEquations(NamedTuple):
    """The two equations for the adaptive integrator, in x = ln(1+z).

    The state is the matter gained times a³, and ρ_de a^1.5. The constants are the parameter table,
    followed by the two rows of `_get_matter_densities`.
    """

    interaction: Interaction
    space: ParameterSpace

    def compute_background(self, time: Array, constants: Array) -> Array:
        return compute_standard_e_squared(self.space, constants, time)

    def compute_derivatives(
        self, time: Array, state: Array, background: Array, constants: Array
    ) -> Array:
        table, x, (matter_gain, scaled_dark_energy) = constants[:-2], time[None], state[:, None]
        sqrt_inverse_volume = np.exp(1.5 * x)
        inverse_volume = np.square(sqrt_inverse_volume)
        e_squared = (
            background + matter_gain * inverse_volume + scaled_dark_energy * sqrt_inverse_volume
        )
        transfer = self.interaction.compute_transfer(
            self.space,
            table,
            x,
            (inverse_volume, sqrt_inverse_volume),
            (matter_gain, scaled_dark_energy),
            e_squared,
            constants[-2:],
        )
        dilution = self.interaction.compute_dilution(self.space, table, x)
        return np.concatenate(
            (-transfer / sqrt_inverse_volume, transfer + (dilution - 1.5) * scaled_dark_energy)
        )

    def get_error_floor(self, state: Array, background: Array, constants: Array) -> Array:
        return _ERROR_FLOORS


def _integrate_adaptively(
    interaction: Interaction, space: ParameterSpace, table: Array
) -> AdaptiveSolution:
    """Integrate back from today. A solution that becomes singular is NaN before that time."""
    constants = np.vstack((table, _get_matter_densities(space, table)))
    zeros = np.zeros(table.shape[1])
    dark_energy = 1 - compute_standard_e_squared(space, table, zeros)
    trajectories = integrate_batch(
        _ContinuityEquations(interaction, space),
        constants,
        zeros,
        np.array([zeros, dark_energy]),
        _PANEL_EDGES[-1],
        tolerance=_STEP_TOLERANCE,
        max_step=_MAX_STEP,
    )

    def interpolate_solution(x: Array) -> Array:
        matter_gain, scaled_dark_energy = trajectories.interpolate_states(x, np.arange(len(zeros)))
        return np.array(
            [matter_gain + scaled_dark_energy * np.exp(-1.5 * x), matter_gain, scaled_dark_energy]
        )

    return AdaptiveSolution(interpolate_solution, trajectories.is_exhausted)


#: The coupling ξ in Q = ξ H ρ_de.
XI = create_default_parameter("xi", 0.0, (-1.5, 1.5), r"\xi", reach=(-6.0, 2.9))
#: The coupling ξ in Q = ξ H ρ_c, which has narrower bounds.
NARROW_XI = create_default_parameter("xi", 0.0, (-0.4, 0.4), r"\xi", reach=(-1.5, 1.5))
#: The running ν of the vacuum, in Q = 3 ν H ρ_m.
NU = create_default_parameter("nu", 0.0, (-0.15, 0.15), r"\nu", reach=(-0.5, 0.5))
_REVIEW_CITATION = "Wang, Abdalla, Atrio-Barandela & Pavón 2016, arXiv:1603.08299"
_FIXED_W = W.with_fixed_value()

MODELS = (
    Interaction(wrap_function(lambda E, rho_de, xi: xi * E * rho_de)).build_model(
        Model(
            "InteractingDE",
            "flat, dark matter gains Q = xi H ρ_de",
            (XI, _FIXED_W),
            citation=_REVIEW_CITATION,
        )
    ),
    Interaction(wrap_function(lambda E, rho_c, xi: xi * E * rho_c)).build_model(
        Model(
            "InteractingDM",
            "flat, dark matter gains Q = xi H ρ_c",
            (NARROW_XI, _FIXED_W),
            citation=_REVIEW_CITATION,
        )
    ),
    Interaction(wrap_function(lambda E, rho_m, nu: 3 * nu * E * rho_m)).build_model(
        Model(
            "RunningVacuum",
            "flat, vacuum that runs as nu H² under matter: Q = 3 nu H ρ_m",
            (NU,),
            citation="Solà, Gómez-Valent & de Cruz Pérez 2017, arXiv:1602.02103",
        )
    ),
)

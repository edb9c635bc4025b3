"""The `Physics` of a native problem: what methods, plots and mocks need besides χ²."""

import copy
from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..core.arrays import Array, Lazy, Mask
from ..core.errors import InputError, match_name, prefix_input_errors
from ..core.model_interface import (
    BatchFunction,
    GaussianDatasetInfo,
    Physics,
    PlotCurves,
    ScopeViolation,
)
from ..core.parameters import ParameterSpace
from ..core.vectorization import enter_trial_mode
from ..cosmology import derived
from ..cosmology.early_universe_scope import EarlyUniverseScope
from ..cosmology.expansion_diagnostics import MAX_EXTREMUM_REDSHIFT
from ..cosmology.model import Formula, Model
from ..cosmology.observables import SPECTRA_OBSERVABLES, Requirements
from ..cosmology.predictions import MAX_REDSHIFTS, PREDICTIONS, build_requirements
from ..cosmology.providers import PROVIDERS, Observer
from ..likelihoods.gaussian import BoundData, GaussianData
from .emulator_scope import EmulatorCheck
from .plot_data import ObserverFactory, build_data_series, compute_equation_of_state_band
from .residuals import ResidualLayout

#: The reason why each observable can be unavailable, for error messages.
_UNAVAILABLE_REASONS = {
    "h": "prefact = pre does not fit h",
    "bao_scale": "the model has no early universe",
    "growth": "only data on growth or the CMB's spectra give σ8",
    "field": "the model has no scalar field",
    **dict.fromkeys(("dark_energy", "equation_of_state"), "the model has no matter term"),
}


class DerivedPhysics(Physics):
    """A model's derived quantities and predictions. It has no data, so it is cheap to serialize.

    Args:
        model: The model.
        space: Its parameters.
        build_observer: Prepares the function from a table to the given observables.
        has_spectra: Whether the problem computes the CMB's spectra.
        user_quantities: The user's derived quantities, each of which predicts one value.
    """

    def __init__(
        self,
        model: Model,
        space: ParameterSpace,
        build_observer: ObserverFactory,
        has_spectra: bool = False,
        user_quantities: Mapping[str, GaussianData] = {},
    ) -> None:
        self._user_quantities = user_quantities
        self._space, self._build_observer = space, build_observer
        self._observer_cache: dict[frozenset[str] | str, Observer] = {}
        self._available_names = {*space.row, *PROVIDERS, *dict(model.providers)}
        if not has_spectra:
            self._available_names -= {*SPECTRA_OBSERVABLES, "s8"} - set(space.row)
        if "Pr" in space.row and "h" in space.fixed:
            self._available_names -= {"h", "age_of_universe"}
        if model.early_limitation:
            self._available_names -= {
                "age_of_universe",
                "phantom_crossing",
                "onset_of_acceleration",
            }
        if model.early_limitation and "Pr" not in space.row:
            self._available_names.discard("bao_scale")
        if not model.has_matter:
            self._available_names -= {"dark_energy_today", "dark_energy", "equation_of_state"}
        if "s8" not in self._available_names:
            self._available_names.discard("growth")
        if not (model.has_matter and (model.dark_energy or model.friedmann)):
            self._available_names.discard("phantom_crossing")
        if any(isinstance(z, str) or z < MAX_EXTREMUM_REDSHIFT for z in model.breakpoints):
            self._available_names -= {"phantom_crossing", "onset_of_acceleration"}
        for name, data in user_quantities.items():
            for missing_name in data.needs.names - self._available_names:
                reason = _UNAVAILABLE_REASONS.get(
                    missing_name, f"this problem has no {missing_name}"
                )
                raise InputError(f"{name} cannot be derived, since {reason}")

    def compute_derived(
        self, points: Array, requested_names: Collection[str] | None
    ) -> dict[str, Array]:
        """Return at least the requested derived quantities, each (n,), at `points`, (d, n)."""
        inputs = derived.get_required_inputs(requested_names, self._available_names)
        if inputs not in self._observer_cache:
            self._observer_cache[inputs] = self._build_observer(Requirements(*inputs))
        observables = self._observer_cache[inputs](self._space.build_table(points))
        quantities = derived.compute_derived_quantities(
            {name: observables[name] for name in inputs}
        )
        for name, data in self._user_quantities.items():
            if requested_names is None or name in requested_names:
                if name not in self._observer_cache:
                    self._observer_cache[name] = self._build_observer(data.needs)
                (quantities[name],) = data.predict(
                    self._observer_cache[name](self._space.build_table(points))
                )
        return quantities

    @property
    def predictions(self) -> Mapping[str, str]:
        return {name: prediction.label for name, prediction in PREDICTIONS.items()}

    def build_predictor(self, quantity: str, z: Array) -> BatchFunction:
        """Return the function from points, (d, n), to `quantity` at the redshifts `z`, (k, n)."""
        prediction = PREDICTIONS[match_name(quantity, PREDICTIONS, "quantity")]
        inputs = set(prediction.inputs) - {"z"}
        for name in inputs:
            if name not in self._available_names:
                raise InputError(
                    f"{quantity} cannot be predicted, since {_UNAVAILABLE_REASONS[name]}"
                )
            if not ((z >= 0) & (z <= MAX_REDSHIFTS.get(name, np.inf))).all():
                limit = min(MAX_REDSHIFTS[input_name] for input_name in inputs & set(MAX_REDSHIFTS))
                raise InputError(
                    f"{quantity} needs redshifts from 0 to {limit:g}, got z = "
                    f"{np.array2string(z, threshold=6)}"
                )
        observe = self._build_observer(build_requirements([prediction], z))
        return lambda points: prediction.compute_values(
            observe(self._space.build_table(points)), z[:, None]
        )

    def strip_for_workers(self) -> Physics:
        """Return a copy without the cached observers, which is cheap to serialize."""
        duplicate = copy.copy(self)
        duplicate._observer_cache = {}
        return duplicate


class DataPhysics(Physics):
    """The physics of a model together with its data sets.

    Args:
        rows: The terms of χ², which may use compressed forms of `datasets`.
        datasets: The full data sets, which plots show.
        build_observer: Prepares the function from a table to the given observables.
        derived_physics: Computes the derived quantities and predictions.
        dark_energy: The model's dark-energy density, for the plot of w(z).
        emulation: The checks of the emulator, if a data set needs the CMB's spectra.
        scope: The assumptions of the compressed priors.
        reference: Returns the row function and the physics on the reference grids.
    """

    def __init__(
        self,
        rows: ResidualLayout,
        datasets: BoundData,
        build_observer: ObserverFactory,
        derived_physics: Physics,
        dark_energy: Formula | None = None,
        emulation: EmulatorCheck | None = None,
        scope: EarlyUniverseScope | None = None,
        reference: Callable[[], tuple[BatchFunction, Physics]] | None = None,
    ) -> None:
        self._scope, self._get_reference = scope, reference
        self.has_solvers, self.has_reference_grids = scope is not None, reference is not None
        self._rows, self._datasets, self._build_observer = rows, datasets, build_observer
        self._derived_physics, self._dark_energy, self._emulation = (
            derived_physics,
            dark_energy,
            emulation,
        )
        self._gaussian_datasets = {
            k: v for k, v in rows.datasets.items() if isinstance(v, GaussianData)
        }
        self._predictors = {
            name: self._build_predictor(data) for name, data in self._gaussian_datasets.items()
        }

    def _build_predictor(self, data: GaussianData) -> BatchFunction:
        """Return the function from points, (d, n), to the predicted values of `data`, (N, n)."""
        space, build_observer = self._rows.space, self._build_observer
        get_observer = Lazy(lambda: build_observer(data.needs))
        return lambda points: data.apply_design(
            data.predict(get_observer()(space.build_table(points)))
        )

    @property
    def gaussian_datasets(self) -> Mapping[str, GaussianDatasetInfo]:
        return {
            k: v._replace(predict=self._predictors[k])
            for k, v in self._rows.gaussian_datasets.items()
        }

    def compute_derived(
        self, points: Array, requested_names: Collection[str] | None
    ) -> dict[str, Array]:
        return self._derived_physics.compute_derived(points, requested_names)

    @property
    def predictions(self) -> Mapping[str, str]:
        return self._derived_physics.predictions

    def build_predictor(self, quantity: str, z: Array) -> BatchFunction:
        return self._derived_physics.build_predictor(quantity, z)

    # Draws may lie beyond the bounds, and curves beyond the data.
    @enter_trial_mode()
    def compute_plot_curves(self, best: Array, draws: Array) -> PlotCurves:
        """Return the plot data for the `best` fit, (d,), and the posterior `draws`, (n, d)."""
        space, series = self._rows.space, []
        table = space.build_table(np.vstack((best, draws)).T)
        for name, data in self._datasets.items():
            if isinstance(data, GaussianData) and data.view:
                series += build_data_series(name, data, data.view, self._build_observer, table)
        if self._dark_energy is None:
            return PlotCurves(series, None)
        max_redshift = max((item.z.max() for item in series if item.abscissa == "z"), default=2.5)
        return PlotCurves(
            series, compute_equation_of_state_band(self._dark_energy, space, max_redshift, table)
        )

    def verify_best_fit(self, point: Array) -> bool:
        """Run each data set's check of its residuals at the best fit `point`, (d,)."""
        for name, data in self._gaussian_datasets.items():
            if data.validate_residuals:
                with prefix_input_errors(f"[dataset {name}]"):
                    data.validate_residuals(
                        data.values - self._predictors[name](point[:, None])[:, 0]
                    )
        return True

    def find_extrapolated_points(self, points: Array) -> dict[str, Mask]:
        return self._emulation.find_extrapolated_points(points) if self._emulation else {}

    def find_scope_violations(self, points: Array) -> list[ScopeViolation]:
        return self._scope.find_violations(points) if self._scope else []

    def build_reference(self) -> tuple[BatchFunction, Physics]:
        assert self._get_reference
        return self._get_reference()

    def compute_emulation_error(self, points: Array) -> tuple[Array, dict[int, str]]:
        return (
            self._emulation.compute_chi2_error(points)
            if self._emulation
            else super().compute_emulation_error(points)
        )

    def strip_for_workers(self) -> Physics:
        return self._derived_physics.strip_for_workers()

"""The interface through which methods, plots and mocks query a problem's physics, except χ²."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from .arrays import Array, Indices, Mask
from .errors import InputError

#: A function that evaluates a batch of points in one call.
BatchFunction = Callable[[Array], Array]
#: Cumulative probabilities at -2σ, -1σ, +1σ and +2σ of a Gaussian.
BAND_QUANTILES = (0.02275, 0.158655, 0.841345, 0.97725)


class QuantileBand(NamedTuple):
    """A function of z at the best fit, and its 2.3%, 16%, 84% and 97.7% posterior quantiles."""

    z: Array
    best: Array
    quantiles: Array | None
    #: Whether a dark energy band is ρ(z)/ρ(0), because w(z) cannot show a step or a sign change.
    is_density: bool = False

    @classmethod
    def from_samples(cls, z: Array, values: Array) -> QuantileBand:
        """Build a band from `values`, (k, n): the best fit in column 0, then posterior samples."""
        draws = values[:, 1:][:, np.isfinite(values[:, 1:]).all(axis=0)]
        return cls(
            z, values[:, 0], np.quantile(draws, BAND_QUANTILES, axis=1) if draws.size else None
        )


class DataSeries(NamedTuple):
    """Measurements of one quantity, with the fitted model. `quantity` is a LaTeX label."""

    dataset: str
    quantity: str
    z: Array
    values: Array
    errors: Array
    fitted: Array
    curve: QuantileBand
    #: The indices of these points in their data set.
    indices: Indices
    #: The LaTeX label of the variable in `z`.
    abscissa: str


class PlotCurves(NamedTuple):
    """The measurements and model curves that the data plots show."""

    series: list[DataSeries]
    equation_of_state: QuantileBand | None


class GaussianDatasetInfo(NamedTuple):
    """The properties of a Gaussian data set of N points that are needed to generate mocks."""

    variances: Array
    #: Maps whitened noise (N, n) to the units of the data.
    unwhiten: BatchFunction
    #: Returns the orthonormal columns (N, rows) that project the whitened data onto the term's
    #: rows, or None if the data are not compressed.
    get_reduction_basis: Callable[[], Array | None]
    free_offset: bool
    #: Maps points (d, n) to the model's values (N, n), up to an additive constant.
    predict: BatchFunction | None = None


class ScopeViolation(NamedTuple):
    """An assumption of a compressed prior, and the mask (n,) of the points that violate it."""

    assumption: str
    mask: Mask
    #: If False, the prior is only approximate at those points.
    invalidates_result: bool


class Physics:
    """The base class, whose defaults apply to a problem that is only a χ² function."""

    #: Whether χ² depends on solvers that report their failures.
    has_solvers = False
    #: Whether the numerical grids were chosen on trial points; `build_reference` gives denser ones.
    has_reference_grids = False
    #: Whether a batch of any size takes milliseconds if it has a point without a solution.
    has_costly_invalid_points = False

    @property
    def gaussian_datasets(self) -> Mapping[str, GaussianDatasetInfo]:
        """The Gaussian data sets, by name."""
        return {}

    def compute_derived(self, points: Array, names: Collection[str] | None) -> dict[str, Array]:
        """Return derived quantities, (n,), by name at `points`, (d, n).

        The result may be limited to the quantities in `names`, unless that is None.
        """
        return {}

    @property
    def predictions(self) -> Mapping[str, str]:
        """The LaTeX label, with unit, of each quantity that `build_predictor` supports."""
        return {}

    def build_predictor(self, quantity: str, z: Array) -> BatchFunction:
        """Return a function that maps points (d, n) to `quantity` at the redshifts `z`, (k, n)."""
        raise InputError("predictions require a built-in model or one from define_model")

    def compute_plot_curves(self, best: Array, draws: Array) -> PlotCurves:
        """Return the content of the data plots, for the fit `best`, (d,), and `draws`, (n, d)."""
        return PlotCurves([], None)

    def verify_best_fit(self, point: Array) -> bool:
        """Verify any approximation in χ² at the best-fit `point`, (d,).

        Returns:
            False if the approximation was inaccurate and has been refined. The fit must then be
            repeated.
        """
        return True

    def find_extrapolated_points(self, points: Array) -> dict[str, Mask]:
        """Return masks of the `points`, (d, n), outside an emulator's training range, by edge."""
        return {}

    def find_scope_violations(self, points: Array) -> list[ScopeViolation]:
        """Return the assumptions of the compressed priors, tested at `points` (d, n)."""
        return []

    def build_reference(self) -> tuple[BatchFunction, Physics]:
        """Return the function from points to rows, and the physics, on the reference grids."""
        raise NotImplementedError

    def compute_emulation_error(self, points: Array) -> tuple[Array, dict[int, str]]:
        """Return emulated minus exact χ² at `points`, (d, n), and each NaN's cause by index."""
        return np.zeros(points.shape[1]), {}

    def get_runtime_notes(self) -> dict[str, str]:
        """Return descriptions of the choices in computing χ² that are made at run time."""
        return {}

    def strip_for_workers(self) -> Physics:
        """Return an object that is cheap to pickle, and need only support `compute_derived`."""
        return self

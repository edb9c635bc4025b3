"""The types that represent a data set, and the whitening and compression of Gaussian data.

Array shapes in this package use N for the number of data points and n for the number of parameter
points in a batch.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, Lazy, Mask, build_operator_matrix
from ..core.parameters import Parameter, ParameterSpace
from ..core.problem import EvaluationCost
from ..cosmology.cmb.spectra import Spectra
from ..cosmology.observables import Observables, Requirements
from .model_assumptions import Assumption
from .noise import Noise, build_whitener

#: Up to this number of data points, the design and the whitening are combined in one dense matrix.
#: Above it, they are applied in turn, which is faster for independent data.
_MAX_DENSE_MATRIX_ROWS = 128


class PlotView(NamedTuple):
    """The description of how a data set is plotted."""

    #: The abscissa of each data point, shape (N,). It is the redshift unless `abscissa` differs.
    z: Array
    #: The LaTeX label of the quantity that each data point measures.
    quantities: tuple[str, ...]
    #: Returns the model curve of every quantity, given a column of redshifts and the observables at
    #: them. If it is None, the fit is drawn only at the abscissae of the data.
    compute_curves: Callable[[Array, Observables], dict[str, Array]] | None
    #: The offset that is added to the values for plotting. NaN omits a point.
    shift: Array | float = 0.0
    #: The LaTeX label of the quantity in `z`.
    abscissa: str = "z"


class GaussianData(NamedTuple):
    """Measurements with Gaussian noise, and the functions that predict them.

    The prediction is ``apply_design(predict(observables))``. The linear `apply_design` is combined
    with the whitening in advance, so constant factors in it add no cost.
    """

    #: The measured values, shape (N,).
    values: Array
    noise: Noise
    #: The observables that `predict` reads.
    needs: Requirements
    #: Maps the observables to intermediate rows of shape (row_count, n).
    predict: Callable[[Observables], Array]
    view: PlotView | None = None
    #: The linear map from those rows to the predicted values, of shape (N, n).
    apply_design: Callable[[Array], Array] = np.asarray
    #: The number of rows that `predict` returns. None means N.
    row_count: int | None = None
    #: The prior σ of a common additive offset. It is inf for an unconstrained offset, such as the
    #: absolute magnitude of supernovae.
    offset_sigma: float = 0.0
    #: Whether the first rows are ln D_M as measured by flux, which a model may attenuate.
    has_standard_candles: bool = False
    #: The assumptions that a compressed prior makes about the model.
    assumptions: tuple[Assumption, ...] = ()
    #: The parameters that this data set adds to the problem.
    parameters: tuple[Parameter, ...] = ()
    #: A message for the user about how the data were read or cut.
    note: str = ""
    #: Whether `note` reports an inference about a user's table, which results show as a warning.
    is_note_warning: bool = False
    cost: EvaluationCost = EvaluationCost.VECTORIZED
    cautions: tuple[str, ...] = ()
    #: Raises InputError if the residuals of a best fit show that the data were misread. They are
    #: ``values - prediction`` with shape (N,), not whitened and with any offset included.
    validate_residuals: Callable[[Array], None] | None = None
    #: For CMB data, returns the prediction given exact spectra and the observables in `needs`.
    predict_from_spectra: Callable[[Spectra, Observables], Array] | None = None
    #: The tracer or survey of each value. If it is empty, values are labeled by redshift.
    labels: tuple[str, ...] = ()
    #: For supernovae, rebuilds the data set given a row mask, the noise of the selected rows, and
    #: whether the offset is free.
    select_supernovae: Callable[[Mask, Noise, bool], GaussianData] | None = None
    #: For a non-Gaussian likelihood whose shape is built into `predict`, takes the observables of
    #: one point and returns a `predict` whose shape is translated to peak at that point.
    center_prediction: Callable[[Observables], Callable[[Observables], Array]] | None = None


class Chi2Data(NamedTuple):
    """A likelihood without residuals, whose `predict` returns -2 ln L with shape (1, n)."""

    needs: Requirements
    predict: Callable[[Observables], Array]
    #: The number of data points, or 0 if it is unknown.
    n_data: int = 0
    is_prior: bool = False
    #: Whether -2 ln L is a sum of `n_data` squares, with no constant added.
    is_gaussian: bool = False
    cost: EvaluationCost = EvaluationCost.VECTORIZED
    cautions: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()


class DeferredData(NamedTuple):
    """Data that can be built only once the parameter space is known, such as a user's function."""

    needs: Requirements
    parameters: tuple[Parameter, ...]
    bind_parameters: Callable[[ParameterSpace], GaussianData | Chi2Data]


#: A data set in any of its three forms.
LikelihoodData = GaussianData | Chi2Data | DeferredData
#: Data sets by name.
DataSets = Mapping[str, LikelihoodData]
#: Data sets by name, after `bind_datasets` has built the deferred ones.
BoundData = Mapping[str, GaussianData | Chi2Data]


def bind_datasets(datasets: DataSets, space: ParameterSpace) -> BoundData:
    """Return `datasets` with every deferred data set built for the parameter space `space`."""
    return {
        name: data.bind_parameters(space) if isinstance(data, DeferredData) else data
        for name, data in datasets.items()
    }


def find_dataset_needing(datasets: DataSets, observable_names: Collection[str]) -> str | None:
    """Return the name of the first data set that needs any of `observable_names`, or None."""
    return next(
        (
            name
            for name, data in datasets.items()
            if not data.needs.names.isdisjoint(observable_names)
        ),
        None,
    )


class WhitenedData(NamedTuple):
    """A whitened data set, whose residuals are ``whiten_rows(predict(observables)) - target``."""

    #: The linear map that applies the design, the whitening and any compression.
    whiten_rows: Callable[[Array], Array]
    #: The measured values after the same whitening and compression.
    target: Array
    #: Returns the orthonormal columns that compressed the whitened data, or None if uncompressed.
    get_basis: Callable[[], Array | None] = lambda: None


def whiten_data(data: GaussianData) -> WhitenedData:
    """Return the whitened form of `data`, compressed if possible.

    If `predict` returns at most N / 2 rows, a QR factorization reduces the N residuals to one for
    each of those rows and one constant. The χ² is unchanged.
    """
    whiten, data_count = build_whitener(data.noise, data.offset_sigma), len(data.values)
    target, row_count = whiten(data.values[:, None]), data.row_count or data_count

    def whiten_rows(rows: Array) -> Array:
        return whiten(data.apply_design(rows))

    def compute_qr(mode: Any) -> Any:
        return np.linalg.qr(
            np.hstack((build_operator_matrix(whiten_rows, row_count), target)), mode
        )

    if 2 * row_count <= data_count:
        r_factor, get_basis = compute_qr("r"), Lazy(lambda: compute_qr("reduced").Q)
        return WhitenedData(r_factor[:, :-1].copy().dot, r_factor[:, -1], get_basis)
    if data_count <= _MAX_DENSE_MATRIX_ROWS:
        return WhitenedData(build_operator_matrix(whiten_rows, row_count).dot, target[:, 0])
    return WhitenedData(whiten_rows, target[:, 0])


def build_scaling_design(factors: Array | float) -> Callable[[Array], Array]:
    """Return the design function that multiplies each row by its entry in `factors`."""
    column = np.reshape(factors, (-1, 1))
    return lambda rows: rows * column

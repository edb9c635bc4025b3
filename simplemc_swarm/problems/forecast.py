"""Forecast data sets: the redshifts and errors of a future survey, with a fiducial's values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, match_name, prefix_input_errors
from ..core.parameters import Parameter, parse_numbers, split_tokens
from ..core.spec import ProblemSpec
from ..cosmology.model import S8
from ..cosmology.observables import Observables
from ..cosmology.predictions import MAX_REDSHIFTS, PREDICTIONS, build_requirements
from ..likelihoods.catalog import DataSet
from ..likelihoods.gaussian import GaussianData, PlotView
from ..likelihoods.noise import build_correlated_noise, build_independent_noise
from ..likelihoods.options import DataSetSettings
from ..likelihoods.supernovae import build_supernova_data
from .fiducial import DEFAULT_FIDUCIAL, Fiducial, FiducialFactory

#: The quantities that a forecast can measure.
_MEASURABLE_QUANTITIES = [
    name for name in PREDICTIONS if name not in ("w", "density", "q", "Om", "phi")
]
#: The keys of a forecast's [dataset NAME] section.
_FORECAST_KEYS = ("forecast", "z", "errors", "correlation", "fiducial", "free_offset")
#: The maximum number of values in a forecast: redshifts times quantities.
_MAX_VALUE_COUNT = 5000


def build_forecast_dataset(name: str, fiducial: Fiducial | None = None) -> DataSet:
    """Build the catalog entry of a forecast.

    If `fiducial` is None, the data set parses its key `fiducial`, with the default [model]
    settings.
    """
    return DataSet(name, "a forecast", "", partial(_load_forecast, fiducial), keys=_FORECAST_KEYS)


def resolve_fiducials(
    texts: Mapping[str, str | None],
    factory: FiducialFactory,
    nuisance_parameters: Sequence[Parameter],
    source: ProblemSpec | None,
) -> tuple[Fiducial | None, dict[str, Fiducial]]:
    """Find the fiducial that a problem is centered on, and that of each of its forecasts.

    Args:
        texts: The key `fiducial` of each forecast, by the name of its data set.
        factory: Holds the [model] settings of the problem.
        nuisance_parameters: The parameters of the other data sets, with the user's choices.
        source: The problem that this one is a part or a reconstruction of. Its recorded fiducial
            applies even if the forecast is left out. Results that were saved before fiducials
            were recorded have none, and were not centered.

    Returns:
        The fiducial of the other data sets and the priors, which is the first forecast's or None;
        and the fiducial of each forecast.
    """
    if source and not source.fiducial_model:
        return None, {}
    center = (
        factory.restore_fiducial(source.fiducial_model, source.fiducial_values) if source else None
    )
    defaults = {p.name: p.prior[0] if p.free and p.prior else p.value for p in nuisance_parameters}
    fiducials = {}
    for name, text in texts.items():
        with prefix_input_errors(f"[dataset {name}]"), prefix_input_errors("fiducial"):
            fiducials[name] = factory.parse_fiducial(
                text, center.nuisance_values if center else defaults
            )
        center = center or fiducials[name]
    return center, fiducials


def find_fiducial_conflicts(center: Fiducial, fiducials: Mapping[str, Fiducial]) -> list[str]:
    """Return a caution for each forecast whose fiducial differs from `center`."""
    return [
        f"the fiducial of {name} differs from the first forecast's, on which any other data sets "
        "and priors are centered"
        for name, fiducial in fiducials.items()
        if (fiducial.model.name, fiducial.values) != (center.model.name, center.values)
    ]


def _load_forecast(fiducial: Fiducial | None, _: object, options: DataSetSettings) -> GaussianData:
    """Return the fiducial's noiseless predictions, with the redshifts and errors in `options`."""
    if options.z is None or options.errors is None:
        raise InputError(
            f"a forecast needs the keys z and errors, got z = {options.z} and errors = "
            f"{options.errors}"
        )
    names = [
        match_name(str(token), _MEASURABLE_QUANTITIES, "quantity")
        for token in split_tokens(options.forecast or "")
    ]
    z, predictions = (
        np.array(parse_numbers(split_tokens(options.z))),
        [PREDICTIONS[name] for name in names],
    )
    max_redshift = MAX_REDSHIFTS["growth" if "fs8" in names else "D_M"]
    if not 0 < len(z) * len(names) <= _MAX_VALUE_COUNT or z.min() <= 0 or z.max() > max_redshift:
        raise InputError(
            f"expected 1 to {_MAX_VALUE_COUNT} values with 0 < z <= {max_redshift:g}, got "
            f"{len(z) * len(names)} values with z = {np.array2string(z, threshold=6)}"
        )
    if len(names) > 1 if "mu" in names else options.free_offset:
        raise InputError(
            "mu must be the only quantity of its forecast, and free_offset requires mu; got "
            f"forecast = {', '.join(names)} and free_offset = {options.free_offset}"
        )
    if options.correlation and len(names) != 2:
        raise InputError(f"correlation: expected a forecast of two quantities, got {len(names)}")
    needs = build_requirements(predictions, z)

    def compute_curves(redshifts: Array, observables: Observables) -> dict[str, Array]:
        return {
            prediction.label: prediction.compute_values(observables, redshifts)
            for prediction in predictions
        }

    def predict_values(observables: Observables) -> Array:
        return np.vstack(list(compute_curves(z[:, None], observables).values()))

    with prefix_input_errors("fiducial"):
        fiducial = fiducial or FiducialFactory().parse_fiducial(options.fiducial, {})
        values = predict_values(fiducial.compute_observables(needs))[:, 0]
        if not np.isfinite(values).all():
            raise InputError(
                f"{fiducial.model.name} is unphysical for these parameter values; expected finite "
                "predictions at every z"
            )
    with prefix_input_errors("errors"):
        errors = _parse_errors(options.errors, values, len(z))
    noise = build_independent_noise(errors)
    if options.correlation:
        correlation_matrix = np.kron(
            [[1, options.correlation], [options.correlation, 1]], np.eye(len(z))
        )
        noise = build_correlated_noise(correlation_matrix * np.outer(errors, errors))
    note = f"a forecast, without noise, of {options.fiducial or DEFAULT_FIDUCIAL}"
    if names == ["mu"]:
        data = build_supernova_data(z, z, values, noise, free_offset=options.free_offset)
        return data._replace(note=note)
    view = PlotView(
        np.tile(z, len(names)),
        tuple(prediction.label for prediction in predictions for _ in z),
        compute_curves,
    )
    extra_parameters = (S8,) if "fs8" in names else ()
    return GaussianData(
        values, noise, needs, predict_values, view, parameters=extra_parameters, note=note
    )


def _parse_errors(setting: Any, values: Array, redshift_count: int) -> Array:
    """Return the absolute error of each of `values`.

    `setting` has one error in total, one for each redshift, or one for each value. An error that
    ends in % is relative.
    """
    tokens = [
        str(token)
        for token in split_tokens(
            setting.replace(" %", "%") if isinstance(setting, str) else setting
        )
    ]
    if len(tokens) not in (1, redshift_count, len(values)):
        raise InputError(
            f"expected 1 error, one for each of {redshift_count} redshifts, or one for each of "
            f"{len(values)} values; got {len(tokens)}"
        )
    magnitudes = np.resize(parse_numbers(token.removesuffix("%") for token in tokens), len(values))
    if magnitudes.min() <= 0:
        raise InputError(f"every error must be positive, got {magnitudes.min():g}")
    is_relative = np.resize([token.endswith("%") for token in tokens], len(values))
    return np.where(is_relative, magnitudes * values / 100, magnitudes)

"""Check that a model is in the scope of the CMB's emulator, and compare it with CAMB."""

import numpy as np

from ..core.arrays import Array, Lazy, Mask, sum_squares
from ..core.errors import InputError
from ..core.parameters import ParameterSpace
from ..cosmology.cmb.camb_backend import CambUnsupportedError, compute_camb_spectra
from ..cosmology.cmb.emulator import RANGE_LIMIT_DESCRIPTIONS
from ..cosmology.cmb.spectra import Spectra
from ..cosmology.model import Model
from ..cosmology.observables import Requirements
from ..likelihoods.gaussian import BoundData, GaussianData
from ..likelihoods.noise import build_whitener
from .plot_data import ObserverFactory


def require_emulator_scope(dataset: str, model: Model) -> None:
    """Raise `InputError` unless the emulator can compute the spectra of `model` for `dataset`.

    It covers smooth dark energy in general relativity, with standard radiation.
    """
    reason = model.spectra_limitation
    if model.gravity or model.defines_radiation:
        reason = "it changes gravity or the early universe"
    elif not model.radiation:
        reason = "it has no radiation"
    if reason:
        raise InputError(
            f"{dataset} cannot be computed for {model.name}, since {reason}; "
            "the compressed prior CMB makes fewer assumptions about the model"
        )


def get_lensing_cautions(datasets: BoundData) -> list[str]:
    """Return a caution for each lensing data set that ignores the problem's primary spectra.

    The numbers are those of tools/act_lensing_deviation.py.
    """
    spectra = {"cmb_peaks", "cmb_lensing"}
    used_spectra = {name: data.needs.names & spectra for name, data in datasets.items()}
    if {"cmb_peaks"} not in used_spectra.values():
        return []
    return [
        f"{name} is in ACT's lens_only form, without the correction that ACT prescribes beside "
        "primary spectra. We estimate that it would move s8, logA and tau by up to 0.4σ, Om and h "
        "by up to 0.2σ, and χ² by about 1. PlanckLensingPR4 has its full correction"
        for name, observables in used_spectra.items()
        if observables == {"cmb_lensing"}
    ]


class EmulatorCheck:
    """The checks of the emulator in a problem: its trained range, and its error against CAMB."""

    def __init__(
        self,
        model: Model,
        space: ParameterSpace,
        datasets: BoundData,
        build_observer: ObserverFactory,
    ) -> None:
        self._model, self._space, self._build_observer = model, space, build_observer
        self._get_range_observer = Lazy(lambda: build_observer(Requirements("cmb_beyond")))
        self._datasets = [
            data
            for data in datasets.values()
            if isinstance(data, GaussianData) and data.predict_from_spectra
        ]

    def find_extrapolated_points(self, points: Array) -> dict[str, Mask]:
        """Return, for each edge of the trained range, which of `points`, (d, n), lie beyond it."""
        observables = self._get_range_observer()(self._space.build_table(points))
        return dict(zip(RANGE_LIMIT_DESCRIPTIONS, observables["cmb_beyond"] > 0, strict=True))

    def compute_chi2_error(self, points: Array) -> tuple[Array, dict[int, str]]:
        """Compare the emulator with CAMB at `points` (d, n).

        Returns:
            The emulator's χ² minus CAMB's, (n,), which is NaN where CAMB cannot compute a point;
            and the cause of each such failure, by the index of the point.
        """
        table, errors = self._space.build_table(points), np.full(points.shape[1], np.nan)
        camb_spectra, failures = {}, {}
        for index, column in enumerate(table.T):
            try:
                camb_spectra[index] = compute_camb_spectra(
                    self._model, self._space, column[:, None]
                ).spectra
            except CambUnsupportedError as error:
                failures[index] = str(error)
        if indices := list(camb_spectra):
            spectra = Spectra(*np.stack(list(camb_spectra.values()), axis=-1))
            errors[indices] = sum(
                self._compute_dataset_error(data, table[:, indices], spectra)
                for data in self._datasets
            )
        return errors, failures

    def _compute_dataset_error(self, data: GaussianData, table: Array, spectra: Spectra) -> Array:
        """Return the emulator's χ² of `data` minus its χ² for CAMB's `spectra`, (n,)."""
        assert data.predict_from_spectra
        observables, whiten = (
            self._build_observer(data.needs)(table),
            build_whitener(data.noise, data.offset_sigma),
        )
        emulated_chi2, camb_chi2 = (
            sum_squares(whiten(prediction - data.values[:, None]))
            for prediction in (
                data.apply_design(data.predict(observables)),
                data.predict_from_spectra(spectra, observables),
            )
        )
        return emulated_chi2 - camb_chi2

"""Test problems with known answers."""

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.model import S8
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

MEAN = np.array([1.0, -2.0, 0.3])
COVARIANCE = np.array([[0.04, 0.018, 0.0], [0.018, 0.01, -0.0003], [0.0, -0.0003, 0.0004]])
BOUNDS = {"a": (-3, 4), "b": (-6, 1), "c": (0, 1)}


def compute_whitened_residuals(points):
    return np.linalg.solve(np.linalg.cholesky(COVARIANCE), (points - MEAN).T).T


def build_gaussian_problem(least_squares=True, bounds=BOUNDS):
    if least_squares:
        return sw.Problem.from_residuals(compute_whitened_residuals, bounds)
    return sw.Problem.from_chi2(
        lambda points: (compute_whitened_residuals(points) ** 2).sum(axis=1), bounds
    )


def compute_shifted_sphere(points):
    return ((points - 0.7) ** 2).sum(axis=1)


def compute_bimodal_chi2(points):
    """Return a χ² with a wide minimum of 1 at (-2, -2) and a narrow one of 0 at (3, 3)."""
    wide, narrow = ((points + 2) ** 2).sum(axis=1) + 1, 3 * ((points - 3) ** 2).sum(axis=1)
    return np.minimum(wide, narrow)


class EvaluationRecorder:
    """A wrapper of a vectorized function that records every point and value."""

    def __init__(self, function):
        self._function, self._points, self._values = function, [], []

    def __call__(self, points):
        assert len(points), "an empty batch"
        self._points.append(points.copy())
        self._values.append(self._function(points))
        return self._values[-1]

    @property
    def points(self):
        return np.concatenate(self._points)

    @property
    def values(self):
        return np.concatenate(self._values)


def compute_observables(model, points, z=(), growth_z=(), scalars=()):
    """Return the observables at `points`, dictionaries by parameter name.

    Other parameters keep their starting values.
    """
    model = find_model(model) if isinstance(model, str) else model
    parameters = (*model.get_all_parameters("phy"), S8)
    space = ParameterSpace(p._replace(free=p.free or p.name in points[0]) for p in parameters)
    table = space.build_table(
        np.array([[point.get(p.name, p.value) for point in points] for p in space.free])
    )
    redshifts = {"D_M": z, "D_H": z, "growth": growth_z}
    requirements = Requirements(
        *scalars, **{name: np.array(values) for name, values in redshifts.items() if len(values)}
    )
    with np.errstate(all="ignore"):
        return prepare_observer(model, space, requirements)(table)


#: Each data set's key in the reference points, and the offset of that χ² from our sum of squares.
CMB_REFERENCES = {
    "plik_lite": ("plik_lite_TTTEEE", 0),
    "lowT": ("lowT_lognormal", 20.1897),
    "lowE": ("lowE_simall_interpolated", 381.785),
    "PlanckLensing": ("lensing_PR3", 0),
    "PlanckLensingPR4": ("lensing_PR4", 0),
    "ACTLensing": ("lensing_ACT_Planck_cmbmarg", 0),
    "ACTSPTLensing": ("lensing_ACT_Planck_SPT_cmbmarg", 0),
}

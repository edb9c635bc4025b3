"""Replace a SimpleMC model's distances with the native integrator's, computed from its E²."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...cosmology.adaptive_quadrature import AdaptiveQuadrature
from ...cosmology.distances import (
    DISTANCE_TOLERANCE,
    build_distance_rule,
    compute_transverse_distance,
)
from ...cosmology.model import TableFunction

#: The refinement levels: the integration tolerance, the minimum and maximum initial node count,
#: and the tolerance on χ² relative to the model's integrals. The finer levels are for models
#: that interpolate a table. Their many small kinks are missed by the error estimate, and limit
#: the model's integrals to 5e-4 in χ². After the last level, the model's integrals are used.
_REFINEMENT_LEVELS = (
    (DISTANCE_TOLERANCE, 0, 4096, 1e-4),
    (DISTANCE_TOLERANCE / 300, 0, 128, 1e-4),
    (DISTANCE_TOLERANCE, 1024, 1024, 1e-4),
    (DISTANCE_TOLERANCE, 4096, 4096, 1e-3),
)
#: The integrator's maximum node count per redshift. On a model with kinks, SimpleMC's integral
#: calls E² up to 2000 times for each redshift.
_NODES_PER_REDSHIFT = 300
#: A parameter table for one point. It has no rows, because the model holds its parameters.
_EMPTY_PARAMETER_TABLE = np.empty((0, 1))


def inherits_method(theory: Any, method: str, *class_names: str) -> bool:
    """Return whether `method` of `theory` is defined by a SimpleMC class named in `class_names`."""
    function = getattr(theory, method, None)
    class_name, _, _ = getattr(function, "__qualname__", "").rpartition(".")
    return class_name in class_names and function.__module__.startswith("simplemc.")


def _cache_float_calls(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `function` with a cache for float arguments."""
    cached = lru_cache(maxsize=8192)(function)
    return lambda value: cached(value) if isinstance(value, float) else function(value)


class DistanceOverride:
    """A replacement for a model's `Da_z` and `distance_ratio` during likelihood evaluation.

    It first records the redshifts that the likelihoods request, and afterwards computes them
    all with one matrix product. Other redshifts, and points that the integrator cannot resolve,
    fall back to the model's integral.
    """

    def __init__(self, theory: Any) -> None:
        self._theory = theory
        has_default_distances = all(
            inherits_method(theory, name, "BaseCosmology") for name in ("Da_z", "DistIntegrand_a")
        )
        names = ("Da_z", "distance_ratio") if has_default_distances else ()
        self._original_methods = {
            k: getattr(theory, k) for k in names if inherits_method(theory, k, "BaseCosmology")
        }
        self._redshifts: list[float] = []
        self._integrator: AdaptiveQuadrature | None = None
        self.chi2_tolerance = 0.0
        self._is_recording, self._levels = True, iter(_REFINEMENT_LEVELS)
        #: The radial and transverse distances at the model's present parameters, by redshift.
        self._radial: dict[float, float] = {}
        self._transverse: dict[float, float] = {}

    @property
    def active(self) -> bool:
        return self._integrator is not None

    def describe_method(self) -> str:
        if self._integrator is None:
            return "the model's own integrals"
        return f"our integrator on the model's E², from {self._integrator.initial_node_count} nodes"

    @contextmanager
    def patch_model(self) -> Iterator[None]:
        """Patch the model's distance methods and cache its neutrino density in this context."""
        if self.active or self._is_recording:
            for name in self._original_methods:
                vars(self._theory)[name] = getattr(self, name)
        # A third of the run time is spent on the neutrino density, at the same few nodes.
        table: Any = getattr(getattr(self._theory, "NuDensity", None), "I", None)
        if is_cached := inherits_method(table, "SevenEights", "NuIntegral"):
            vars(table)["SevenEights"] = _cache_float_calls(table.SevenEights)
        try:
            yield
        finally:
            for name in self._original_methods:
                vars(self._theory).pop(name, None)
            if is_cached:
                vars(table).pop("SevenEights", None)

    def refine_integrator(self) -> None:
        """Select the next level that resolves the current model, or disable the integrator."""
        self._is_recording, self._integrator = False, None
        z = self._redshifts = list(dict.fromkeys(self._redshifts))
        for tolerance, min_node_count, max_node_count, chi2_tolerance in (
            self._levels if len(z) else ()
        ):
            rule, limits = partial(build_distance_rule, tolerance=tolerance), np.log1p(z)[:, None]
            integrator = AdaptiveQuadrature(
                rule, self._prepare_integrand, limits, max_node_count=_NODES_PER_REDSHIFT * len(z)
            )
            if integrator.select_initial_level(
                _EMPTY_PARAMETER_TABLE, 1.0, min_node_count, max_node_count
            ):
                self._integrator, self.chi2_tolerance = integrator, chi2_tolerance
                return

    def clear_cache(self) -> None:
        """Discard the distances. Call this before the model's parameters change."""
        self._radial, self._transverse = {}, {}

    def compute_distances(self) -> None:
        """Integrate at the model's current parameters; raise `ArithmeticError` unless E² > 0."""
        if self._integrator is not None:
            radial = self._integrator(_EMPTY_PARAMETER_TABLE)
            if not np.isnan(radial[0, 0]):
                curvature = np.array([self._theory.Curv], dtype=float)
                transverse_distances = (
                    compute_transverse_distance(radial, curvature) if self._theory.Curv else radial
                )
                self._radial = dict(zip(self._redshifts, radial[:, 0].tolist(), strict=True))
                self._transverse = dict(
                    zip(self._redshifts, transverse_distances[:, 0].tolist(), strict=True)
                )

    def _prepare_integrand(self, x: Array) -> TableFunction:
        """Return a function that gives 1/E at the nodes `x` = ln(1 + z), both of shape (k, 1)."""
        scale_factors = np.exp(-x[:, 0]).tolist()

        def compute_inverse_e(_: Array) -> Array:
            values = np.array([float(self._theory.RHSquared_a(a)) for a in scale_factors])
            if not values.min() > 0:
                raise ArithmeticError("E² is not positive")
            return values[:, None] ** -0.5

        return compute_inverse_e

    def _record_redshifts(self, *redshifts: float) -> None:
        if self._is_recording:
            self._redshifts += [float(z) for z in redshifts if z > 0]

    def Da_z(self, z: float) -> float:
        if float(z) in self._transverse:
            return self._transverse[float(z)]
        self._record_redshifts(z)
        return self._original_methods["Da_z"](z)

    def distance_ratio(self, lens: float, source: float) -> float:
        if float(lens) in self._radial and float(source) in self._radial:
            return 1 - self._radial[float(lens)] / self._radial[float(source)]
        self._record_redshifts(lens, source)
        return self._original_methods["distance_ratio"](lens, source)

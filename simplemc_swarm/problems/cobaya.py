"""`load_cobaya`: build a `Problem` from a Cobaya input."""

import hashlib
import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.code_digest import compute_code_digest
from ..core.errors import InputError, require_type
from ..core.model_interface import Physics
from ..core.parameters import Parameter, ParameterOverride, ParameterSpace, apply_overrides
from ..core.problem import EvaluationCost, Problem
from ..core.spec import ProblemSpec
from ..core.storage import expand_user_path
from ..cosmology.observables import Observables, Requirements
from ..likelihoods.gaussian import Chi2Data
from .cobaya_model import CobayaModel, isolate_cobaya
from .residuals import ResidualLayout

#: An unbounded prior is truncated where this probability lies beyond, which is 5σ for a Gaussian.
_TAIL_PROBABILITY = 2.9e-7
#: Searches start within this many widths of a parameter's reference value.
_SEARCH_WIDTH_COUNT = 5.0
#: The keys of a Cobaya input that configure its sampler and output, and are ignored.
_SAMPLER_KEYS = ("sampler", "output", "post", "resume", "force", "minimize", "test")


class _CobayaPhysics(Physics):
    """The observables of a Cobaya input: its parameters, and the χ² of each of its parts.

    Args:
        cobaya: The model.
        space: Its sampled parameters, with the user's choices applied.
        prior_terms: The external priors, and the shapes of the parameters' 1D priors.
        unnormalized_names: The parameters whose 1D prior no longer integrates to 1.
    """

    def __init__(
        self,
        cobaya: CobayaModel,
        space: ParameterSpace,
        prior_terms: Mapping[str, Chi2Data],
        unnormalized_names: Collection[str],
    ) -> None:
        self._cobaya, self._space = cobaya, space
        self._prior_terms, self._unnormalized_names = prior_terms, unnormalized_names

    def compute_observables(self, table: Array) -> Observables:
        """Return every parameter, and the χ² of each likelihood and external prior, each (n,)."""
        model = self._cobaya.model
        names = [*model.likelihood, *(f"prior_{name}" for name in model.prior.external)]
        log_densities = self._cobaya.evaluate_posterior(
            self._select_sampled(self._space, table),
            len(names),
            lambda posterior: [*posterior.loglikes, *posterior.logpriors[1:]],
        )
        return _build_observables(self._space, table, names, log_densities)

    def compute_derived(
        self, points: Array, requested_names: Collection[str] | None
    ) -> dict[str, Array]:
        """Return all of Cobaya's derived parameters, each (n,), at `points`, (d, n)."""
        names = list(self._cobaya.model.parameterization.derived_params())
        if not names:
            return {}
        sampled = self._select_sampled(self._space, self._space.build_table(points))
        values = self._cobaya.evaluate_posterior(
            sampled, len(names), lambda posterior: posterior.derived
        )
        return {k: v for k, v in zip(names, values, strict=True) if not k.startswith("chi2__")}

    def describe_failure(self, point: Array) -> str | None:
        """Return why a theory code fails at `point`, (d,), if it does."""
        table = self._space.build_table(point[:, None])
        return self._cobaya.describe_failure(self._select_sampled(self._space, table)[:, 0])

    def build_prior_problem(self, problem: Problem) -> Problem | None:
        """Return the problem whose Z is the integral of the prior terms; None if that is 1."""
        model = self._cobaya.model
        if not self._prior_terms:
            return None
        # The other parameters' priors factor out of the integral.
        arguments = model.prior.external_dependence
        dependents = model.parameterization.sampled_input_dependence()
        names = {name for name, inputs in dependents.items() if arguments & {name, *inputs}}
        names = {*names, *self._unnormalized_names}
        if problem.constraints:
            names = set(problem.names)
        elif not (names or model.prior.external):
            return None
        # A prior of fixed parameters alone is a constant, which any free parameter integrates.
        names = (names & set(problem.names)) or {problem.names[0]}
        parameters = self._space.parameters | {p.name: p for p in problem.parameters}
        space = ParameterSpace(
            p._replace(box=None) if p.name in names else p.with_fixed_value()
            for p in parameters.values()
        )
        external_names = [f"prior_{name}" for name in model.prior.external]
        term_names = {*external_names, *(f"prior_{name}" for name in names)}
        terms = {name: term for name, term in self._prior_terms.items() if name in term_names}
        if not terms:
            return None
        rows = ResidualLayout(space, terms)

        def compute_observables(table: Array) -> Observables:
            log_priors = self._cobaya.evaluate_external_priors(self._select_sampled(space, table))
            return _build_observables(space, table, external_names, log_priors)

        prior_problem = Problem(
            space.free,
            rows.terms,
            rows.build_evaluator(compute_observables),
            cost=EvaluationCost.PER_POINT,
        )
        for constraint in problem.constraints:
            prior_problem = prior_problem.with_constraint(constraint)
        return prior_problem

    def _select_sampled(self, space: ParameterSpace, table: Array) -> Array:
        """Return the rows of `table` in the order of Cobaya's sampled parameters."""
        return table[[space.row[name] for name in self._cobaya.sampled_names]]


def _build_observables(
    space: ParameterSpace, table: Array, term_names: Sequence[str], log_densities: Array
) -> Observables:
    """Return the parameters, and χ² = -2 × `log_densities` for each of `term_names`."""
    values = {name: table[row] for name, row in space.row.items()}
    pairs = zip(term_names, log_densities, strict=True)
    return values | {f"χ² {name}": -2 * row for name, row in pairs}


def load_cobaya(
    info: Mapping[str, Any] | str | os.PathLike[str],
    *,
    parameters: Mapping[str, ParameterOverride] | None = None,
) -> Problem:
    """Build the χ² of a Cobaya input, with its priors, derived parameters and likelihood terms.

    Args:
        info: Cobaya's dictionary, or its YAML file. Any sampler and output in it are ignored.
        parameters: As for `load_problem`, to fix or narrow those that it samples.

    Returns:
        The problem. Searches start around each parameter's ``ref``, and then cover its whole prior.
    """
    require_type("info", info, (Mapping, str, os.PathLike), "a dict or the path of a YAML file")
    try:
        from cobaya.input import load_info_overrides
    except ImportError:
        raise InputError('a Cobaya input needs Cobaya: pip install ".[cobaya]"') from None
    source = info if isinstance(info, Mapping) else os.fspath(expand_user_path(info))
    try:
        with isolate_cobaya():
            full_info = load_info_overrides(source)
        model_info = {key: value for key, value in full_info.items() if key not in _SAMPLER_KEYS}
        cobaya = CobayaModel(model_info)
        model = cobaya.model
    except Exception as error:
        raise InputError(f"Cobaya cannot use this input: {error}") from error
    labels = model.parameterization.labels()
    sampled = model.parameterization.sampled_params_info()
    densities = dict(zip(sampled, model.prior.pdf, strict=True))
    declared = {
        name: _declare_parameter(name, sampled[name], densities[name], reference, labels[name])
        for name, reference in zip(sampled, model.prior.ref_pdf, strict=True)
    }
    space = ParameterSpace(
        _restrict_to_support(p, densities[p.name], declared[p.name].periodic)
        for p in apply_overrides(declared.values(), parameters or {})
    )
    shaped_parameters = [
        p
        for p in space.free
        if densities[p.name].dist.name not in ("uniform", "norm") and not p.flat
    ]
    prior_terms = {
        f"prior_{name}": _build_chi2_term(f"prior_{name}", True) for name in model.prior.external
    }
    prior_terms |= {
        f"prior_{p.name}": _build_shape_term(declared[p.name], densities[p.name])
        for p in shaped_parameters
    }
    unnormalized_names = [
        p.name for p in shaped_parameters if p.name.lower() in map(str.lower, parameters or ())
    ]
    physics = _CobayaPhysics(cobaya, space, prior_terms, unnormalized_names)
    rows = ResidualLayout(
        space, {name: _build_chi2_term(name, False) for name in model.likelihood} | prior_terms
    )
    name = Path(source).stem if isinstance(source, str) else "Cobaya"
    spec = ProblemSpec(
        model=name,
        datasets="+".join(model.likelihood),
        prefact="cobaya",
        sources=dict.fromkeys((name, *model.likelihood), "Cobaya"),
        model_code=_compute_digest([model_info.get(key) for key in ("theory", "params", "prior")]),
        data_code={"likelihood": _compute_digest(model_info["likelihood"])},
        fixed=space.fixed,
        derived_labels={k: labels[k] for k in model.parameterization.derived_params()},
    )
    cost = EvaluationCost.EXTERNAL_SOLVER if model.theory else EvaluationCost.PER_POINT
    evaluate = rows.build_evaluator(physics.compute_observables)
    return Problem(space.free, rows.terms, evaluate, cost=cost, spec=spec, physics=physics)


def _build_chi2_term(name: str, is_prior: bool) -> Chi2Data:
    """Return the term whose χ² is the observable "χ² <name>"."""
    return Chi2Data(
        Requirements(f"χ² {name}"),
        lambda observables: observables[f"χ² {name}"][None],
        is_prior=is_prior,
    )


def _build_shape_term(parameter: Parameter, density: Any) -> Chi2Data:
    """Return the χ² of `density`, relative to the flat prior within the declared bounds."""
    width = parameter.high - parameter.low

    def compute_chi2(observables: Observables) -> Array:
        values = observables[parameter.name]
        if parameter.periodic:
            values = parameter.low + (values - parameter.low) % width
        return -2 * (density.logpdf(values) + math.log(width))[None]

    return Chi2Data(Requirements(parameter.name), compute_chi2, is_prior=True)


def _declare_parameter(
    name: str, options: Mapping[str, Any], density: Any, reference: Any, label: str
) -> Parameter:
    """Convert a sampled parameter.

    Args:
        name: Its name.
        options: Its entry in Cobaya's ``params``.
        density: Its prior, a SciPy distribution.
        reference: Its ``ref``: a distribution, a number, or NaN for none.
        label: Its LaTeX.
    """
    tails = density.ppf([_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    low, high = np.where(np.isfinite(density.support()), density.support(), tails).tolist()
    proposal, is_periodic = options.get("proposal") or 0.0, bool(options.get("periodic"))
    start, width = float(density.median()), 0.0
    if not isinstance(reference, float):
        start, width = float(reference.median()), max(proposal, float(reference.std()))
    elif not math.isnan(reference):
        start, width = reference, proposal
    start = min(max(start, low), high)
    box = (
        max(start - _SEARCH_WIDTH_COUNT * width, low),
        min(start + _SEARCH_WIDTH_COUNT * width, high),
    )
    is_normal = density.dist.name == "norm"
    return Parameter(
        name,
        start,
        low,
        high,
        label,
        prior=(float(density.mean()), float(density.std())) if is_normal else None,
        periodic=is_periodic,
        # The box of a periodic parameter is its period.
        box=box if box[0] < box[1] and box != (low, high) and not is_periodic else None,
    )


def _restrict_to_support(parameter: Parameter, density: Any, is_periodic: bool) -> Parameter:
    """Clip the user's choice to the support of `density`, outside which Cobaya gives no χ²."""
    low, high = map(float, density.support())
    if parameter.free:
        is_inside = low <= parameter.low and parameter.high <= high
        is_overlapping = low < parameter.high and parameter.low < high
        choice = f"{parameter.low:g}, {parameter.high:g}"
    else:
        is_inside = is_overlapping = low <= parameter.value <= high
        choice = f"{parameter.value:g}"
    if is_inside or is_periodic:
        return parameter
    if not is_overlapping:
        raise InputError(
            f"[parameters] {parameter.name}: expected values within its prior in the Cobaya input, "
            f"{low:g} to {high:g}; got {choice}"
        )
    return parameter.with_bounds(max(parameter.low, low), min(parameter.high, high))


def _compute_digest(info_section: Any) -> str:
    """Return 16 hexadecimal digits that identify part of a Cobaya input, including its code."""

    def normalize_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: normalize_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | np.ndarray):
            return [normalize_value(item) for item in value]
        return (
            compute_code_digest(value) if callable(value) and not isinstance(value, type) else value
        )

    return hashlib.sha256(repr(normalize_value(info_section)).encode()).hexdigest()[:16]

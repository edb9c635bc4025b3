"""Build a `Problem` from a SimpleMC model and its likelihoods, native data sets, or both."""

import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.constraints import Constraint
from ...core.errors import InputError
from ...core.model_interface import GaussianDatasetInfo, Physics, ScopeViolation
from ...core.parameters import ParameterOverride, ParameterSpace
from ...core.problem import EvaluationCost, Problem
from ...core.spec import ProblemSpec
from ...core.vectorization import enter_trial_mode
from ...cosmology import derived
from ...cosmology.early_dark_energy_constraint import EARLY_EPOCHS, fit_linear_constraint
from ...cosmology.early_universe_scope import EarlyUniverseScope
from ...cosmology.observables import Requirements
from ...likelihoods.gaussian import Chi2Data, DataSets, GaussianData, bind_datasets
from ...likelihoods.model_assumptions import check_assumptions
from ..parameter_overrides import (
    add_data_parameters,
    apply_default_baryon_prior,
    choose_parameters,
    record_parameter_space,
)
from ..residuals import ResidualLayout
from . import catalog, import_hook
from .distances import inherits_method
from .evaluator import Evaluator, read_parameters
from .observables import build_theory_observer, require_real
from .residuals import MIN_ACTIVE_PRECISION, build_gaussian_term

#: The data points of SimpleMC's likelihoods that keep no covariance, by base class.
_DATA_COUNT_BY_CLASS = {
    "TabulatedBAOLikelihood": 2,
    "TabulatedBAODVLikelihood": 1,
    "GaussBAODVLikelihood": 1,
    "HubbleParameterLikelihood": 1,
    "BBNLikelihood": 1,
}


def count_data_points(likelihood: Any) -> int:
    """Return the number of data points of a SimpleMC likelihood, or 0 if it is unknown."""
    if hasattr(likelihood, "llist_"):
        counts = [count_data_points(member) for member in likelihood.llist_]
        return sum(counts) if all(counts) else 0
    if hasattr(likelihood, "icov"):
        return int(np.count_nonzero(np.diagonal(likelihood.icov) > MIN_ACTIVE_PRECISION))
    return max(
        _DATA_COUNT_BY_CLASS.get(base_class.__name__, 0) for base_class in type(likelihood).__mro__
    )


def _build_chi2_term(log_like: Callable[[], Any], n_data: int, is_prior: bool = False) -> Chi2Data:
    """Return a χ² term from `get_log_likelihood`, which gives ln L at the current point."""
    return Chi2Data(
        Requirements(),
        lambda _: -2 * require_real(log_like()).reshape(1, 1),
        n_data,
        is_prior,
        n_data > 0,
    )


def build_likelihood_terms(likelihood: Any) -> dict[str, GaussianData | Chi2Data]:
    """Return the terms, by name, of an object that follows SimpleMC's likelihood protocol."""
    for name in ("freeParameters", "updateParams", "loglike_wprior"):
        if not hasattr(likelihood, name):
            raise InputError(
                f"{type(likelihood).__name__} is not a SimpleMC likelihood: it lacks {name}()"
            )
    if not inherits_method(likelihood, "loglike_wprior", "BaseLikelihood"):
        title = likelihood.name() if hasattr(likelihood, "name") else "data"
        return {title: _build_chi2_term(likelihood.loglike_wprior, count_data_points(likelihood))}
    members = (
        likelihood.llist_
        if inherits_method(likelihood, "loglike", "CompositeLikelihood")
        else [likelihood]
    )
    names = [member.name() for member in members]
    return {
        name if names.count(name) == 1 else f"{name}_{i + 1}": build_gaussian_term(term_likelihood)
        or _build_chi2_term(term_likelihood.loglike, count_data_points(term_likelihood))
        for i, (name, term_likelihood) in enumerate(zip(names, members, strict=True))
    }


class SimpleMCPhysics(Physics):
    """The χ² of SimpleMC's likelihood terms or of native data, for one SimpleMC model.

    Args:
        target: The object that has the parameters and is updated: a likelihood, or `theory`.
        theory: The SimpleMC model.
        datasets: The terms of χ², by name.
        choices: The user's fixed values, bounds and priors, by parameter.
        model_prior: False if `datasets` include the model's prior. Otherwise its built-in prior
            on Obh2 becomes an ordinary prior, which `choices` can replace, and any other prior
            of the model becomes a separate term.
        baryon_prior: False drops that prior on Obh2.
        is_user_object: Whether `target` is the user's object, whose state must be restored.
        is_fork_model: Whether the user added the model to a fork of SimpleMC.
    """

    #: The assumptions of the compressed priors, if the model is native.
    early_scope: EarlyUniverseScope | None = None

    def __init__(
        self,
        target: Any,
        theory: Any,
        datasets: DataSets,
        choices: Mapping[str, ParameterOverride],
        *,
        model_prior: bool = True,
        baryon_prior: bool = True,
        is_user_object: bool = True,
        is_fork_model: bool = False,
    ) -> None:
        with import_hook.isolate_parameters(first_values=not is_user_object):
            handles, parameters = read_parameters(target)
        selected_parameters = choose_parameters(add_data_parameters(parameters, datasets), choices)
        disable_baryon_prior = model_prior and has_baryon_prior(theory)
        if disable_baryon_prior and baryon_prior:
            selected_parameters = apply_default_baryon_prior(selected_parameters, datasets)
        if model_prior and not inherits_method(
            theory, "prior_loglike", "BaseCosmology", "LCDMCosmology"
        ):
            datasets = {
                **datasets,
                "prior_model": _build_chi2_term(theory.prior_loglike, 0, is_prior=True),
            }
        self._target, self.theory = target, theory
        # An adapted native model provides its parameter space and its observer.
        self._space = space = getattr(theory, "swarm_space", None) or ParameterSpace(
            selected_parameters
        )
        restore_values = [parameter.value for parameter in parameters] if is_user_object else None
        self._evaluator = Evaluator(
            target,
            theory,
            handles,
            space,
            disable_baryon_prior=disable_baryon_prior,
            restore_values=restore_values,
            is_fork_model=is_fork_model,
        )
        self._layout = rows = ResidualLayout(space, bind_datasets(datasets, space))
        default_observer = partial(build_theory_observer, theory, space, rows.datasets)
        with import_hook.suppress_output():
            observe = getattr(theory, "build_swarm_observer", default_observer)(rows.needs)
        self._evaluate_rows = rows.build_evaluator(observe)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle so that the import hook loads SimpleMC before its objects are unpickled."""
        import cloudpickle

        directory = getattr(sys.modules.get("simplemc"), "__path__", [None])[0]
        return _unpickle_physics, (directory, cloudpickle.dumps(vars(self)))

    def build_problem(
        self,
        spec: ProblemSpec,
        cautions: Sequence[str],
        simplemc_datasets: Iterable[str],
        with_horizon: bool,
    ) -> Problem:
        """Return the `Problem`, after calibrating the distances.

        Args:
            spec: The description of the problem.
            cautions: The warnings that its results carry.
            simplemc_datasets: The names of the data sets that come from SimpleMC.
            with_horizon: Whether r_d or the CMB is computed.
        """
        for name in simplemc_datasets:
            check_assumptions(f"SimpleMC's {name}", catalog.SCOPES.get(name, ()), self._space)
        spec = record_parameter_space(spec, self._space, with_horizon).replace(
            derived_labels=derived.LABELS
        )
        uses_ode_solver = type(self.theory).__name__ in catalog.ODE_MODEL_CLASSES
        problem = Problem(
            self._space.free,
            self._layout.terms,
            self._compute_rows,
            cost=EvaluationCost.EXTERNAL_SOLVER if uses_ode_solver else EvaluationCost.PER_POINT,
            spec=spec.replace(all_names=list(self._space.parameters)),
            physics=self,
            cautions=[*cautions, *self._layout.cautions],
        )
        self._evaluator.calibrate_distances(self._compute_chi2, f"{spec.model} on {spec.datasets}")
        is_native = hasattr(self.theory, "swarm_space")
        if not with_horizon or is_native or uses_ode_solver or spec.early_dark_energy:
            return problem
        return problem.with_early_dark_energy_constraint(
            build_early_dark_energy_constraint(self.theory, self._evaluator)
        )

    def find_scope_violations(self, points: Array) -> list[ScopeViolation]:
        return self.early_scope.find_violations(points) if self.early_scope else []

    @property
    def gaussian_datasets(self) -> Mapping[str, GaussianDatasetInfo]:
        return self._layout.gaussian_datasets

    def verify_best_fit(self, point: Array) -> bool:
        is_accurate = self._evaluator.verify_best_fit(self._compute_chi2, point)
        if self._target is not self.theory:
            self._evaluator.set_restore_point(point)
        return is_accurate

    def get_runtime_notes(self) -> dict[str, str]:
        return {"distances": self._evaluator.distances.describe_method()}

    def _compute_chi2(self, point: Array, use_integrator: bool) -> float:
        rows = partial(self._compute_rows, use_integrator=use_integrator)
        return float(Problem(self._space.free, self._layout.terms, rows).chi2(point))

    def _compute_rows(self, points: Array, use_integrator: bool = True) -> Array:
        row_count = sum(term.rows for term in self._layout.terms)
        return self._evaluator.evaluate_points(
            points,
            lambda point: self._evaluate_rows(point)[:, 0],
            row_count,
            use_integrator=use_integrator,
        )

    def compute_derived(
        self, points: Array, requested_names: Collection[str] | None
    ) -> dict[str, Array]:
        if not hasattr(self.theory, "rd"):
            return {}
        theory, space, table = self.theory, self._space, self._space.build_table(points)
        values = {name: table[row] for name, row in space.row.items()}
        values["dark_energy_today"], values["bao_scale"] = self._evaluator.evaluate_points(
            points,
            lambda _: [1 - theory.Om - theory.Curv, theory.prefactor()],
            2,
            use_integrator=False,
        )
        if "h" in values and derived.get_required_inputs(requested_names, {"age_of_universe"}):
            # This is a separate call, because several models fail at the redshifts that the age
            # needs.
            with enter_trial_mode():
                ages = self._evaluator.evaluate_points(
                    points, lambda _: [theory.Age()], 1, use_integrator=False
                )
            values["age_of_universe"] = ages[0]
        return {
            name: row
            for name, row in derived.compute_derived_quantities(values).items()
            if not np.isnan(row).all()
        }


def _unpickle_physics(simplemc_directory: str | None, state: bytes) -> SimpleMCPhysics:
    """Import SimpleMC from `simplemc_directory`, then restore the object from `state`."""
    if simplemc_directory:
        import_hook.import_simplemc(simplemc_directory)
    restored = SimpleMCPhysics.__new__(SimpleMCPhysics)
    with import_hook.suppress_output():
        vars(restored).update(pickle.loads(state))
    return restored


def uses_sound_horizon(likelihoods: Iterable[Any]) -> bool:
    """Return whether any SimpleMC likelihood reads r_d or the distance to last scattering."""
    return any(
        uses_sound_horizon(getattr(likelihood, "llist_", ()))
        or any(
            keyword in base_class.__name__
            for base_class in type(likelihood).__mro__
            for keyword in ("BAO", "CMB")
        )
        for likelihood in likelihoods
    )


@enter_trial_mode()
def build_early_dark_energy_constraint(theory: Any, evaluator: Evaluator) -> Constraint | None:
    """Return the constraint on early dark energy, or None if it does not apply.

    It applies if the model's early w is linear in its parameters and the starting point
    satisfies it. Any other model that changes the early universe, such as EarlyDE, does so by
    design.
    """

    def read_densities(_: Array) -> list[float]:
        """Return the dark-energy part of E² at the two early epochs, followed by the rest."""
        scale_factors = 1 / EARLY_EPOCHS[:, 0]
        neutrinos = [theory.NuDensity.rho(a) / theory.h**2 for a in scale_factors]
        standard_densities = (
            neutrinos + theory.Ocb / scale_factors**3 + theory.Omrad / scale_factors**4
        )
        return [
            *(np.array([theory.RHSquared_a(a) for a in scale_factors]) - standard_densities),
            *standard_densities,
        ]

    def compute_densities(points: Array) -> tuple[Array, Array]:
        rows = evaluator.evaluate_points(points, read_densities, 4, use_integrator=False)
        return rows[:2], rows[2:]

    space = evaluator.space
    start = np.array([[p.value] for p in space.free])
    # Many models are tabulated only at late times, which is all that a fit needs.
    if not np.isfinite(np.array(compute_densities(start))).all():
        return None
    rule = fit_linear_constraint(compute_densities, space)
    return rule if rule and rule.is_satisfied(start)[0] else None


def has_baryon_prior(theory: Any) -> bool:
    """Return whether SimpleMC's built-in prior on Obh2 is active for this model."""
    return not getattr(theory, "noObh2prior", True) and not theory.varyPrefactor


def enable_parameter(theory: Any, method: str, key: str) -> None:
    """Free Pr or s8 by calling `method`, as SimpleMC's driver does for the INI key `key`."""
    if not hasattr(theory, method):
        raise InputError(f"[custom] {key}: {type(theory).__name__} has no such parameter")
    getattr(theory, method)()


def attach_theory(likelihood: Any, theory: Any) -> None:
    """Set the likelihood's model, and restore the prior on Obh2, which CMB likelihoods disable."""
    saved_state = {"noObh2prior": theory.noObh2prior} if hasattr(theory, "noObh2prior") else {}
    try:
        with import_hook.suppress_output():
            likelihood.setTheory(theory)
    except AttributeError as error:
        raise InputError(f"[custom] datasets: the model does not suit them: {error}") from None
    vars(theory).update(saved_state)


def build_likelihood_problem(
    likelihood: Any,
    model: str,
    choices: Mapping[str, ParameterOverride],
    datasets: Sequence[str] = (),
    early_dark_energy: bool = False,
) -> Problem:
    """Return the problem of a SimpleMC likelihood that the user built, without modifying it.

    After a fit, the likelihood is left at the best fit. `datasets` are the names from which it
    was built, if they are known.
    """
    terms = build_likelihood_terms(likelihood)
    theory = getattr(likelihood, "theory_", None)
    has_default_prior = inherits_method(likelihood, "loglike_wprior", "BaseLikelihood")
    if has_default_prior and theory is None:
        raise InputError("the likelihood has no model; call like.setTheory(model) first")
    datasets = list(datasets) or [
        catalog.DATASET_BY_LIKELIHOOD_NAME.get(name, name) for name in terms
    ]
    cautions = catalog.describe_model_faults(model, theory) + catalog.describe_dataset_faults(
        datasets
    )
    if "BBN" in datasets and has_baryon_prior(theory):
        cautions.append(catalog.DOUBLE_BARYON_FAULT)
    varies_prefactor = getattr(theory, "varyPrefactor", False)
    if varies_prefactor and (frozen := set(datasets) & set(catalog.NEED_PHYSICAL_SCALE)):
        cautions.append(f"prefact = pre freezes h and r_d, which {min(frozen)} measures")
    spec = ProblemSpec(
        model=model,
        datasets="+".join(datasets),
        prefact="pre" if varies_prefactor else "phy",
        sources=dict.fromkeys((model, *datasets), "SimpleMC, or the user"),
        early_dark_energy=early_dark_energy,
    )
    chi2 = SimpleMCPhysics(likelihood, theory, terms, choices, model_prior=has_default_prior)
    with_horizon = uses_sound_horizon([likelihood]) and not varies_prefactor
    return chi2.build_problem(spec, cautions, datasets, with_horizon).with_detected_periods()

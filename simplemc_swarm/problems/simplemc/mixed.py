"""Build a problem from named parts, of which at least one comes from SimpleMC."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import InputError
from ...core.parameters import ParameterOverride
from ...core.problem import Problem
from ...core.spec import ProblemSpec
from ...cosmology.early_universe_scope import EarlyUniverseScope
from ...cosmology.grid_policy import ModelSpace
from ...cosmology.model import S8, Model
from ...cosmology.observables import Requirements
from ...likelihoods.gaussian import DataSets
from ..early_universe import choose_early_rule, find_compressed_cmb, uses_bbn_prior
from ..parameter_overrides import (
    apply_default_baryon_prior,
    choose_native_parameters,
    find_early_universe_dataset,
)
from . import catalog
from .model_adapter import adapt_native_model
from .problems import (
    SimpleMCPhysics,
    attach_theory,
    build_likelihood_terms,
    enable_parameter,
    uses_sound_horizon,
)


def build_mixed_problem(
    model: Any,
    likelihoods: Mapping[str, Any],
    datasets: DataSets,
    choices: Mapping[str, ParameterOverride],
    spec: ProblemSpec,
    varys8: bool,
    is_user_object: bool,
) -> Problem:
    """Return the problem of a native or SimpleMC model on native and SimpleMC data.

    Args:
        model: A native `Model`, or an instance of a SimpleMC model.
        likelihoods: SimpleMC's likelihoods, by data set name.
        datasets: The native data sets.
        choices: The user's fixed values, bounds and priors, by parameter.
        spec: The description of the problem.
        varys8: Whether s8 is free.
        is_user_object: Whether `model` is the user's object, whose state must be restored.
    """
    baryon_prior = not set(likelihoods) & set(catalog.BARYON_DATA)
    cautions, prefact = catalog.describe_dataset_faults(likelihoods), spec.prefact
    with_horizon = prefact == "phy" and bool(
        uses_sound_horizon(likelihoods.values()) or find_early_universe_dataset(datasets, prefact)
    )
    is_fork_model = False
    if isinstance(model, Model):
        if fault := model.early_limitation:
            raise InputError(f"SimpleMC's {min(likelihoods)} cannot use {model.name}: {fault}")
        if varys8:
            model = model._replace(parameters=(*model.parameters, S8))
        parameters, clipping_warnings = choose_native_parameters(
            model, datasets, choices, spec, with_horizon
        )
        parameters = (
            apply_default_baryon_prior(parameters, datasets) if baryon_prior else parameters
        )
        # SimpleMC's likelihoods do not declare the observables that they read.
        simplemc_needs = Requirements("bao_scale", "Om", "s8")
        if "fs8" in likelihoods:
            simplemc_needs += Requirements("growth")
        space = ModelSpace(parameters, model.grid_policy)
        model.validate_usage(space, sum((data.needs for data in datasets.values()), simplemc_needs))
        theory, choices = adapt_native_model(model, space, spec.sound_horizon), {}
        cautions += [*clipping_warnings, *model.cautions]
    else:
        theory = model
        if prefact == "pre":
            enable_parameter(theory, "setVaryPrefactor", "prefact")
        if varys8:
            enable_parameter(theory, "setVarys8", "varys8")
        is_named = spec.sources[spec.model] == "SimpleMC"
        name = spec.model.removeprefix("simplemc:") if is_named else None
        cautions += catalog.describe_model_faults(name, theory)
        is_fork_model = is_named and name not in catalog.MODELS
    all_datasets = dict(datasets)
    for name, likelihood in likelihoods.items():
        attach_theory(likelihood, theory)
        terms = build_likelihood_terms(likelihood)
        all_datasets |= {
            name if len(terms) == 1 else f"{name}:{part}": v for part, v in terms.items()
        }
    chi2 = SimpleMCPhysics(
        theory,
        theory,
        all_datasets,
        choices,
        baryon_prior=baryon_prior,
        is_user_object=is_user_object,
        is_fork_model=is_fork_model,
    )
    problem = chi2.build_problem(spec, cautions, likelihoods, with_horizon)
    chi2.has_solvers = isinstance(model, Model)
    if not (with_horizon and isinstance(model, Model)):
        return problem
    simplemc_cmb_names = [name for name in likelihoods if "CMB" in catalog.SURVEYS.get(name, "")]
    cmb = find_compressed_cmb(datasets) or next(iter(simplemc_cmb_names), None)
    scope = EarlyUniverseScope(model, space, cmb, uses_bbn_prior(space, [*datasets, *likelihoods]))
    early = choose_early_rule(model, space, scope, spec.early_dark_energy)
    chi2.early_scope, problem.cautions = scope, (*problem.cautions, *early.cautions)
    return problem.with_early_dark_energy_constraint(early.rule)

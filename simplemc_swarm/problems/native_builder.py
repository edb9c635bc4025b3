"""Build a `Problem` from this package's data sets and a model or a curve."""

from functools import partial

from ..core.arrays import Lazy
from ..core.errors import InputError
from ..core.model_interface import BatchFunction, Physics
from ..core.parameters import ParameterSpace, apply_overrides
from ..core.problem import Problem
from ..core.spec import ProblemSpec
from ..cosmology.derived import LABELS
from ..cosmology.early_universe_scope import EarlyUniverseScope
from ..cosmology.grid_policy import GridPolicy, ModelSpace
from ..cosmology.model import Curve, Model
from ..cosmology.observables import SPECTRA_OBSERVABLES, Requirements
from ..cosmology.providers import Observer, prepare_observer
from ..likelihoods.gaussian import DataSets, bind_datasets, find_dataset_needing
from ..likelihoods.supernova_compression import compress_supernovae
from . import derived_overrides, parameter_overrides
from .derived_overrides import DerivedFunctions
from .early_universe import EarlyRuleChoice, choose_early_rule, find_compressed_cmb, uses_bbn_prior
from .emulator_scope import EmulatorCheck, get_lensing_cautions
from .physics import DataPhysics, DerivedPhysics
from .residuals import ResidualLayout


def build_native_problem(
    model: Model,
    datasets: DataSets,
    choices: parameter_overrides.Choices,
    spec: ProblemSpec,
    functions: DerivedFunctions,
) -> Problem:
    """Build the problem of a model and data sets that use no part of SimpleMC.

    Args:
        model: A built-in model, or one from `define_model`.
        datasets: The loaded data sets, by name.
        choices: The user's fixed values, bounds and priors, by parameter name.
        spec: The specification, to which the fixed values and derived labels are added.
        functions: The user's derived quantities, by name.
    """
    needs_early_universe = (
        parameter_overrides.find_early_universe_dataset(datasets, spec.prefact) is not None
    )
    parameters, clipping_cautions = parameter_overrides.choose_native_parameters(
        model, datasets, choices, spec, needs_early_universe
    )
    space = ModelSpace(
        parameter_overrides.apply_default_baryon_prior(parameters, datasets), model.grid_policy
    )
    spectra_dataset = find_dataset_needing(datasets, SPECTRA_OBSERVABLES)
    model.validate_usage(space, sum((data.needs for data in datasets.values()), Requirements()))
    bound_datasets = bind_datasets(datasets, space)
    rows = ResidualLayout(
        space,
        {name: compress_supernovae(data, model, space) for name, data in bound_datasets.items()},
    )
    has_spectra = spectra_dataset is not None
    uses_bbn = uses_bbn_prior(space, datasets)
    scope = EarlyUniverseScope(
        model, space, find_compressed_cmb(datasets), needs_early_universe and uses_bbn
    )
    rule_choice = EarlyRuleChoice()
    if needs_early_universe:
        rule_choice = choose_early_rule(
            model, space, scope, spec.early_dark_energy, spectra_dataset
        )
    user_quantities, horizon_method = (
        derived_overrides.bind_derived_functions(functions, space),
        spec.sound_horizon,
    )

    def build_physics(space: ModelSpace) -> tuple[BatchFunction, Physics]:
        """Return the function from points to rows, and the physics, on the grids of `space`."""
        build_observer = partial(prepare_observer, model, space, horizon_method=horizon_method)
        derived = DerivedPhysics(model, space, build_observer, has_spectra, user_quantities)
        emulation = (
            EmulatorCheck(model, space, bound_datasets, build_observer) if spectra_dataset else None
        )
        reference = None
        if space.grid_policy is GridPolicy.VERIFIED:
            reference_space = ModelSpace(space.parameters.values(), GridPolicy.REFERENCE)
            reference = Lazy(partial(build_physics, reference_space))
        physics = DataPhysics(
            rows,
            bound_datasets,
            build_observer,
            derived,
            model.dark_energy,
            emulation,
            scope,
            reference,
        )
        physics.has_costly_invalid_points = model.has_costly_invalid_points
        return rows.build_evaluator(build_observer(rows.needs)), physics

    evaluate, physics = build_physics(space)
    spec = parameter_overrides.record_parameter_space(
        spec, space, uses_horizon="bao_scale" in rows.needs.names
    )
    cautions = [*model.cautions, *rows.cautions, *clipping_cautions, *rule_choice.cautions]
    cautions += get_lensing_cautions(bound_datasets)
    if unmeasured_names := parameter_overrides.find_unmeasured_parameters(model, space, rows.needs):
        cautions.append(
            f"these data do not measure {' or '.join(unmeasured_names)}; "
            "a parameter counts in AIC and BIC unless you fix it"
        )
    problem = Problem(
        # Keep unmeasured parameters within their bounds: a very small h would make radiation a free
        # component of the fit.
        [p._replace(reach=None) if p.name in unmeasured_names else p for p in space.free],
        rows.terms,
        evaluate,
        cost=max(model.cost, rows.cost),
        spec=spec.replace(derived_labels=LABELS | dict.fromkeys(functions, "")),
        physics=physics,
        cautions=cautions,
    )
    return problem.with_early_dark_energy_constraint(rule_choice.rule)


def build_curve_problem(
    curve: Curve, datasets: DataSets, choices: parameter_overrides.Choices, spec: ProblemSpec
) -> Problem:
    """Build the problem of a curve y(x).

    The data sets call the curve themselves, so the only observables are its parameters.
    """
    parameters = parameter_overrides.add_data_parameters(curve.parameters, datasets)
    space = ParameterSpace(apply_overrides(parameters, choices))
    if unused_names := [p.name for p in space.free if not find_dataset_needing(datasets, {p.name})]:
        raise InputError(
            f"no function has the argument {unused_names[0]}, which is a free parameter; fix it, "
            "or leave it out"
        )

    def build_observer(needs: Requirements) -> Observer:
        if not needs.names.issubset(space.row):
            raise InputError(f"{curve.name} is a curve, so its data need fn = generic")
        return lambda table: {name: table[row] for name, row in space.row.items()}

    rows = ResidualLayout(space, bind_datasets(datasets, space))
    return Problem(
        space.free,
        rows.terms,
        rows.build_evaluator(build_observer(rows.needs)),
        cost=rows.cost,
        spec=spec.replace(fixed=space.fixed),
        physics=DataPhysics(rows, rows.datasets, build_observer, Physics()),
        cautions=rows.cautions,
    )

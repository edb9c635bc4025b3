"""`load_problem`: build a `Problem` from built-in, user-defined or SimpleMC models and data."""

import math
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from ..core.errors import InputError, prefix_input_errors, require_type
from ..core.parameters import (
    ConditionalOverride,
    Parameter,
    ParameterOverride,
    ParameterSpace,
    apply_overrides,
    parse_numbers,
    split_tokens,
)
from ..core.problem import Problem
from ..core.settings import Settings, read_settings
from ..core.spec import ProblemSpec
from ..core.storage import expand_user_path
from ..cosmology.cmb.camb_backend import import_camb
from ..cosmology.model import BUILT_IN_ORIGIN, NNU, S8, Curve, Model
from ..cosmology.observables import EARLY_UNIVERSE_OBSERVABLES, SPECTRA_OBSERVABLES
from ..likelihoods.catalog import DataSet
from ..likelihoods.files.formats import find_readme
from ..likelihoods.files.releases import Folder
from ..likelihoods.files.tables import compute_file_digest
from ..likelihoods.gaussian import (
    DataSets,
    DeferredData,
    GaussianData,
    LikelihoodData,
    find_dataset_needing,
)
from ..likelihoods.model_assumptions import STANDARD_RADIATION
from ..likelihoods.noise import Noise
from ..likelihoods.options import COMMON_KEYS, GENERIC_KEYS, DataSetSettings
from ..likelihoods.subsets import apply_cuts
from ..likelihoods.supernovae import add_magnitude_parameters
from ..likelihoods.surveys.summary_statistics import (
    BBN_NEFF_CITATION,
    OLD_BBN_NEFF_MEAN,
    build_bbn_data,
)
from .derived_overrides import build_derived_function, build_prior_term, split_choices
from .fiducial import (
    FiducialFactory,
    add_implied_values,
    center_data,
    center_priors,
    find_mismatches,
    format_uncentered_caution,
)
from .forecast import build_forecast_dataset, find_fiducial_conflicts, resolve_fiducials
from .horizon_calibration import calibrates_sound_horizon
from .name_resolution import DataSetOptions, NameResolver, is_file_reference, split_datasets
from .native_builder import build_curve_problem, build_native_problem
from .parameter_overrides import (
    add_data_parameters,
    apply_default_baryon_prior,
    apply_modified_growth,
    choose_native_parameters,
    disable_baryon_prior,
)
from .simplemc import catalog as simplemc_catalog

#: The suffix of the name of the term for a prior on a derived quantity.
_PRIOR_SUFFIX = "_prior"
#: The models for which a measurement that was derived in flat ΛCDM is valid.
_FLAT_LCDM_MODELS = ("LCDM", "noradLCDM", "LCDMmasslessnu", "nuLCDM")


class ModelSettings(Settings, frozen=True):
    """The [model] section."""

    sound_horizon: Literal["camb", "brieden"] | None = None
    bin_edges: str | list[float] | None = None
    #: Allow dark energy that outgrows matter in the past.
    early_dark_energy: bool = False
    #: The default bounds of a parameter: this package's or SimpleMC's.
    bounds: Literal["default", "simplemc"] = "default"
    #: The number of neutrinos among which the mass mnu is divided. None means 1.
    massive_neutrinos: int | None = None
    #: The number of samples of each result that CAMB recomputes, in addition to its best fit.
    check_with_camb: Annotated[int, msgspec.Meta(ge=0, le=10_000)] | None = None

    def __post_init__(self) -> None:
        if self.massive_neutrinos not in (None, 1, 3):
            raise InputError(f"massive_neutrinos: expected 1 or 3, got {self.massive_neutrinos}")

    def parse_bin_edges(self) -> list[float] | None:
        """Return the redshifts in `bin_edges`, or None if the key is not set."""
        with prefix_input_errors("[model] bin_edges"):
            return parse_numbers(split_tokens(self.bin_edges)) if self.bin_edges else None


class ProblemSettings(Settings, frozen=True):
    """The keys of [custom] that determine how a problem is built."""

    prefact: Literal["phy", "pre"] | None = None
    backend: Literal["auto", "native", "simplemc"] = "auto"
    varys8: bool | None = None
    allow_overlap: bool = False


def load_problem(
    model: Any,
    datasets: Any,
    *,
    parameters: Mapping[str, ParameterOverride] | None = None,
    derived: Mapping[str, Any] | None = None,
    prefact: str | None = None,
    sound_horizon: str | None = None,
    bin_edges: Sequence[float] | str | None = None,
    early_dark_energy: bool = False,
    bounds: str = "default",
    massive_neutrinos: int | None = None,
    check_with_camb: int | None = None,
    dataset_options: DataSetOptions | None = None,
    allow_overlap: bool = False,
    datadir: Folder = None,
    backend: str = "auto",
    simplemc_path: Folder = None,
    varys8: bool | None = None,
    path_to_data: Folder = None,
    path_to_cov: Folder = None,
    fn: str | None = None,
    custom_parameters: Sequence[Any] | None = None,
    custom_function: Callable[..., Any] | None = None,
) -> Problem:
    """Build the χ² of a model on data sets, such as ``load_problem("waCDM", "DESI+Union3")``.

    Args:
        model: A name, ``"file.py:name"``, a result of `define_model`, or an instance of a SimpleMC
            model.
        datasets: Names joined by "+"; or a list of names, results of `define_likelihood`, and
            functions that give χ².
        parameters: By name, a fixed value, bounds ``(low, high)``, or a prior
            ``"normal mean sigma"`` or ``"low, high, log"``. h is H0 / (100 km/s/Mpc), and mnu is in
            eV. A derived quantity takes bounds or a normal prior too.
        derived: Further quantities by name, each a function with the arguments of
            `define_likelihood`, or a pair of such a function and its redshifts.
        prefact: "phy" computes r_d from Obh2 and h; "pre" fits Pr = c / (H0 r_d) in their place.
            By default the model and the data decide.
        sound_horizon: "camb", the default, is an integral calibrated on CAMB; "brieden" is
            SimpleMC's power law.
        bin_edges: For Binned<N>, the N + 1 redshifts between its bins, rising from 0.
        early_dark_energy: Allow dark energy that outgrows matter in the past.
        bounds: Whose bounds a parameter has if you give none: "default" or "simplemc".
        massive_neutrinos: 1, the default, or 3 of equal mass, whose sum is mnu.
        check_with_camb: With the CMB's spectra, CAMB recomputes the best fit of every result and
            this many samples, which take about 0.3 s each. The result's `exact_check` reports it.
        dataset_options: By a data set's name, the keys of its [dataset NAME] section.
        allow_overlap: Allow data sets that share objects.
        datadir: A directory of release files, which is searched before anything is downloaded.
        backend: Where names are looked up: "auto" (built-in first), "native" or "simplemc".
        simplemc_path: SimpleMC's directory; by default the variable SIMPLEMC_PATH.
        varys8: False fixes s8 at 0.8. True frees it for SimpleMC's models and likelihoods.
        path_to_data: The table of the data set `generic`.
        path_to_cov: Its covariance, (N, N), in the square of the table's units.
        fn: What that table holds: "h", "distance_mod", "fs8", "bao", ``"file.py:name"``, or by
            default the model's own curve.
        custom_parameters: SimpleMC's Parameter objects, for its models simple and simple_cosmo.
        custom_function: The function of those two models.

    Returns:
        The problem, whose `chi2` takes points (n, d) in the order of its `names`.

    Raises:
        InputError: If a name is unknown, or the model, data and parameters do not fit together.
    """
    keywords = dict(locals())  # At this point, the only locals are the arguments.
    for key in ("parameters", "derived", "dataset_options"):
        require_type(key, keywords[key] or {}, Mapping, "a dict by name")
    for key, options in (dataset_options or {}).items():
        require_type(f"dataset_options[{key!r}]", options, Mapping, "a dict of options")
    if not isinstance(bounds, str):
        raise InputError(
            f"bounds: expected 'default' or 'simplemc', got {bounds!r}; give the bounds of a "
            "parameter in parameters="
        )
    problem = build_problem(model, datasets, keywords)
    for key, reason in find_unused_keywords(problem, keywords).items():
        # Ignoring a table or bin edges would fit a different problem than the user intended.
        if key in (*GENERIC_KEYS, "bin_edges"):
            raise InputError(f"{key} would have no effect, since {reason}")
        warnings.warn(f"{key} has no effect, since {reason}", stacklevel=2)
    return problem


def find_unused_keywords(problem: Problem, keywords: Mapping[str, Any]) -> dict[str, str]:
    """Return the given keywords of `load_problem` that have no effect, each with the reason."""
    spec = problem.spec
    reasons: dict[str, str] = {}
    if "generic" not in spec.sources:
        reasons |= dict.fromkeys(GENERIC_KEYS, "generic is not among the data sets")
    if not spec.bin_edges:
        reasons["bin_edges"] = "the model has no bins"
    if spec.prefact == "pre":
        reasons["sound_horizon"] = "prefact = pre fits r_d"
    if spec.exact_samples is None:
        reasons["check_with_camb"] = "no data set needs the CMB's spectra"
    if "s8" not in problem.names:
        reasons["varys8"] = "nothing here depends on a free s8"
    given_keys = [
        key for key, value in keywords.items() if value is not None and value is not False
    ]
    return {key: reason for key, reason in reasons.items() if key in given_keys}


def build_problem(
    model: Any, datasets: Any, keywords: Mapping[str, Any], source: ProblemSpec | None = None
) -> Problem:
    """Build a problem as `load_problem` does, but accept keywords that do not apply to it.

    Args:
        model: As for `load_problem`.
        datasets: As for `load_problem`.
        keywords: The other arguments of `load_problem`.
        source: The problem that this one is a part or a reconstruction of. The result keeps its
            Gaussian priors and its fiducial.
    """
    problem_settings = read_settings(
        ProblemSettings,
        _select_given_keywords(keywords, ProblemSettings.__struct_fields__),
        "custom",
    )
    model_settings = read_settings(
        ModelSettings, _select_given_keywords(keywords, ModelSettings.__struct_fields__), "model"
    )
    sources = NameResolver(problem_settings.backend, keywords.get("simplemc_path"))
    with prefix_input_errors("[custom] model"):
        custom_keywords = _select_given_keywords(keywords, ("custom_parameters", "custom_function"))
        name, resolved_model, origin = sources.resolve_model(
            model, model_settings.parse_bin_edges(), custom_keywords
        )
    user_options = keywords.get("dataset_options") or {}
    options = _merge_dataset_options(user_options, _select_given_keywords(keywords, GENERIC_KEYS))
    with prefix_input_errors("[custom] datasets"):
        entries = sources.resolve_datasets(
            datasets, resolved_model, options, problem_settings.allow_overlap
        )
    settings = read_dataset_options(entries, options, user_options)
    native_entries = {key: entries[key] for key in settings}
    simplemc_likelihoods = {
        key: entry for key, entry in entries.items() if key not in native_entries
    }
    if source and "BBN" in native_entries and _uses_old_neff_mean(source):
        native_entries["BBN"] = native_entries["BBN"]._replace(
            load_data=lambda *_: build_bbn_data(OLD_BBN_NEFF_MEAN)
        )
    forecasts = {
        key: settings[key].fiducial
        for key in native_entries
        if "forecast" in native_entries[key].keys
    }
    # The fiducial of a forecast includes the parameters of the other data sets, which load first.
    data = {
        key: _load_dataset(key, native_entries[key], settings[key], keywords.get("datadir"))
        for key in native_entries
        if key not in forecasts
    }
    # A second resolver keeps the files of the compared models out of this problem's identity.
    other_sources = NameResolver(problem_settings.backend, keywords.get("simplemc_path"))
    compared_models = [
        other_sources.resolve_model(other, None, {})[1]
        for other in (keywords.get("compared_models", ()) if forecasts else ())
        if other != model and (isinstance(other, Model) or is_file_reference(other))
    ]
    factory = FiducialFactory(
        (resolved_model, *compared_models),
        model_settings.sound_horizon or "camb",
        model_settings.massive_neutrinos or 1,
        model_settings.parse_bin_edges(),
    )
    nuisance_parameters = (
        _choose_nuisance_parameters(resolved_model, data, keywords) if forecasts else ()
    )
    center, fiducials = resolve_fiducials(forecasts, factory, nuisance_parameters, source)
    for key in forecasts:
        data[key] = _load_dataset(
            key, build_forecast_dataset(key, fiducials.get(key)), settings[key], None
        )
    data = {key: data[key] for key in native_entries}

    table_paths = [
        path for item in settings.values() for path in (item.path_to_data, item.path_to_cov)
    ]
    files = [*sources.modules, *(expand_user_path(path) for path in table_paths if path)]
    cds_tables = [item.path_to_data for item in settings.values() if item.format == "cds"]
    files += filter(None, (find_readme(expand_user_path(path)) for path in cds_tables if path))
    spec = ProblemSpec(
        model=name,
        datasets="+".join(entries),
        sources={name: origin}
        | {k: native_entries[k].origin if k in native_entries else "SimpleMC" for k in entries},
        data_code={key: entry.code for key, entry in native_entries.items() if entry.code},
        files=[(path.name, compute_file_digest(path)[:16]) for path in files],
        dataset_options=msgspec.to_builtins(settings),
        allow_overlap=problem_settings.allow_overlap,
        early_dark_energy=model_settings.early_dark_energy,
        default_bounds=model_settings.bounds,
        citations=[entry.citation for entry in native_entries.values() if entry.citation],
    )
    spec = _record_model(spec, resolved_model, model_settings)
    if isinstance(resolved_model, Model):
        resolved_model = resolved_model._replace(
            massive_neutrinos=spec.massive_neutrinos,
            allows_early_dark_energy=model_settings.early_dark_energy,
        )
    choices = dict(keywords.get("parameters") or {})
    functions = {
        key: build_derived_function(
            key,
            sources.load_from_file(definition)[1] if is_file_reference(definition) else definition,
        )
        for key, definition in (keywords.get("derived") or {}).items()
    }
    if source and isinstance(resolved_model, Model):
        # A subproblem lacks the nuisance parameters of the data sets that it omits.
        present_parameters = (
            *resolved_model.get_all_parameters(source.prefact),
            S8,
            *add_data_parameters((), data),
        )
        absent_names = {*source.bounds, *source.fixed}.difference(
            p.name for p in present_parameters
        )
        for key in [
            key for key, function in functions.items() if function.needs.scalars & absent_names
        ]:
            del functions[key]
            choices.pop(key, None)
    inequalities: list[str] = []
    bounded_names: list[str] = []
    is_native = isinstance(resolved_model, Model) and not simplemc_likelihoods
    if functions and not is_native:
        raise InputError(
            "[derived] expected a built-in model or one from define_model, and no data set from "
            f"SimpleMC; got {name} on {spec.datasets}"
        )
    if is_native:
        declared = [p.name for p in add_data_parameters(resolved_model.parameters, data)]
        choices, priors, inequalities, bounded_names = split_choices(choices, functions, declared)
        data |= {
            k + _PRIOR_SUFFIX: build_prior_term(k, prior, functions) for k, prior in priors.items()
        }
        spec = spec.replace(derived_priors=priors)
    if isinstance(resolved_model, Model):
        resolved_model = apply_modified_growth(resolved_model, data, choices)
    if spectra_dataset := find_dataset_needing(data, SPECTRA_OBSERVABLES):
        spec = _record_spectra(spec, spectra_dataset, is_native, model_settings)
    has_s8 = not spectra_dataset and any(S8 in dataset.parameters for dataset in data.values())
    if problem_settings.varys8 is False and has_s8 and S8.name not in map(str.lower, choices):
        choices[S8.name] = S8.value

    if isinstance(resolved_model, Curve):
        if simplemc_likelihoods:
            raise InputError(
                f"SimpleMC's {min(simplemc_likelihoods)} cannot use {name}: it is a curve"
            )
        return build_curve_problem(
            resolved_model, data, choices, spec.replace(prefact="phy")
        ).with_detected_periods()
    spec = spec.replace(
        prefact=_choose_prefact(
            problem_settings.prefact, resolved_model, data, simplemc_likelihoods
        )
    )
    if source:
        spec = spec.replace(priors=source.priors)
        if "Obh2" not in source.priors:
            # Otherwise the default prior on Obh2 would apply when the data that replace it are
            # omitted.
            choices = disable_baryon_prior(choices)
    elif bounded_names:
        space = ParameterSpace(
            choose_native_parameters(
                resolved_model, data, choices, spec, needs_early_universe=False
            )[0]
        )
        terms = (build_prior_term(key, [0.0, 1.0], functions) for key in bounded_names)
        if any(calibrates_sound_horizon(term, space) for term in terms):
            choices = disable_baryon_prior(choices)
    if center:
        spec = spec.replace(fiducial_model=center.model.name, fiducial_values=center.values)
        if isinstance(resolved_model, Model):
            center = add_implied_values(center, resolved_model, spec.prefact)
            chosen_parameters, _ = choose_native_parameters(
                resolved_model, data, choices, spec, needs_early_universe=False
            )
            # SimpleMC's likelihoods decide later whether the default prior applies.
            chosen_parameters = (
                chosen_parameters
                if simplemc_likelihoods
                else apply_default_baryon_prior(chosen_parameters, data)
            )
            spec = spec.replace(
                priors=source.priors if source else center_priors(chosen_parameters, center)
            )
        data = {k: v if k in forecasts else center_data(k, v, center) for k, v in data.items()}
    if is_native:
        problem = build_native_problem(
            resolved_model, data, choices, spec, functions
        ).with_detected_periods()
    else:
        from .simplemc.mixed import build_mixed_problem

        is_user_instance, frees_s8 = not isinstance(model, str), bool(problem_settings.varys8)
        problem = build_mixed_problem(
            resolved_model, simplemc_likelihoods, data, choices, spec, frees_s8, is_user_instance
        ).with_detected_periods()
    _check_derived_in_lcdm(problem, native_entries)
    if center:
        problem.cautions += (
            *find_fiducial_conflicts(center, fiducials),
            *find_mismatches(problem, center),
            *map(format_uncentered_caution, simplemc_likelihoods),
        )
    if _uses_neff_mean(problem.spec) and not (source and _uses_old_neff_mean(source)):
        problem.spec = problem.spec.replace(citations=[*problem.spec.citations, BBN_NEFF_CITATION])
    dataset_entries = dict(zip(entries, split_datasets(datasets), strict=True))
    problem.subset_builder = partial(
        _build_subproblem, model, dataset_entries, keywords, problem.spec
    )
    return problem.constrained(*inequalities)


def _choose_nuisance_parameters(
    model: Any, data: DataSets, keywords: Mapping[str, Any]
) -> tuple[Parameter, ...]:
    """Return the parameters that only data sets declare, except s8, with the user's choices."""
    shared = (S8, *model.get_all_parameters("phy")) if isinstance(model, Model) else (S8,)
    excluded = {p.name for p in shared}
    declared = [p for p in add_data_parameters((), data) if p.name not in excluded]
    names, choices = {p.name.lower() for p in declared}, keywords.get("parameters") or {}
    return apply_overrides(declared, {k: v for k, v in choices.items() if k.lower() in names})


def _uses_neff_mean(spec: ProblemSpec) -> bool:
    """Return whether χ² depends on nucleosynthesis's mean N_eff, via BBN or the default prior."""
    deviation = abs(spec.fixed.get(NNU.name, NNU.value) - NNU.value)
    is_nonstandard = NNU.name in spec.bounds or deviation > STANDARD_RADIATION.tolerance
    return is_nonstandard and (
        spec.default_baryon_prior or spec.sources.get("BBN") == BUILT_IN_ORIGIN
    )


def _uses_old_neff_mean(spec: ProblemSpec) -> bool:
    """Return whether `spec` was saved with the earlier mean N_eff, which has no citation in it."""
    return _uses_neff_mean(spec) and BBN_NEFF_CITATION not in spec.citations


def _check_derived_in_lcdm(problem: Problem, entries: Mapping[str, DataSet]) -> None:
    """Reject a data set that was derived in flat ΛCDM if the model is a different one."""
    values = problem.spec.fixed | dict.fromkeys(problem.names, math.nan)
    is_standard = values.get("Ok", 0) == 0 and not values.keys() & {"gamma", "mu0"}
    for name, entry in entries.items():
        if entry.equivalent_prior and not (is_standard and problem.spec.model in _FLAT_LCDM_MODELS):
            raise InputError(
                f"{name} was derived in flat ΛCDM, and does not hold for this model; to assume "
                f"that it does, write {entry.equivalent_prior} in [parameters]"
            )


def _build_subproblem(
    model: Any,
    dataset_entries: Mapping[str, Any],
    keywords: Mapping[str, Any],
    parent_spec: ProblemSpec,
    exclusions: Mapping[str, Sequence[str]],
) -> Problem:
    """Rebuild a problem on a subset of its data.

    Args:
        model: As for `load_problem`.
        dataset_entries: The entry of `datasets` that defines each data set, by name.
        keywords: The other arguments of `load_problem`.
        parent_spec: The specification of the full problem.
        exclusions: For each data set to keep, the labels of the rows to exclude from it.
    """
    options = {
        name: dict(dataset_options)
        for name, dataset_options in parent_spec.dataset_options.items()
        if name in exclusions
    }
    for name in filter(exclusions.get, options):
        excluded = options[name].get("exclude") or []
        options[name]["exclude"] = [
            *(excluded.split(",") if isinstance(excluded, str) else excluded),
            *exclusions[name],
        ]
    choices: dict[str, Any] = {}
    for key, choice in (keywords.get("parameters") or {}).items():
        is_dropped = key in parent_spec.derived_priors and key + _PRIOR_SUFFIX not in exclusions
        if not is_dropped and (not isinstance(choice, ConditionalOverride) or choice.is_used):
            plain_choice = choice.choice if isinstance(choice, ConditionalOverride) else choice
            choices[key] = ConditionalOverride(plain_choice, includes_fixed=True)
    changes = {"parameters": choices, "dataset_options": options, "prefact": parent_spec.prefact}
    return build_problem(
        model,
        [dataset_entries[name] for name in dataset_entries if name in exclusions],
        {**keywords, **changes},
        parent_spec,
    )


def _select_given_keywords(keywords: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return the entries of `keywords` among `keys` that are not None."""
    return {key: keywords[key] for key in keys if keywords.get(key) is not None}


def _record_model(spec: ProblemSpec, model: Any, settings: ModelSettings) -> ProblemSpec:
    """Return `spec` with the model's digest, citation and [model] settings."""
    if settings.massive_neutrinos == 3 and not isinstance(model, Model):
        raise InputError(
            "[model] massive_neutrinos: 3 needs a built-in model or a cosmological one from "
            f"define_model, got {spec.model}"
        )
    if not isinstance(model, Model | Curve):
        check_sound_horizon(settings.sound_horizon)
        return spec.replace(sound_horizon="the model's own")
    is_binned = model.origin == BUILT_IN_ORIGIN and model.name.startswith("Binned")
    return spec.replace(
        model_code=model.code_digest,
        model_citation=model.citation,
        sound_horizon=settings.sound_horizon or "camb",
        bin_edges=settings.parse_bin_edges() if is_binned else None,
        steps=[float(z) for z in getattr(model, "breakpoints", ())] if is_binned else [],
        massive_neutrinos=settings.massive_neutrinos or 1,
    )


def _record_spectra(
    spec: ProblemSpec, dataset: str, is_native: bool, settings: ModelSettings
) -> ProblemSpec:
    """Check that the CMB's spectra can be computed for `dataset`, and record the CAMB check."""
    if not is_native:
        raise InputError(
            f"{dataset} needs a built-in model or one from define_model, and no part from "
            f"SimpleMC; got {spec.model} on {spec.datasets}"
        )
    if settings.check_with_camb is not None:
        with prefix_input_errors("[model] check_with_camb"):
            import_camb()
    return spec.replace(exact_samples=settings.check_with_camb)


def _merge_dataset_options(
    options: DataSetOptions, generic: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the options by lowercase name, with the keys of [custom] as defaults of `generic`."""
    merged = {"generic": {key: value for key, value in generic.items() if value}}
    for name, dataset_options in options.items():
        merged.setdefault(name.lower(), {}).update(
            {key.lower(): v for key, v in dataset_options.items()}
        )
    return {
        name: {
            k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in dataset_options.items()
        }
        for name, dataset_options in merged.items()
    }


def check_sound_horizon(method: str | None) -> None:
    """Reject sound_horizon = camb, which a SimpleMC model cannot use."""
    if method == "camb":
        raise InputError(
            f"[model] sound_horizon: expected brieden, got {method}; a SimpleMC model computes "
            "its own r_d"
        )


def read_dataset_options(
    entries: Mapping[str, Any], options: DataSetOptions, user_options: Collection[str]
) -> dict[str, DataSetSettings]:
    """Return the settings of each native data set, by name.

    A data set from SimpleMC accepts only options that match its fixed behavior.

    Args:
        entries: The data sets in use, by name.
        options: The options of each data set, by lowercase name.
        user_options: The names of the [dataset NAME] sections that the user gave.
    """
    for key in user_options:
        if key.lower() not in map(str.lower, entries):
            raise InputError(
                f"[dataset {key}] is not one of the data sets in use: {'+'.join(entries)}"
            )
    settings = {}
    for name, entry in entries.items():
        dataset_settings = read_settings(
            DataSetSettings, options.get(name.lower(), {}), f"dataset {name}"
        )
        changed = msgspec.to_builtins(dataset_settings)
        if isinstance(entry, DataSet):
            settings[name], keys = dataset_settings, dict.fromkeys((*COMMON_KEYS, *entry.keys))
            if unknown_keys := [key for key in options.get(name.lower(), {}) if key not in keys]:
                raise InputError(
                    f"[dataset {name}] {unknown_keys[0]}: unknown key; expected one of "
                    f"{', '.join(keys)}"
                )
        elif name == "generic" and set(changed) <= set(GENERIC_KEYS):
            continue
        elif changed and (
            changed != {"offset_sigma": 3} or name not in simplemc_catalog.DATASETS_WITH_OFFSET
        ):
            raise InputError(
                f"[dataset {name}] cannot change a data set that comes from SimpleMC, got "
                f"{', '.join(changed)}"
            )
    return settings


def _load_dataset(
    name: str, entry: DataSet, settings: DataSetSettings, data_directory: Folder
) -> LikelihoodData:
    """Load a data set, and apply the cuts, magnitude model, offset and noise of its `settings`."""

    @prefix_input_errors(f"[dataset {name}]")
    def apply_settings(data: LikelihoodData) -> Any:
        if isinstance(data, DeferredData):
            bind = data.bind_parameters
            return data._replace(bind_parameters=lambda space: apply_settings(bind(space)))
        if not isinstance(data, GaussianData):
            if settings.find_changed_keys(*COMMON_KEYS):
                raise InputError(
                    "the data set gives only χ², so its rows and errors cannot be changed; "
                    f"expected none of {', '.join(COMMON_KEYS)}"
                )
            return data
        # A supernova release applies the redshift cut while it loads, since the range may be wider
        # than its default.
        limits = (None, None) if "z_min" in entry.keys else (settings.z_min, settings.z_max)
        data = apply_cuts(data, settings.exclude, *limits)
        data = add_magnitude_parameters(data, settings.absolute_magnitude, settings.step_z)
        if settings.offset_sigma and math.isinf(data.offset_sigma):
            raise InputError(
                "offset_sigma: these data have a free offset already, so it would change nothing; "
                "to anchor supernovae, use PantheonPlusSH0ES"
            )
        if settings.offset_sigma and data.predict_from_spectra:
            raise InputError("offset_sigma: the CMB's spectra have no common offset")
        noise = Noise(data.noise.variances) if settings.diagonal else data.noise
        return data._replace(noise=noise, offset_sigma=data.offset_sigma or settings.offset_sigma)

    with prefix_input_errors(f"[dataset {name}]"):
        loaded = entry.load_data(data_directory, settings)
    return apply_settings(loaded)


def _choose_prefact(
    requested_prefact: str | None, model: Any, data: DataSets, simplemc_likelihoods: Collection[str]
) -> str:
    """Return "phy" or "pre": the requested value, or else the one that the model and data imply."""
    physical_dataset = next(
        (name for name in simplemc_likelihoods if name in simplemc_catalog.NEED_PHYSICAL_SCALE),
        None,
    )
    if isinstance(model, Model):
        physical_dataset = (
            find_dataset_needing(data, EARLY_UNIVERSE_OBSERVABLES) or physical_dataset
        )
        prefact = requested_prefact or ("phy" if physical_dataset else model.prefact)
    else:
        physical_dataset = (
            find_dataset_needing(data, EARLY_UNIVERSE_OBSERVABLES | {"h"}) or physical_dataset
        )
        prefact = requested_prefact or ("pre" if getattr(model, "varyPrefactor", False) else "phy")
    if prefact == "pre" and physical_dataset:
        raise InputError(f"[custom] prefact: {physical_dataset} measures h or r_d, so it needs phy")
    return prefact

"""Rebuild the problem of a saved result from its specification."""

from ..core.errors import InputError
from ..core.problem import Problem
from ..core.spec import ProblemSpec
from ..cosmology.model import BUILT_IN_ORIGIN, USER_ORIGIN
from ..likelihoods.files.releases import Folder
from .loading import build_problem


def rebuild_problem(spec: ProblemSpec, datadir: Folder = None) -> Problem | None:
    """Rebuild the problem that `spec` describes, with release files from `datadir`.

    Returns:
        The problem; or None if it contains the user's code or a part of SimpleMC, or if its data
        files are missing or have changed.
    """
    has_code = spec.data_code or any(name.endswith(".py") for name, _ in spec.files)
    if (
        has_code
        or spec.sources.get(spec.model) != BUILT_IN_ORIGIN
        or set(spec.sources.values()) - {BUILT_IN_ORIGIN, USER_ORIGIN}
    ):
        return None
    try:
        problem = _build_from_spec(spec, datadir, spec.early_dark_energy)
        if problem.spec.early_rule and not spec.early_rule:
            # Version 0.1.0 had no constraint on early dark energy.
            problem = _build_from_spec(spec, datadir, early_dark_energy=True)
        hard_bounds = {name: (low, high) for name, (low, high) in spec.reach.items()}
        problem = problem.with_parameters(
            [p._replace(reach=hard_bounds.get(p.name)) for p in problem.parameters]
        )
        problem = problem.constrained(
            *(text for text in spec.constraints if text != spec.early_rule)
        )
    except InputError:
        return None
    return problem if problem.spec.files == spec.files else None


def _build_from_spec(spec: ProblemSpec, datadir: Folder, early_dark_energy: bool) -> Problem:
    """Convert `spec` to the keywords of `load_problem`, and build that problem."""
    priors = {name: ("normal", *prior) for name, prior in spec.priors.items()}
    priors |= dict.fromkeys(spec.log_uniform, ("log",))
    if spec.default_baryon_prior:
        priors["Obh2"] = ()
    free = {name: (*bounds, *priors.get(name, ("flat",))) for name, bounds in spec.bounds.items()}
    derived = {name: ("normal", *prior) for name, prior in spec.derived_priors.items()}
    keys = ("prefact", "sound_horizon", "dataset_options", "bin_edges", "allow_overlap")
    keywords = {key: getattr(spec, key) for key in keys} | {
        "parameters": spec.fixed | free | derived,
        "early_dark_energy": early_dark_energy,
        "massive_neutrinos": spec.massive_neutrinos,
        "datadir": datadir,
        "backend": "native",
    }
    return build_problem(spec.model, spec.datasets, keywords, source=spec)

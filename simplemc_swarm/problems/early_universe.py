"""Choose a problem's constraint on early dark energy, and check the scope of its priors."""

from collections.abc import Collection
from typing import NamedTuple

from ..core.constraints import Constraint
from ..core.errors import InputError
from ..core.parameters import ParameterSpace
from ..cosmology.early_dark_energy_constraint import build_early_constraint, has_feasible_volume
from ..cosmology.early_universe_scope import EarlyUniverseScope
from ..cosmology.model import Model
from ..likelihoods.gaussian import DataSets, GaussianData
from ..likelihoods.model_assumptions import STANDARD_RADIATION


class EarlyRuleChoice(NamedTuple):
    """The automatic constraint, if there is one, and the cautions that every result reports."""

    rule: Constraint | None = None
    cautions: tuple[str, ...] = ()


def find_compressed_cmb(datasets: DataSets) -> str | None:
    """Return the name of the first built-in compressed CMB prior among `datasets`."""
    for name, data in datasets.items():
        if isinstance(data, GaussianData) and STANDARD_RADIATION in data.assumptions:
            return name
    return None


def uses_bbn_prior(space: ParameterSpace, dataset_names: Collection[str]) -> bool:
    """Return whether ω_b is constrained by nucleosynthesis, as data or as the default prior."""
    return "BBN" in dataset_names or any(p.has_default_prior for p in space.free)


def choose_early_rule(
    model: Model,
    space: ParameterSpace,
    scope: EarlyUniverseScope,
    allows_early_dark_energy: bool,
    spectra_dataset: str | None = None,
) -> EarlyRuleChoice:
    """Return the rule for a problem that computes r_d or the CMB.

    Args:
        model: The model.
        space: Its parameters.
        scope: What the problem's compressed priors assume. It holds whether or not the rule does.
        allows_early_dark_energy: Whether the user has set `early_dark_energy`.
        spectra_dataset: The name of a data set that needs the CMB's spectra, if there is one.

    Raises:
        InputError: If the data cannot be used with this model's early universe.
    """
    if not space.free:
        return EarlyRuleChoice()
    rule = (
        None
        if allows_early_dark_energy and not spectra_dataset
        else build_early_constraint(model, space)
    )
    choice = EarlyRuleChoice(rule)
    if rule and allows_early_dark_energy:
        raise InputError(
            f"[model] early_dark_energy: {spectra_dataset} cannot be computed for early dark "
            "energy; expected False, got True"
        )
    if rule and not has_feasible_volume(rule, space):
        cause = f"the dark energy of {model.name} outgrows matter in the past throughout its prior"
        if spectra_dataset:
            raise InputError(f"{spectra_dataset} cannot be computed, since {cause}")
        caution = (
            f"{cause}, so the rule {rule.text} is not applied, and r_d follows from the model's "
            "own early expansion. To fit r_d instead, set prefact = pre"
        )
        choice = EarlyRuleChoice(None, (caution,))
    scope.check_prior(choice.rule.is_satisfied if choice.rule else None)
    return choice

"""The user's derived quantities, and the priors and bounds on any derived quantity."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError, prefix_input_errors
from ..core.parameters import ConditionalOverride, ParameterSpace, parse_numbers, split_tokens
from ..core.vectorization import get_argument_names
from ..cosmology.derived import DERIVED_QUANTITIES
from ..cosmology.model import S8
from ..cosmology.observables import Requirements
from ..likelihoods.gaussian import DeferredData, GaussianData, LikelihoodData
from ..likelihoods.noise import build_independent_noise
from ..likelihoods.user.function_likelihood import UserFunction

#: The user's derived quantities, by name.
DerivedFunctions = Mapping[str, UserFunction]


class DerivedChoices(NamedTuple):
    """The entries of [parameters], separated by whether they apply to a derived quantity."""

    #: The choices that apply to parameters.
    choices: dict[str, Any]
    #: The mean and σ of each Gaussian prior on a derived quantity.
    priors: dict[str, list[float]]
    #: The bounds on derived quantities, as inequalities.
    constraints: list[str]
    #: The quantities that the constraints bound.
    bounded_names: list[str]


def build_derived_function(name: str, definition: Any) -> UserFunction:
    """Build the derived quantity `name` from a function, or a pair (function, redshifts)."""
    with prefix_input_errors(f"[derived] {name}"):
        if not name.isidentifier() or name in (*DERIVED_QUANTITIES, "zp", "wp", "FoM"):
            raise InputError(
                "expected an identifier that is not the name of a built-in derived quantity, got "
                f"'{name}'"
            )
        function, z = definition if isinstance(definition, tuple) else (definition, ())
        return UserFunction(function, np.array(z, dtype=float).ravel())


def bind_derived_functions(
    functions: DerivedFunctions, space: ParameterSpace
) -> dict[str, GaussianData]:
    """Bind each derived function to `space`, and check that it returns one value per point."""
    bound_functions = {}
    for name, function in functions.items():
        with prefix_input_errors(f"[derived] {name}"):
            if name in space.row:
                raise InputError(f"expected a new name, but {name} is a parameter")
            bound_functions[name] = function.bind_parameters(space, elementwise=False)
            if (value_count := len(bound_functions[name].values)) != 1:
                raise InputError(f"expected one value for each point, got {value_count}")
    return bound_functions


def split_choices(
    choices: Mapping[str, Any], functions: DerivedFunctions, parameter_names: Collection[str]
) -> DerivedChoices:
    """Separate the choices for derived quantities from those for `parameter_names`.

    A prior on a derived quantity becomes a term of χ², and its bounds become constraints. A choice
    for H0 is converted to one for h.
    """
    result = DerivedChoices({}, {}, [], [])
    for key, choice in choices.items():
        if key in (*parameter_names, S8.name) or key not in (*DERIVED_QUANTITIES, *functions):
            result.choices[key] = choice
            continue
        if isinstance(choice, ConditionalOverride):
            choice.is_used = True
        tokens = split_tokens(choice.choice if isinstance(choice, ConditionalOverride) else choice)
        with prefix_input_errors(f"[parameters] {key}"):
            if key == "H0":
                if "h" in choices:
                    raise InputError("expected a choice for either H0 or h, got both")
                result.choices["h"] = [
                    token if _is_keyword(token) else parse_numbers([token])[0] / 100
                    for token in tokens
                ]
            elif len(tokens) == 3 and str(tokens[0]).lower() == "normal":
                result.priors[key] = parse_numbers(tokens[1:])
                if result.priors[key][1] <= 0:
                    raise InputError(
                        f"the σ of a normal prior must be positive, got {result.priors[key][1]:g}"
                    )
            elif len(tokens) == 2:
                low, high = parse_numbers(tokens)
                result.constraints.extend((f"{key} > {low!r}", f"{key} < {high!r}"))
                result.bounded_names.append(key)
            else:
                raise InputError(
                    "expected 'low, high' or 'normal mean sigma' for a derived quantity, got "
                    f"'{' '.join(map(str, tokens))}'"
                )
    return result


def _is_keyword(token: object) -> bool:
    """Return whether `token` is a keyword such as "normal", and not a number."""
    return isinstance(token, str) and token[:1].isalpha()


def build_prior_term(name: str, prior: list[float], functions: DerivedFunctions) -> LikelihoodData:
    """Return the Gaussian `prior`, (mean, σ), on the derived quantity `name` as a data set."""
    mean, sigma = prior
    measured = np.array([mean]), build_independent_noise(np.array([sigma]))
    if user_derived := functions.get(name):

        def bind_prior(space: ParameterSpace) -> GaussianData:
            data = bind_derived_functions({name: user_derived}, space)[name]
            return data._replace(values=measured[0], noise=measured[1])

        return DeferredData(user_derived.needs, user_derived.parameters, bind_prior)
    function = DERIVED_QUANTITIES[name].function
    input_names = get_argument_names(function)
    return GaussianData(
        *measured,
        Requirements(*input_names),
        lambda observables: function(*(observables[input_name] for input_name in input_names))[
            None
        ],
        parameters=(S8,) if S8.name in input_names else (),
    )

"""Build the problem of another model on the data of an existing problem."""

from copy import copy
from functools import partial
from typing import Any

from ..core.errors import InputError
from ..core.problem import Problem


def substitute_model(problem: Problem, model: Any) -> Problem:
    """Return the problem of `model` with the data, options and priors of `problem`.

    Args:
        problem: A problem from `load_problem`.
        model: Any model that `load_problem` accepts, such as ``"LCDM"``.
    """
    remake = problem.subset_builder
    if not isinstance(remake, partial):
        raise InputError(
            f"expected a Problem, got {model!r}; a model alone needs a problem from load_problem"
        )
    original_model, datasets, keywords, *other_arguments = remake.args

    def build_problem(selected_model: Any, parameters: dict[str, Any]) -> Problem:
        template, changed_keywords = copy(problem), {**keywords, "parameters": parameters}
        # The fiducial of a forecast may be the original model.
        changed_keywords["compared_models"] = (original_model,)
        template.subset_builder = partial(
            remake.func, selected_model, datasets, changed_keywords, *other_arguments
        )
        return template.select_datasets(dict.fromkeys(datasets, ()))

    default_problem = build_problem(model, {})
    if not (parameters := keywords.get("parameters")):
        return default_problem
    # The bounds of a parameter that only the original model fits, such as w, must not free it in
    # `model`. A parameter that the user freed or fixed, such as mnu, is an assumption of both.
    original_names = build_problem(original_model, {}).names
    excluded_names = {name.lower() for name in original_names if name not in default_problem.names}
    return build_problem(
        model,
        {name: choice for name, choice in parameters.items() if name.lower() not in excluded_names},
    )

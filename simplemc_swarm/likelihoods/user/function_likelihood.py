"""The user's Python functions of parameters and observables: likelihoods, and curves for tables."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.arguments import read_numbers
from ...core.arrays import Array
from ...core.code_digest import compute_code_digest
from ...core.errors import InputError, require_type
from ...core.parameters import Parameter, ParameterOverride, ParameterSpace, declare_parameters
from ...core.vectorization import (
    enter_trial_mode,
    format_function_name,
    get_argument_names,
    match_argument_names,
    vectorize_function,
)
from ...cosmology.catalog import MODELS
from ...cosmology.derived import DERIVED_QUANTITIES
from ...cosmology.model import S8, USER_ORIGIN
from ...cosmology.observables import RECOMBINATION_OBSERVABLES, Observables, Requirements
from ...cosmology.predictions import MAX_REDSHIFTS, PREDICTIONS
from ...cosmology.providers import PROVIDERS, prepare_observer
from ..catalog import DataSet
from ..gaussian import Chi2Data, DeferredData, GaussianData
from ..noise import Noise

#: Predictions that cannot be arguments, because parameters may have these names.
_EXCLUDED_PREDICTIONS = ("w", "density", "q", "Om", "phi", "DV")
#: The function that computes each available argument from the observables that it names.
_QUANTITY_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{
        name: each.function
        for name, each in PREDICTIONS.items()
        if name not in _EXCLUDED_PREDICTIONS
    },
    **{name: DERIVED_QUANTITIES[name].function for name in ("H0", "rd", "S8")},
    "x": lambda z: z,
}
#: The names of the observables that each of those functions takes.
_QUANTITY_INPUTS = {
    name: get_argument_names(function) for name, function in _QUANTITY_FUNCTIONS.items()
}
#: The scalar observables that are passed to a user's function unchanged.
_SCALAR_OBSERVABLES = (*sorted(RECOMBINATION_OBSERVABLES), "Obch2", S8.name)
#: Names that a parameter cannot have, because the model's observable would replace its value.
_RESERVED_NAMES = {"z", *PROVIDERS} - {S8.name}


#: The number of trial points within the bounds, for a function that excludes the starting point.
_GLOBAL_TRIAL_COUNT = 256


class UserFunction:
    """A user's function, whose arguments are matched by name to parameters and observables.

    Args:
        function: The function.
        z: The redshifts of its observables, shape (k,).
        user_parameters: The parameters that it declares. They shadow observables of the same name.
    """

    def __init__(
        self, function: Any, z: Array, user_parameters: tuple[Parameter, ...] = ()
    ) -> None:
        self._function, self._z = function, z[None]
        self._names, self._user_parameter_names = (
            get_argument_names(function),
            {parameter.name for parameter in user_parameters},
        )
        inputs = {each for name in self._names for each in self._get_inputs(name)}
        for kind in inputs & set(MAX_REDSHIFTS):
            if not len(z) or z.min() < 0 or z.max() > MAX_REDSHIFTS[kind]:
                raise InputError(
                    f"{format_function_name(function)} needs redshifts z from 0 to "
                    f"{MAX_REDSHIFTS[kind]:g}, got "
                    f"{np.array2string(z, threshold=6)}"
                )
        redshifts = {kind: z for kind in MAX_REDSHIFTS if kind in inputs}
        self.needs = Requirements(*(inputs - {"z", *MAX_REDSHIFTS}), **redshifts)
        self.parameters = (
            (S8, *user_parameters)
            if inputs & {"growth", "s8"} - self._user_parameter_names
            else user_parameters
        )

    def _get_inputs(self, name: str) -> tuple[str, ...]:
        """Return the names of the observables from which the argument `name` is computed."""
        return (
            (name,) if name in self._user_parameter_names else _QUANTITY_INPUTS.get(name, (name,))
        )

    def is_at_redshifts(self, name: str) -> bool:
        """Return whether the argument `name` has one value for each redshift."""
        return not {"z", *MAX_REDSHIFTS}.isdisjoint(self._get_inputs(name))

    def bind_parameters(self, space: ParameterSpace, elementwise: bool) -> GaussianData:
        """Return data whose residuals are the function's results.

        Args:
            space: The parameters of the problem.
            elementwise: Whether the function returns exactly one result for each redshift.
        """
        known = ["z", *space.row, *_QUANTITY_FUNCTIONS, *_SCALAR_OBSERVABLES]
        requested = match_argument_names(self._function, list(dict.fromkeys(known)))
        if (
            ambiguous := set(requested)
            & set(space.row)
            & {*_QUANTITY_FUNCTIONS, *_RESERVED_NAMES} - self._user_parameter_names
        ):
            raise InputError(
                f"the argument {min(ambiguous)} of {format_function_name(self._function)} could be "
                "the parameter or the observable of that name; rename the parameter"
            )
        first_parameter, unknown = next(iter(space.row)), set(self._names) - set(requested)
        needs = Requirements(
            first_parameter, *(self.needs.scalars - unknown), **self.needs.redshifts
        )

        def build_arguments(observables: Observables) -> dict[str, Array]:
            available = {name: observables[name][:, None] for name in needs.scalars}
            available |= {name: observables[name].T for name in needs.redshifts} | {"z": self._z}
            arguments = {
                name: _QUANTITY_FUNCTIONS[name](
                    *(available[each] for each in _QUANTITY_INPUTS[name])
                )
                if name in _QUANTITY_FUNCTIONS and name not in self._user_parameter_names
                else available[name]
                for name in requested
            }
            return (
                arguments
                | {"_points": available[first_parameter]}
                | ({"_z": self._z} if elementwise else {})
            )

        trial_arguments = build_arguments(_compute_trial_observables(space, needs))
        if not elementwise and _is_start_excluded(self._function, trial_arguments):
            # A hard prior may exclude the starting point, so use trial points throughout the
            # bounds.
            trial_arguments = build_arguments(
                _compute_trial_observables(space, needs, span_bounds=True)
            )
        vector_names = [name for name in requested if self.is_at_redshifts(name)]
        call_function, cost, cautions = vectorize_function(
            self._function, trial_arguments, elementwise, vector_names
        )

        def predict_rows(observables: Observables) -> Array:
            return call_function(build_arguments(observables)).T

        with enter_trial_mode():
            zeros = np.zeros(call_function(trial_arguments).shape[1])
        return GaussianData(
            zeros, Noise(zeros + 1), needs, predict_rows, cost=cost, cautions=cautions
        )


@enter_trial_mode()
def _is_start_excluded(function: Any, trial_arguments: Mapping[str, Array]) -> bool:
    """Return whether `function` returns +inf at the first trial point, which is the start."""
    start_arguments = {
        name: value[0].squeeze()[()] for name, value in trial_arguments.items() if name[0] != "_"
    }
    with suppress(Exception, SystemExit), np.errstate(all="ignore"):
        return bool(np.isposinf(function(**start_arguments)).any())
    return False


def _compute_trial_observables(
    space: ParameterSpace, needs: Requirements, span_bounds: bool = False
) -> Observables:
    """Return observables for trial calls: the parameters of `space`, and the rest from ΛCDM.

    The points are near the start, or throughout the bounds if `span_bounds` is true.
    """

    def build_trial_table(trial_space: ParameterSpace) -> Array:
        return (
            trial_space.build_table(trial_space.generate_trial_points(_GLOBAL_TRIAL_COUNT))
            if span_bounds
            else trial_space.build_table_near_start()
        )

    model, table = MODELS["LCDM"], build_trial_table(space)
    lcdm_space = ParameterSpace((*model.get_all_parameters("phy"), S8))
    parameter_values = {
        name: table[row] for name, row in space.row.items() if name in needs.scalars
    }
    other_needs = Requirements(*needs.scalars.difference(parameter_values), **needs.redshifts)
    return (
        prepare_observer(model, lcdm_space, other_needs)(build_trial_table(lcdm_space))
        | parameter_values
    )


class _FunctionDataSet(DataSet):
    """A data set of a user's function, whose globals may change between two problems."""

    @property
    def code(self) -> str:
        """The digest of the function as it is now. The field holds the callable that gives it."""
        compute_digest: Any = self[self._fields.index("code")]
        return str(compute_digest())


def define_likelihood(
    name: str | None = None,
    *,
    chi2: Callable[..., Any] | None = None,
    residuals: Callable[..., Any] | None = None,
    z: ArrayLike = (),
    parameters: Mapping[str, ParameterOverride] | None = None,
    labels: Mapping[str, str] | None = None,
    n_data: int = 0,
    citation: str = "",
) -> DataSet:
    """Make a data set from a function that gives -2 ln L, or residuals over their errors.

    Its arguments are matched by name. Of shape (n, 1) are any parameter, its own included; H0 in
    km/s/Mpc; rd and r_star in Mpc; and S8, Obch2, theta_star and z_star. Of shape (n, k), at the k
    redshifts, are E; H in km/s/Mpc; DM, DH, DA and DL in Mpc; mu in magnitudes; and fs8,
    DM_over_rd, DH_over_rd and DV_over_rd. `z` itself has shape (1, k).

    Args:
        name: What results call the data set; by default the function's name.
        chi2: Gives -2 ln L, (n, 1), or terms (n, m) that are summed to it.
        residuals: Gives residuals divided by their errors, (n, m). Give either this or `chi2`;
            with this, fits are faster and mocks can be made.
        z: The redshifts, (k,), up to 2000; or up to 20 with fs8.
        parameters: Its own, by name: bounds ``(low, high)``, a fixed value, or bounds and a prior,
            ``"low, high, normal mean sigma"``.
        labels: LaTeX for its own parameters, by name.
        n_data: The number of data points behind `chi2`, which BIC needs.
        citation: The paper that results should cite.

    Returns:
        A data set for the list that `load_problem` takes.
    """
    if (chi2 is None) == (residuals is None):
        raise InputError("define_likelihood needs exactly one of chi2 and residuals")
    require_type("name", name, str | None, "a string")
    require_type("parameters", parameters or {}, Mapping, "a dict of bounds by name")
    require_type("labels", labels or {}, Mapping, "a dict of LaTeX by name")
    if not (isinstance(n_data, Real) and n_data >= 0 and n_data % 1 == 0):
        raise InputError(f"n_data: expected an integer >= 0, got {n_data!r}")
    n_data = int(n_data)
    function, user_parameters = (
        chi2 or residuals,
        declare_parameters(parameters or {}, labels=labels),
    )
    redshifts, names = read_numbers("z", z), get_argument_names(function)
    for parameter in user_parameters:
        if parameter.name in _RESERVED_NAMES:
            raise InputError(
                f"a parameter cannot be called {parameter.name}, which the model computes"
            )
        if parameter.name not in names:
            raise InputError(
                f"{format_function_name(function)} has no argument for its parameter "
                f"{parameter.name}"
            )

    def load_data(*_: object) -> DeferredData:
        user_function = UserFunction(function, redshifts, user_parameters)
        if len(redshifts) and not any(map(user_function.is_at_redshifts, names)):
            raise InputError(
                f"{format_function_name(function)} takes nothing at the redshifts z, "
                "such as H or DA"
            )

        def bind_parameters(space: ParameterSpace) -> GaussianData | Chi2Data:
            data = user_function.bind_parameters(space, elementwise=False)
            if residuals:
                if n_data not in (0, residual_count := len(data.values)):
                    raise InputError(
                        f"n_data is {n_data}, but there are {residual_count} residuals"
                    )
                return data

            def compute_total_chi2(observables: Observables) -> Array:
                values = data.predict(observables).sum(axis=0, keepdims=True)
                return np.where(np.isfinite(values), values, np.nan)

            return Chi2Data(
                data.needs, compute_total_chi2, n_data, cost=data.cost, cautions=data.cautions
            )

        return DeferredData(user_function.needs, user_function.parameters, bind_parameters)

    label = name or format_function_name(function).strip("<>()")
    code: Any = partial(compute_code_digest, function, redshifts)
    return _FunctionDataSet(
        label, "the user's likelihood", citation, load_data, origin=USER_ORIGIN, code=code
    )

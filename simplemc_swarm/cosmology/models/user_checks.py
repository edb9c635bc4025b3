"""Reject a user's model that would give wrong results, or none.

Most importantly, the model must follow this package's conventions for matter, curvature and
radiation. The checks evaluate E² itself, so they apply equally to `w`, `density` and `e_squared`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array, Mask
from ...core.errors import InputError
from ...core.parameters import Parameter, ParameterSpace
from ...core.vectorization import (
    enter_trial_mode,
    format_function_name,
    get_argument_names,
    get_signature,
)
from ..distances import build_distance_rule
from ..evaluation_plan import EvaluationPlan
from ..expansion import prepare_e_squared
from ..model import SHARED_PARAMETERS, Formula, Model
from ..modified_growth import has_added_growth_index
from ..observables import EARLY_UNIVERSE_OBSERVABLES, SPECTRA_OBSERVABLES, Requirements

#: Two values of ln(1+z) at which only matter and radiation are significant.
_EARLY_X = np.log([[1e8], [1e9]])
#: Two values of ln(1+z) at which curvature exceeds dark energy, and also the rounding error of the
#: matter term.
_INTERMEDIATE_X = np.log([[1e4], [1e5]])
#: A grid in ln(1+z) over the whole expansion history, which is densest at low redshift.
_HISTORY_X = np.concatenate((np.linspace(0, 1.5, 240), np.linspace(1.5, 15, 270)))[:, None]
#: The names of the parameters that all models have.
_SHARED_NAMES = {p.name for p in SHARED_PARAMETERS}
#: The names that a user's parameter cannot have.
_RESERVED_NAMES = ("z", "a", "x", "H0", "Pr", "rd", "radiation")
#: Matches common names of the curvature parameter, such as Omega_k.
_CURVATURE_PATTERN = re.compile(r"o(m|mega)?_?(k|curv)_?0?|curvature", re.IGNORECASE)
#: The part of an error message that explains `standard_matter`.
_STANDARD_MATTER_HINT = (
    "If Om (1+z)³ is all the matter, conserved and under ordinary gravity, and the rest is smooth "
    "dark energy, set standard_matter=True"
)


def check_names(function: Any, user_parameters: Sequence[Parameter]) -> None:
    """Reject reserved or misleading names among the parameters and the function's arguments."""
    if reserved := set(_RESERVED_NAMES) & {p.name for p in user_parameters}:
        raise InputError(
            f"a parameter cannot be called {min(reserved)}, which is reserved; H0 is fitted as h"
        )
    for p in user_parameters:
        if p.name != "Ok" and _CURVATURE_PATTERN.fullmatch(p.name):
            raise InputError(
                f"distances would stay flat with {p.name}: the curvature must be called Ok. "
                "With w or density, leave its term out and set curved=True"
            )
    if {"z", "a"} <= set(get_argument_names(function)):
        a = get_signature(function).parameters["a"]
        if a.default is not a.empty:
            raise InputError(
                f"the argument a of {format_function_name(function)} is the scale factor; rename it"
            )


class FormulaValidator(NamedTuple):
    """The checks of a user's formula for w, the dark-energy density or E².

    Attributes:
        model: The model that is built from the formula.
        kind: The keyword of `define_model`: "w", "density" or "e_squared".
        formula: Evaluates the user's function.
        name: The function's name in messages.
        arguments: The names of the arguments that the function receives.
        is_curvature_declared: Whether the user has set `curved`.
        standard_matter: The argument of `define_model`.
        has_other_functions: Whether the model also has an `interaction` or `gravity`.
    """

    model: Model
    kind: str
    formula: Formula
    name: str
    arguments: tuple[str, ...]
    is_curvature_declared: bool
    standard_matter: bool
    has_other_functions: bool

    @enter_trial_mode()
    def check_problem(self, space: ParameterSpace, needs: Requirements) -> None:
        """Check the model with its final parameters, `space`, against the `needs` of the data."""
        needs_growth = not needs.names.isdisjoint({"growth", *SPECTRA_OBSERVABLES})
        has_horizon = "bao_scale" in needs.scalars and "Pr" not in space.row
        needs_early_universe = (
            needs_growth or has_horizon or bool(needs.scalars & EARLY_UNIVERSE_OBSERVABLES)
        )
        if not self.model.has_matter and (needs_early_universe or "Om" in needs.scalars):
            raise InputError(
                f"the data need the matter density, but {self.name} has no Om argument"
            )
        self._check_shared_parameters(space)
        if not self.has_other_functions:
            self._check_parameter_effects(
                space, needs.scalars | {"s8"} if needs_growth else needs.scalars
            )
        self.check_terms(space)
        if self.standard_matter:
            return
        has_growth_law = self.has_other_functions or has_added_growth_index(self.model, space)
        if (
            needs_growth
            and self.kind == "e_squared"
            and not (has_growth_law or self._is_lcdm(space))
        ):
            raise InputError(
                f"E² alone does not determine how structure grows in {self.name}. "
                f"{_STANDARD_MATTER_HINT}. For modified gravity give gravity=, "
                "and for interacting matter use interaction="
            )
        if needs_early_universe and self._has_undeclared_matter(space):
            raise InputError(
                f"r_d, the CMB and growth need the matter density, but E² of {self.name} does not "
                f"tend to Om (1+z)³. {_STANDARD_MATTER_HINT}. If matter interacts, use "
                "interaction=. For modified gravity, use friedmann=, or add the argument "
                "radiation to the matter term of e_squared. BAO alone work with prefact = pre"
            )

    @enter_trial_mode()
    def check_terms(self, space: ParameterSpace) -> None:
        """Check that E(0) = 1, and that E² has no undeclared radiation or curvature term."""
        table = space.build_table_near_start()
        (e_squared_today,) = self._compute_e_squared(np.zeros((1, 1)), space, table)
        if (is_unnormalized := np.abs(e_squared_today - 1) > 1e-5).any():
            raise InputError(
                f"{self.name} must be (H/H0)², which is 1 at z = 0, "
                f"not {e_squared_today[is_unnormalized][0]:g}"
            )
        radiation_ratio = self._compute_e_squared(_EARLY_X, space, table) / np.exp(4 * _EARLY_X)
        # A fitted radiation-like term may be declared as dark energy. A constant one would count
        # radiation twice.
        is_declared = (
            self.standard_matter and np.ptp(radiation_ratio[1]) > 1e-3 * radiation_ratio[1, 0]
        )
        if (
            1e-5 < radiation_ratio[0, 0] < 1e-3
            and _are_rows_close(radiation_ratio, 0.01)[0]
            and not is_declared
        ):
            raise InputError(
                f"{self.name} has a radiation term, but photons and neutrinos are added; leave it "
                "out, or use the argument radiation of e_squared. For extra radiation, free Nnu"
            )
        self._check_curvature(space)

    @enter_trial_mode()
    def describe_early_failure(self, space: ParameterSpace) -> str:
        """Return why the formula cannot be evaluated at high redshift, or "" if it can."""
        z = np.array([50, 1100, 1e4, 3e6])
        values = self.formula(np.log1p(z)[:, None], space)(space.build_table_near_start())
        if (is_undefined := np.isnan(values).all(axis=1)).any():
            return f"{self.name} overflows or has no value at z = {z[is_undefined.argmax()]:g}"
        return ""

    @enter_trial_mode()
    def check_smoothness(self, space: ParameterSpace) -> None:
        """Reject a formula with a step or kink that is not declared in `breakpoints`.

        No grid resolves such a step, so the affected points would all be treated as unphysical.
        """
        x, table = np.linspace(0, np.log(1100), 600)[:, None], space.likely_probes[:, :12]
        model = self.model
        if self.kind == "w" and model.dark_energy:
            is_moderate = np.abs(self.formula(x, space)(table)).max(axis=0) < 50
            integrate = model.dark_energy(x[-1:], space)
        else:
            is_moderate = prepare_e_squared(model, space, x)(table).min(axis=0) > 0.01
            integrate = EvaluationPlan(model, space).add_quadrature(
                build_distance_rule, x[-1], model.get_breakpoints(space)
            )
        if (
            is_moderate.any()
            and np.isnan(integrate(table[:, is_moderate])).sum() > 0.2 * table.shape[1]
        ):
            raise InputError(
                f"{self.name} has a step or a kink; name its redshift, or the parameter that holds "
                "it, in breakpoints=[...]"
            )

    def _check_curvature(self, space: ParameterSpace) -> None:
        """Check that E² has the term Ok (1+z)² once, and no undeclared term in (1+z)²."""
        free_arguments = {p.name for p in space.free} & set(self.arguments)
        if "Ok" in self.arguments:
            must_have_standard_term = not (self.standard_matter or "radiation" in self.arguments)
            if must_have_standard_term and self._has_quadratic_term(
                space, free_arguments & {"Ok"}, include_total=False
            ):
                raise InputError(
                    f"E² of {self.name} must contain Ok (1+z)² once, with Ok > 0 for open space; "
                    f"with w or density, that term is added automatically. {_STANDARD_MATTER_HINT}"
                )
        elif not self.is_curvature_declared and self._has_quadratic_term(
            space, free_arguments - _SHARED_NAMES, include_total=True
        ):
            raise InputError(
                f"E² of {self.name} has a term in (1+z)², but distances would stay flat. If it is "
                "curvature, call it Ok in e_squared; with w or density, leave it out and set "
                "curved=True. If it is a fluid in flat space, set curved=False"
            )

    def _check_shared_parameters(self, space: ParameterSpace) -> None:
        """Reject a shared parameter that is set, or a radiation argument, that E² ignores.

        Only radiation is added to an `e_squared`, and only if the function takes Om.
        """
        if self.kind != "e_squared":
            return
        unapplied_names = {"Ok"} if self.model.has_matter else {"Ok", "Om", "mnu", "Nnu"}
        for p in SHARED_PARAMETERS:
            if (
                p.name in unapplied_names - set(self.arguments)
                and space.fixed.get(p.name) != p.value
            ):
                remedy = "and the term Ok (1+z)²" if p.name == "Ok" else "and its term"
                raise InputError(
                    f"{p.name} is set, but {self.name} does not depend on it; give it the "
                    f"argument {p.name} {remedy}, keeping E(0) = 1"
                )
        if (
            "radiation" in self.arguments
            and (self._compute_radiation_derivative(space, _INTERMEDIATE_X[:1]) == 0).all()
        ):
            raise InputError(f"{self.name} takes the argument radiation, but does not use it")

    def _check_parameter_effects(
        self, space: ParameterSpace, data_parameter_names: frozenset[str]
    ) -> None:
        """Reject a free parameter that has no effect, since its result would be its prior."""
        declared = {p.name: p for p in self.model.parameters}
        candidate_names = {p.name for p in space.free} & set(
            declared
        ) - _SHARED_NAMES - data_parameter_names
        if self.kind == "e_squared":
            candidate_names |= {p.name for p in space.free} & {"Om", "Ok"}
        # An amplitude that is fixed at zero cancels the effect of other parameters. That is not an
        # error in the model, so fixed parameters are tested as the model declares them.
        widest_space = ParameterSpace(
            p if p.free else declared.get(p.name, p) for p in space.parameters.values()
        )
        step_x = np.array([x for x in self.model.get_breakpoints(widest_space) if not callable(x)])[
            :, None
        ]
        formula = self.formula if self.kind != "density" else self.model.dark_energy
        assert formula
        evaluate = formula(np.vstack((_HISTORY_X, step_x + 1e-6)), widest_space)
        table = np.hstack((widest_space.build_table_near_start(), widest_space.probes[:, :8]))
        baseline = evaluate(table)
        for name, varied_table in _vary_each_parameter(widest_space, table, candidate_names):
            if name in self.arguments and name in self.model.breakpoints:
                continue
            is_unchanged = np.allclose(evaluate(varied_table), baseline, 1e-11, 0, equal_nan=True)
            if is_unchanged and np.isfinite(baseline).any():
                scaling_note = (
                    ", since a density is scaled to 1 today" if self.kind == "density" else ""
                )
                reason = scaling_note if name in self.arguments else ", which has no such argument"
                raise InputError(
                    f"{name} is free, but has no effect through {self.name}{reason}; "
                    "fix it, or leave it out"
                )

    def _compute_e_squared(self, x: Array, space: ParameterSpace, table: Array) -> Array:
        """Return E² without radiation, (k, n), at x = ln(1+z), (k, 1)."""
        if self.model.dark_energy is None:
            return self.formula(x, space)(table)
        matter, curvature = table[space.row["Om"]], table[space.row["Ok"]]
        dark_energy = (1 - matter - curvature) * self.model.dark_energy(x, space)(table)
        return matter * np.exp(3 * x) + curvature * np.exp(2 * x) + dark_energy

    def _compute_excess(self, x: Array, space: ParameterSpace, table: Array) -> Array:
        """Return E² minus its standard terms Om (1+z)³ and Ok (1+z)², (k, n)."""
        matter = table[space.row["Om"]] * np.exp(3 * x) if self.model.has_matter else 0
        return (
            self._compute_e_squared(x, space, table)
            - matter
            - table[space.row["Ok"]] * np.exp(2 * x)
        )

    def _compute_radiation_derivative(self, space: ParameterSpace, x: Array) -> Array:
        """Return ∂E²/∂radiation at the probe points, (k, n). It is 1 if radiation is added."""
        compute_e_squared, table, step = self.formula(x, space), space.probes[:, :32], np.exp(3 * x)
        return (compute_e_squared(table, step) - compute_e_squared(table)) / step  # type: ignore[call-arg]

    def _is_lcdm(self, space: ParameterSpace) -> bool:
        """Return whether the dark-energy density is constant for ln(1+z) < 4."""
        excess = self._compute_excess(_HISTORY_X[_HISTORY_X[:, 0] < 4], space, space.probes[:, :8])
        return bool(np.allclose(excess, excess[0], 0, 1e-8))

    def _has_undeclared_matter(self, space: ParameterSpace) -> bool:
        """Return whether the excess of E² scales exactly or nearly as matter at early times.

        Dark energy does so at a few probe points by chance, so a minimum fraction is required.
        """
        table = space.probes[:, :32]
        excess_ratio = self._compute_excess(_EARLY_X, space, table) / np.exp(3 * _EARLY_X)
        is_significant = np.abs(excess_ratio[0]) > 1e-4 * table[space.row["Om"]]
        if "radiation" in self.arguments:
            # A factor that also multiplies radiation is modified gravity or early dark energy, and
            # not matter.
            is_significant &= (
                np.abs(self._compute_radiation_derivative(space, _EARLY_X[:1])[0] - 1) < 1e-4
            )
        ratio_growth = excess_ratio[1] / excess_ratio[0]
        is_matter_like, is_nearly_matter_like = (
            is_significant & _are_rows_close(excess_ratio, 1e-3),
            is_significant & (ratio_growth > 0.9) & (ratio_growth < 3),
        )
        return bool(is_matter_like.mean() > 0.05 or is_nearly_matter_like.mean() > 0.3)

    def _has_quadratic_term(
        self, space: ParameterSpace, names: set[str], *, include_total: bool
    ) -> bool:
        """Return whether varying one of the parameters `names` changes an extra term in (1+z)².

        With `include_total`, such a term in the excess of E² itself also counts.
        """
        table, x = space.probes[:, :32], np.vstack((_INTERMEDIATE_X, _INTERMEDIATE_X + np.log(2)))
        excess = self._compute_excess(x, space, table)
        effects = [
            self._compute_excess(x, space, varied_table) - excess
            for _, varied_table in _vary_each_parameter(space, table, names)
        ]
        for term in [excess, *effects] if include_total else effects:
            # This difference cancels any term in (1+z)³.
            coefficient = (8 * term[:2] - term[2:]) / (4 * np.exp(2 * _INTERMEDIATE_X))
            if np.mean((np.abs(coefficient[0]) > 1e-5) & _are_rows_close(coefficient, 0.01)) > 0.1:
                return True
        return False


def _are_rows_close(pair: Array, tolerance: float) -> Mask:
    """Return where the two rows of `pair`, (2, n), agree within the relative `tolerance`."""
    return np.abs(pair[1] - pair[0]) < tolerance * np.abs(pair[0])


def _vary_each_parameter(
    space: ParameterSpace, table: Array, names: set[str]
) -> Iterator[tuple[str, Array]]:
    """Yield each of `names`, and a copy of `table` with other probe values of that parameter."""
    for name in sorted(names):
        varied_table = table.copy()
        varied_table[space.row[name]] = space.probes[space.row[name], -table.shape[1] :]
        yield name, varied_table

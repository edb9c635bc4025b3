"""Profile likelihoods in one and two quantities."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, ClassVar, Self

import msgspec
import numpy as np

from ...core.errors import InputError, match_name, prefix_input_errors
from ...core.parameters import parse_range
from ...core.problem import Problem
from ...optimizers.base import AGREEMENT_TOLERANCE
from ..analyzer import AnalysisContext
from ..fit import run_local_fit
from .intervals import Interval, ProfileScan
from .problem_batch import ProfiledQuantity, resolve_quantity
from .profile_scan import ProfileMinima, ProfileScanner
from .results import ProfileResult
from .run_state import Estimator, RunState

#: Maximum number of times that the profiles are computed, if each finds a new best fit.
_MAX_ATTEMPTS = 4


def _parse_groups(text: str) -> list[list[str]]:
    """Parse comma-separated groups of words, such as ``H0, w wa``."""
    return [entry.split() for entry in text.split(",") if entry.strip()]


def _parse_ranges(text: str) -> dict[str, tuple[float, float]]:
    """Parse comma-separated ranges, such as ``w -1.2 -0.4, H0 60 75``."""
    if any(len(words) != 3 for words in _parse_groups(text)):
        raise InputError(f"expected 'name low high' entries separated by commas, got {text!r}")
    return {name: parse_range(ends) for name, *ends in _parse_groups(text)}


class Profile(Estimator, frozen=True):
    """Profile likelihoods."""

    result_class = ProfileResult
    text_readers: ClassVar = {"parameters": _parse_groups, "ranges": _parse_ranges}

    #: Single names, and pairs for joint profiles. By default, every free parameter.
    parameters: tuple[tuple[str, ...], ...] = ()
    #: Number of grid values per axis. By default 41, or 30 for a pair; 15 and 12 for an expensive
    #: likelihood.
    points: Annotated[int, msgspec.Meta(ge=3, le=1000)] | None = None
    #: The grid extends to this Δχ². The default is beyond 3σ for a pair.
    max_delta_chi2: Annotated[float, msgspec.Meta(ge=1, le=400)] = 12.0
    #: The (low, high) by name, to replace the automatic ranges.
    ranges: dict[str, tuple[float, float]] = {}

    def applies_to(self, problem: Problem) -> bool:
        return bool(self._select_groups(problem))

    def restrict_to(self, problem: Problem, problems: Sequence[Problem]) -> Self:
        """Drop the entries of `parameters` and `ranges` that apply only to other problems.

        An entry that applies to none of the `problems` is kept, so that validation reports it.
        """
        groups_by_problem = [self._select_groups(other_problem) for other_problem in problems]
        used_groups = {group for groups in groups_by_problem for group in groups}
        problem_groups = self._select_groups(problem)
        used_names, problem_names = (
            {name.lower() for group in groups for name in group}
            for groups in (used_groups, problem_groups)
        )
        parameters = tuple(
            group
            for group in self.parameters
            if group in problem_groups or group not in used_groups
        )
        ranges = {
            name: ends
            for name, ends in self.ranges.items()
            if name.lower() in problem_names or name.lower() not in used_names
        }
        return msgspec.structs.replace(self, parameters=parameters, ranges=ranges)

    def _select_groups(self, problem: Problem) -> list[tuple[str, ...]]:
        """Return the groups whose names are all free or derived quantities of `problem`."""
        # Unlike `spec.derived_labels`, this omits what the data do not define, such as S8 for BAO.
        derived = problem.derived(problem.start[None]) if self.parameters else {}
        known = {name.lower() for name in (*problem.names, *derived)}
        return [
            group for group in self.get_groups(problem) if known.issuperset(map(str.lower, group))
        ]

    def get_groups(self, problem: Problem) -> tuple[tuple[str, ...], ...]:
        """Return the names and pairs to profile; by default, each free parameter."""
        if any(len(group) not in (1, 2) for group in self.parameters):
            received = ", ".join(map(" ".join, self.parameters))
            raise InputError(
                "parameters: expected names or pairs separated by commas, as in 'H0, w wa', "
                f"got {received!r}"
            )
        return self.parameters or tuple((name,) for name in problem.names)

    def resolve_ranges(
        self, quantities: Iterable[ProfiledQuantity]
    ) -> dict[str, tuple[float, float]]:
        """Validate `ranges`, and return them by the canonical names of the `quantities`."""
        by_name, ranges = {quantity.name: quantity for quantity in quantities}, {}
        for name, (low, high) in self.ranges.items():
            with prefix_input_errors("ranges"):
                quantity = by_name[match_name(name, by_name, "profiled quantity")]
                if not low < high or (
                    quantity.parameter_index is not None
                    and (low < quantity.low or high > quantity.high)
                ):
                    raise InputError(
                        f"{quantity.name}: expected {quantity.low:g} <= low < high "
                        f"<= {quantity.high:g}, got low={low:g}, high={high:g}"
                    )
            ranges[quantity.name] = low, high
        return ranges

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        nominal_covariance, all_quantities = np.diag(problem.domain.width**2), []
        for group in self.get_groups(problem):
            with prefix_input_errors("parameters"):
                quantities = [
                    resolve_quantity(problem, name, problem.start, nominal_covariance)
                    for name in group
                ]
            if len(
                {
                    quantity.name if quantity.parameter_index is None else quantity.parameter_index
                    for quantity in quantities
                }
            ) < len(quantities):
                raise InputError(f"parameters: {' and '.join(group)} are the same quantity")
            all_quantities += quantities
        self.resolve_ranges(all_quantities)

    def run(self, state: RunState) -> ProfileResult:
        scanner, scans = self.compute_scans(state)
        return build_profile_result(state, scanner, scans)

    def compute_scans(self, state: RunState) -> tuple[ProfileScanner, list[ProfileScan]]:
        """Compute all scans. If one finds a χ² below the best fit, update the fit and restart."""
        for _ in range(_MAX_ATTEMPTS):
            scanner = ProfileScanner(state, self.max_delta_chi2)
            profiles = self._minimize_profiles(scanner, state.problem)
            lowest_refits = min(
                (minima.refits for *_, minima in profiles), key=lambda refits: refits.chi2.min()
            )
            if lowest_refits.chi2.min() > state.best.chi2 - AGREEMENT_TOLERANCE / 10:
                break
            improved_fit = run_local_fit(
                state.problem, lowest_refits.points[:, lowest_refits.chi2.argmin()]
            )
            state.fit_evaluation_count += improved_fit.n_evaluations
            if improved_fit.chi2 < state.best.chi2 - AGREEMENT_TOLERANCE:
                state.warnings.append(
                    f"the profile found a χ² lower by {state.best.chi2 - improved_fit.chi2:.3g}, "
                    "so the best fit was corrected"
                )
            state.best = improved_fit.replace(basins=(*improved_fit.basins, *state.best.basins))
        else:
            state.failed_checks.append("the profile kept finding lower minima")
        return scanner, [scanner.build_scan(*entry) for entry in profiles]

    def _minimize_profiles(
        self, scanner: ProfileScanner, problem: Problem
    ) -> list[tuple[list[ProfiledQuantity], list[np.ndarray], ProfileMinima]]:
        """Return the quantities, axes and minima of each single profile, and then of each pair."""
        groups = [
            [scanner.resolve_quantity(name) for name in group] for group in self.get_groups(problem)
        ]
        default_1d_count, default_2d_count = (41, 30) if problem.is_cheap else (15, 12)
        profiles_1d, profiles, user_ranges = (
            {},
            [],
            self.resolve_ranges(quantity for group in groups for quantity in group),
        )
        for name, quantity in {
            quantity.name: quantity for group in groups for quantity in group
        }.items():
            profiles_1d[name] = scanner.minimize_1d(
                quantity, self.points or default_1d_count, user_ranges.get(quantity.name)
            )
            profiles.append(([quantity], [profiles_1d[name].values[0]], profiles_1d[name]))
        for pair in (group for group in groups if len(group) == 2):
            ranges = [
                user_ranges.get(quantity.name)
                or scanner.find_crossings(profiles_1d[quantity.name], self.max_delta_chi2 * 1.05)
                for quantity in pair
            ]
            axes = [
                np.linspace(*axis_range, self.points or default_2d_count) for axis_range in ranges
            ]
            profiles.append((pair, axes, scanner.minimize_2d(pair, axes)))
        return profiles


def build_profile_result(
    state: RunState, scanner: ProfileScanner, scans: list[ProfileScan]
) -> ProfileResult:
    """Build the result. An error is half the 68% interval, if that is closed and connected."""
    errors: dict[str, float | None] = dict.fromkeys(state.problem.names)
    values, n_mocks = {}, scans[0].n_mocks
    for scan in (scan for scan in scans if len(scan.names) == 1):
        (name,) = scan.names
        values[name] = float(
            scanner.resolve_quantity(name).compute_values(state.problem, scanner.best)[0]
        )
        errors[name] = None
        with suppress(InputError):
            interval = scan.compute_interval()
            if not any(interval.open) and len(interval.pieces) == 1:
                errors[name] = (interval[1] - interval[0]) / 2
            if not n_mocks and _is_open_at_bound(
                state.problem, scanner.resolve_quantity(name), interval
            ):
                state.warnings.append(
                    f"the interval of {name} reaches a bound, where Wilks' theorem fails; "
                    "if that bound is physical, use feldman_cousins"
                )
    fields = {"errors": errors, "scans": scans, "values": values, "n_mocks": n_mocks}
    return state.build_result(ProfileResult, [scanner.refitter], **fields)


def _is_open_at_bound(problem: Problem, quantity: ProfiledQuantity, interval: Interval) -> bool:
    """Return whether `interval` is open at a bound. Soft edges and periods do not count."""
    index = quantity.parameter_index
    if index is None:
        return any(interval.open)
    return index not in problem.domain.periodic and any(
        interval.open & ~problem.domain.is_soft_edge[index]
    )

"""The result of a fit."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.arrays import Array, Indices
from ..core.formatting import TextTable, format_value_and_error
from .fisher import EXTRAPOLATED
from .result import Result

#: The maximum number of basins in the table of minima.
_MAX_LISTED_BASINS = 10


class Basin(NamedTuple):
    """A minimum of χ², and the number of searches that ended in it."""

    chi2: float
    point: dict[str, float]
    searches: int
    #: The parameters that end on a bound, beyond which χ² may decrease further.
    on_bound: tuple[str, ...]


class PopulationTrace(NamedTuple):
    """The population of every generation of the best search, with one row for each member.

    Attributes:
        generation: The index of each member's generation, (n,).
        points: The members, (n, d).
        chi2: Their χ², (n,).
    """

    generation: Indices
    points: Array
    chi2: Array


class FitResult(Result, frozen=True, kw_only=True):
    """A best fit, its errors from the Hessian, and its convergence diagnostics.

    Attributes:
        basins: The distinct minima at which searches converged, in order of χ².
        n_searches: The number of independent searches.
        n_agreeing: The number of those that reached the best χ².
        search_chi2: The χ² of the best search before its polish.
        search_evaluations_of_best: The evaluations of that search before its polish.
        history: Rows of (evaluations, best χ² so far) of the best search, (n, 2).
        trail: Every member of every generation of its population.
        search_box: The region in which the searches started, for each parameter whose bounds were
            too wide to search.
    """

    bulk_fields = ("trail",)

    search_chi2: float
    search_evaluations_of_best: int
    n_searches: int
    n_agreeing: int
    basins: tuple[Basin, ...]
    history: Array
    trail: PopulationTrace
    search_box: dict[str, list[float]] = {}

    __repr__ = Result.__repr__

    def build_tables(self) -> list[TextTable]:
        bounds = {name: f"{low:g}, {high:g}" for name, (low, high) in self.spec.bounds.items()}
        # A default bound does not limit a fit, so it is not shown.
        bounds |= dict.fromkeys(self.spec.reach, "")
        rows = [
            [
                name,
                *format_value_and_error(value, self.errors[name]),
                bounds[name],
                self.status.get(name, ""),
            ]
            for name, value in self.best_fit.items()
        ]
        note = EXTRAPOLATED if self.is_extrapolated else "derived"
        rows += [
            [name, *format_value_and_error(*pair), "", note] for name, pair in self.derived.items()
        ]
        has_prior = any(name.startswith("prior_") for name in self.chi2_parts)
        caption = "Maximum a posteriori" if has_prior else "Maximum likelihood"
        headers = ["parameter", "best fit", "error", "bounds", ""]
        return [TextTable(caption, headers, rows).without_empty_columns()]

    def build_details(self) -> list[TextTable | str]:
        lines = [f"χ² was {self.search_chi2:.3f} before the polish", *super().build_details()]
        has_other_minima = len(self.basins) > 1 and self.options["polish"]
        return [self._build_minima_table(), *lines] if has_other_minima else lines

    def _build_minima_table(self) -> TextTable:
        listed_basins, caption = self.basins[:_MAX_LISTED_BASINS], "Minima"
        if len(self.basins) > len(listed_basins):
            caption += f"; {len(self.basins) - len(listed_basins)} more in the JSON file"
        if any(basin.on_bound for basin in listed_basins):
            caption += "; * on a bound"
        rows = [
            [f"{basin.chi2:.3f}", str(basin.searches)]
            + [
                f"{value:.4g}{'*' if name in basin.on_bound else ''}"
                for name, value in basin.point.items()
            ]
            for basin in listed_basins
        ]
        return TextTable(caption, ["χ²", "searches", *self.best_fit], rows)

    def describe_convergence(self) -> str:
        if self.n_searches == 1:
            return "one search, so a lower minimum elsewhere is not ruled out"
        return f"{self.n_agreeing} of {self.n_searches} independent searches reached this χ²"

    def get_evaluated_points(self) -> tuple[Array, Array]:
        return self.trail.points, self.trail.chi2

    def build_simplemc_fields(self) -> dict[str, Any]:
        population_sizes = np.bincount(self.trail.generation)
        fields = {
            "population": int(population_sizes.max(initial=0)),
            "no_generations": len(population_sizes),
        }
        return super().build_simplemc_fields() | fields

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"basins": [basin._asdict() for basin in self.basins]}

    def build_population_rows(self, save_like: bool) -> Array:
        """Return the rows of _1.txt: the generation, χ²/2 and the point of each member.

        For ``pso`` they have SimpleMC's layout, with one column before the point: χ²/2 if
        `save_like`, and otherwise the generation.
        """
        generation, points, chi2 = self.trail
        if self.analyzer == "pso":
            return np.column_stack((chi2 / 2 if save_like else generation, points))
        return np.column_stack((generation, chi2 / 2, points))

    @classmethod
    def from_record(cls, record: dict[str, Any], rows_path: Path) -> Self:
        dimension_count, options = len(record["best_fit"]), record["settings"][record["analyzer"]]
        table = (
            np.loadtxt(rows_path, ndmin=2)
            if rows_path.is_file()
            else np.empty((0, dimension_count + 2))
        )
        generation, chi2 = table[:, 0], np.full(len(table), np.nan)
        if table.shape[1] == dimension_count + 2:
            chi2 = 2 * table[:, 1]
        elif options["save_like"]:
            generation, chi2 = np.arange(len(table)) // options["nparticles"], 2 * table[:, 0]
        basins = [[basin[field] for field in Basin._fields] for basin in record["basins"]]
        result = super().from_record(record | {"basins": basins, "trail": ([], [], [])}, rows_path)
        return result.replace(
            trail=PopulationTrace(generation.astype(np.intp), table[:, -dimension_count:], chi2)
        )

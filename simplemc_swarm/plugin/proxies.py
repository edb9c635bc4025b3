"""Proxies for the objects of SimpleMC's driver: its parameters, `T`, `L` and its plotter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.problem import Problem
from ..inference.result import Result

#: Maps SimpleMC's functions of redshift to the quantities of `Problem.predict`.
_PREDICTIONS = {
    "DaOverrd": "DM_over_rd",
    "HIOverrd": "DH_over_rd",
    "DVOverrd": "DV_over_rd",
    "fs8": "fs8",
}


@dataclass
class ParameterProxy:
    """A parameter with the interface of SimpleMC's `Parameter`."""

    name: str
    value: float
    bounds: tuple[float, float]
    Ltxname: str

    def setValue(self, value: float) -> None:
        self.value = value


class ProblemProxy:
    """A problem at its current point, with the interface of SimpleMC's models and likelihoods."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._values = dict(zip(problem.names, problem.start.tolist(), strict=True))

    @property
    def _point(self) -> list[float]:
        return list(self._values.values())

    def name(self) -> str:
        return self._problem.spec.datasets

    def freeParameters(self) -> list[ParameterProxy]:
        parameters = self._problem.parameters
        return [
            ParameterProxy(p.name, self._values[p.name], (p.low, p.high), p.label or p.name)
            for p in parameters
        ]

    def updateParams(self, parameters: Sequence[Any]) -> bool:
        self._values |= {p.name: p.value for p in parameters if p.name in self._values}
        return True

    def loglike(self) -> float:
        parts = self._problem.chi2_parts(self._point)
        return -sum(parts[term.name] for term in self._problem.data_terms) / 2

    def loglike_wprior(self) -> float:
        return -self._problem.chi2(self._point) / 2

    def RHSquared_a(self, a: Any) -> Any:
        return self._problem.predict("E", 1 / np.asarray(a) - 1, self._point)[()] ** 2

    def __getattr__(self, name: str) -> Any:
        if name in _PREDICTIONS:
            return lambda z: self._problem.predict(_PREDICTIONS[name], z, self._point)[()]
        if not name.startswith("_"):
            values = self._problem.spec.fixed | self._values
            if name in values or name in (values := self._problem.derived(self._point)):
                return values[name]
        raise AttributeError(
            f"built-in models have no attribute {name}; use .problem, or backend='simplemc'"
        )


class Plotter:
    """SimpleMC's three figures of a chain. Each is saved next to the chain, and returned."""

    def __init__(self, result: Result, stem: str, show: bool) -> None:
        self._result, self._stem, self._show = result, stem, show

    def simpleGetdist(self, **options: Any) -> Any:
        return self._draw_figure("getdist", None, None, options)

    def simpleCorner(self, **options: Any) -> Any:
        return self._draw_figure("corner", None, None, options)

    def simplePlot(self, **options: Any) -> Any:
        plot_type = options.get("type", "triangle").lower()[:3]
        figures = {
            "tri": (None, options.get("parstriangle")),
            "1d": ("marginals", options.get("pars1d")),
            "2d": ("contours", (options.get("pars2d") or [None])[0]),
        }
        if plot_type not in figures:
            raise InputError(f"type must be triangle, 1d or 2d, got {options['type']!r}")
        return self._draw_figure("simpleplot", *figures[plot_type], options)

    def _draw_figure(
        self, suffix: str, figure_name: str | None, names: Any, options: dict[str, Any]
    ) -> Any:
        """Draw a figure, save it as STEM_SUFFIX.png, and return it.

        Args:
            suffix: The last part of the file name.
            figure_name: The figure, as for `plot`; None is the main one.
            names: The parameters to show; None for the default.
            options: SimpleMC's plot options, of which truths, colors, color and label are used.
        """
        from ..output import figures, plots

        truths = zip(self._result.best_fit, options.get("truths") or (), strict=False)
        colors = options.get("colors") or options.get("color")
        figure = figures.plot(
            self._result, figure_name, None, names, colors=colors, markers=dict(truths)
        )
        if isinstance(label := options.get("label"), str):
            figure.text(0.68, 0.78, label, parse_math=False)
        self.image = f"{self._stem}_{suffix}.png"
        figure.savefig(self.image)
        if self._show:
            plots.show_images([Path(self.image)])
        return figure

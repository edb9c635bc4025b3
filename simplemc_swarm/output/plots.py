"""The swarm, its error ellipses and its convergence (Figs. 4-6 of the PSO paper)."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Array
from ..core.errors import match_name
from ..inference.confidence_levels import ONE_SIGMA, TWO_SIGMA, compute_wilks_threshold
from ..inference.fit_result import FitResult
from ..inference.result import Result
from .display_names import format_symbol_with_unit

#: The resolution of figures, in dots per inch.
DPI = 130
#: The colormap that encodes a population member's iteration.
_COLORMAP = "cool"
#: The maximum number of population members in a scatter plot.
_MAX_POINT_COUNT = 20_000
#: The maximum number of frames in an animation.
_MAX_FRAME_COUNT = 60
#: The smallest Δχ² shown on the logarithmic axis.
_MIN_DELTA_CHI2 = 1e-4


def compute_ellipse(center: Array, covariance: Array, probability: float) -> Array:
    """Return the outline, (2, n), that encloses `probability` of a two-dimensional Gaussian."""
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(compute_wilks_threshold(probability, 2)) * np.array(
        [np.cos(angles), np.sin(angles)]
    )
    return center[:, None] + np.linalg.cholesky(covariance) @ circle


def format_axis_label(result: Result, name: str) -> str:
    return f"${format_symbol_with_unit(name, [result])}$"


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=90)
        return stream.getvalue()


def create_figure(width: float, height: float) -> Figure:
    """Return a figure with a constrained layout; `width` and `height` are in inches."""
    return NotebookFigure((width, height), DPI, layout="constrained")


def save_figure(figure: Figure, target: Any, **options: Any) -> None:
    """Save `figure` with TrueType fonts, since journals reject Matplotlib's default, Type 3."""
    with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        figure.savefig(target, **options)


def freeze_layout(figure: Figure) -> None:
    """Compute the layout once, so that saving does not need an extra draw for each file."""
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
            figure.set_layout_engine(None)


def create_figure_writer(figure: Figure) -> Callable[[Path], None]:
    """Freeze the layout of `figure`, and return a function that saves it to a path."""
    freeze_layout(figure)
    return figure.savefig


def compute_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns for `panel_count` panels, at most three per row."""
    rows = -(-panel_count // 3)
    return rows, -(-panel_count // rows)


def create_panel_grid(panel_count: int) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its `panel_count` axes."""
    rows, columns = compute_grid_shape(panel_count)
    figure = create_figure(4.4 * columns + 0.4, 3.7 * rows + 0.2)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panel_count)]


class FitProjection:
    """A fit's best point, population and error ellipses, projected on parameters `x` and `y`."""

    def __init__(self, result: FitResult, x: str, y: str) -> None:
        names = list(result.best_fit)
        self._names, pair = (x, y), [names.index(match_name(n, names, "parameter")) for n in (x, y)]
        self._result = result
        self.best = np.array([result.best_fit[x], result.best_fit[y]])
        search_regions = result.spec.bounds | result.search_box
        hard_bounds = result.spec.bounds | result.spec.reach
        self._hard_bounds = np.array([hard_bounds[x], hard_bounds[y]])
        #: Axis limits, (2, 2), that contain the initial search region and the best fit.
        self.bounds = np.sort(np.column_stack(([search_regions[x], search_regions[y]], self.best)))[
            :, [0, -1]
        ]
        self.points, self.generation = result.trail.points[:, pair], result.trail.generation
        self.outlines: list[Array] = []
        if result.covariance is not None and result.errors[x] and result.errors[y]:
            covariance = result.covariance[np.ix_(pair, pair)]
            self.outlines = [
                compute_ellipse(self.best, covariance, p) for p in (ONE_SIGMA, TWO_SIGMA)
            ]

    def draw_fit(self, axes: Axes, limits: Array) -> None:
        """Draw the best fit and its ellipses; `limits` is (low, high) for x and y, (2, 2)."""
        for outline, style, level in zip(self.outlines, ("-", "--"), (68, 95), strict=False):
            axes.plot(*outline, style, color="crimson", linewidth=1.3, label=f"{level}%")
        axes.plot(*self.best, "+", color="black", markersize=10, label="best fit")
        x_label, y_label = (format_axis_label(self._result, name) for name in self._names)
        axes.set(xlim=limits[0], ylim=limits[1], xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=5)

    def draw_swarm(self, axes: Axes, limits: Array) -> None:
        """Draw the fit and a subsample of the population, colored by iteration."""
        self.draw_fit(axes, limits)
        if len(self.points):
            subsample = slice(None, None, 1 + len(self.points) // _MAX_POINT_COUNT)
            x, y = self.points[subsample].T
            axes.scatter(x, y, c=self.generation[subsample], s=7, cmap=_COLORMAP, linewidths=0)

    def compute_zoom_limits(self) -> Array:
        """Return axis limits, (2, 2), around the 95% ellipse, clipped to the hard bounds."""
        if not self.outlines:
            return self.bounds
        half_width = 0.65 * np.ptp(self.outlines[-1], axis=1)
        limits = np.column_stack((self.best - half_width, self.best + half_width))
        return np.clip(limits, self._hard_bounds[:, :1], self._hard_bounds[:, 1:])

    def describe_missing_ellipses(self) -> str:
        """Return the reason why there are no ellipses, or "" if there are ellipses."""
        status = self._result.status
        reasons = [f"{name} is {status[name]}" for name in self._names if name in status]
        return "" if self.outlines else f"No ellipses: {'; '.join(reasons) or 'no errors computed'}"


def plot_swarm(result: FitResult, x: str, y: str) -> Figure:
    """Plot the population and the 68% and 95% ellipses, in the search region and zoomed in."""
    projection = FitProjection(result, x, y)
    panel_limits = [projection.compute_zoom_limits()]
    if projection.outlines and len(projection.points):
        panel_limits.insert(0, projection.bounds)
    figure = create_figure(1 + 4.6 * len(panel_limits), 4.4)
    panel_axes = figure.subplots(1, len(panel_limits), squeeze=False)[0]
    for axes, limits in zip(panel_axes, panel_limits, strict=True):
        projection.draw_swarm(axes, limits)
    panel_axes[-1].legend(loc="upper right", fontsize="small")
    panel_axes[-1].set_title(
        projection.describe_missing_ellipses(), fontsize="small", parse_math=False
    )
    if len(projection.points):
        figure.colorbar(
            panel_axes[-1].collections[0], label="iteration", ticks=MaxNLocator(integer=True)
        )
    figure.suptitle(_format_title(result), parse_math=False)
    return figure


def plot_snapshots(result: FitResult, x: str, y: str) -> Figure:
    """Plot the population at five iterations, and the convergence of χ²."""
    projection = FitProjection(result, x, y)
    iterations = np.unique(projection.generation)
    selected_iterations = iterations[
        np.round(np.array([0, 0.1, 0.25, 0.5, 1]) * (len(iterations) - 1)).astype(int)
    ]
    figure = create_figure(11, 6.4)
    *panel_axes, convergence_axes = figure.subplots(2, 3).flat
    for axes, iteration in zip(panel_axes, selected_iterations, strict=True):
        projection.draw_fit(axes, projection.bounds)
        axes.scatter(*projection.points[projection.generation == iteration].T, s=12)
        axes.set_title(f"iteration {iteration}")
    _draw_convergence(convergence_axes, [result])
    figure.suptitle(_format_title(result), parse_math=False)
    return figure


def plot_convergence(results: Sequence[FitResult]) -> Figure:
    """Plot the best χ² against evaluations, for fits of one problem (eagle paper, Fig. 13)."""
    figure = create_figure(6.4, 4.4)
    _draw_convergence(figure.subplots(), results)
    return figure


def _draw_convergence(axes: Axes, results: Sequence[FitResult]) -> None:
    min_chi2 = min(result.chi2 for result in results)
    for result in results:
        evaluations, chi2 = result.history.T
        delta_chi2 = np.maximum(chi2 - min_chi2, _MIN_DELTA_CHI2)
        search_row_count = np.count_nonzero(evaluations <= result.search_evaluations_of_best)
        search, polish = slice(search_row_count), slice(search_row_count - 1, None)
        (line,) = axes.step(
            evaluations[search], delta_chi2[search], where="post", label=result.analyzer
        )
        axes.step(
            evaluations[polish], delta_chi2[polish], ":", where="post", color=line.get_color()
        )
    axes.plot([], [], ":", color="grey", label="polish")
    axes.set(xlabel="evaluations", ylabel=rf"best $\chi^2 - {min_chi2:.3f}$", yscale="log")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(loc="upper right", fontsize="small")


def save_animation(result: FitResult, x: str, y: str, path: Path) -> None:
    """Save an animation of the population in parameters `x` and `y` as a GIF."""
    projection = FitProjection(result, x, y)
    iterations = np.unique(projection.generation)
    figure = Figure((5, 4.2), 80)
    axes = figure.subplots(gridspec_kw={"left": 0.16, "bottom": 0.12, "right": 0.95, "top": 0.9})
    projection.draw_fit(axes, projection.bounds)
    scatter = axes.scatter([], [], s=14)

    def draw_frame(iteration: int) -> tuple[()]:
        scatter.set_offsets(projection.points[projection.generation == iteration])
        axes.set_title(f"iteration {iteration}")
        return ()

    frames = iterations[:: 1 + (len(iterations) - 1) // _MAX_FRAME_COUNT]
    FuncAnimation(figure, draw_frame, frames).save(path, PillowWriter(fps=8))


def show_images(images: Sequence[Path]) -> None:
    """Display saved figures, if a display is available."""
    from matplotlib import pyplot

    for image in images:
        pyplot.figure(image.name, layout="constrained").add_subplot().imshow(pyplot.imread(image))
        pyplot.axis("off")
    pyplot.show()


def _format_title(result: FitResult) -> str:
    subject = f"{result.spec.title}, " if result.spec.model else ""
    return f"{subject}{result.analyzer}: χ² = {result.chi2:.3f}"

"""The figures of a mock study (eagle paper, Figs. 1 and 6 to 12)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..core.arrays import Array
from ..core.model_interface import DataSeries
from ..core.problem import Problem
from ..inference.refits.mock_runs import draw_gaussian_points, draw_mocks
from ..inference.refits.results import MockStudy
from .plots import create_figure, create_panel_grid, format_axis_label

#: The number of mocks overlaid in the figure of residuals.
_OVERLAID_MOCK_COUNT = 100
#: The number of Gaussian draws from which a band is computed.
_BAND_DRAW_COUNT = 500


def build_mock_series(
    study: MockStudy, problem: Problem, method: str | None = None
) -> list[DataSeries]:
    """Return the fiducial curves and, if `method` is given, its bands on the first mock."""
    draws = np.empty((0, len(problem.names)))
    if method and np.isfinite(covariance := study.first_covariance[method]).all():
        mean, rng = study.per_mock[method]["mean"][0], np.random.default_rng(study.seed)
        draws = draw_gaussian_points(problem, mean, covariance, _BAND_DRAW_COUNT, rng)
    truth = np.array([study.fiducial[name] for name in study.best_fit])
    with np.errstate(all="ignore"):
        return problem.physics.compute_plot_curves(truth, draws).series


def _compute_mock_residuals(
    study: MockStudy, problem: Problem, series: Sequence[DataSeries], mock_count: int
) -> list[Array]:
    """Return y_mock - y_true for each series, with shape (points, `mock_count`)."""
    whitened_noise = draw_mocks(problem, study.seed, np.arange(mock_count))[1]
    return [
        problem.physics.gaussian_datasets[s.dataset].unwhiten(whitened_noise[s.dataset])[s.indices]
        for s in series
    ]


def plot_residuals(study: MockStudy, problem: Problem, series: Sequence[DataSeries]) -> Figure:
    """Plot y_mock - y_true for the first mocks, and highlight the first one."""
    figure, axes = create_panel_grid(len(series))
    residuals = _compute_mock_residuals(study, problem, series, _OVERLAID_MOCK_COUNT)
    for panel, measurements, residual in zip(axes, series, residuals, strict=True):
        stacked = np.broadcast_to(measurements.z[:, None], residual.shape).ravel()
        panel.plot(
            stacked,
            residual.ravel(),
            ".",
            color="0.8",
            markersize=2,
            label=f"{_OVERLAID_MOCK_COUNT} mocks",
        )
        panel.plot(
            measurements.z,
            residual[:, 0],
            ".",
            markersize=4 if len(measurements.z) < 200 else 1.5,
            label="first mock",
        )
        panel.axhline(0, color="black", linewidth=0.8)
        panel.set(xlabel=f"${measurements.abscissa}$", ylabel=rf"$\Delta {measurements.quantity}$")
        panel.set_title(measurements.dataset, parse_math=False)
    axes[0].legend(fontsize="small")
    return figure


def plot_reconstruction(study: MockStudy, problem: Problem, series: Sequence[DataSeries]) -> Figure:
    """Plot the first mock with the true curve, and below it each 68% band minus the truth."""
    figure = create_figure(4.4 * len(series), 6.2)
    top, bottom = figure.subplots(2, len(series), sharex="col", squeeze=False)
    for panel, measurements, residual in zip(
        top, series, _compute_mock_residuals(study, problem, series, 1), strict=True
    ):
        errors = measurements.errors if len(measurements.z) < 200 else None
        panel.errorbar(
            measurements.z,
            measurements.fitted + residual[:, 0],
            errors,
            fmt=".",
            color="0.6",
            lw=0.7,
            ms=3,
        )
        panel.plot(
            measurements.curve.z,
            measurements.curve.best,
            "--",
            color="black",
            zorder=4,
            label="truth",
        )
        panel.set_ylabel(f"${measurements.quantity}$")
    for index, method in enumerate(study.per_mock):
        fitted, color = build_mock_series(study, problem, method), f"C{index}"
        for upper, lower, measurements in zip(top, bottom, fitted, strict=True):
            z, truth, quantiles, _ = measurements.curve
            if quantiles is not None:
                upper.fill_between(z, *quantiles[1:3], color=color, alpha=0.3, lw=0, label=method)
                lower.plot(z, (quantiles[1:3] - truth).T, color=color, linewidth=1.2)
            lower.set(
                xlabel=f"${measurements.abscissa}$", ylabel=rf"$\Delta {measurements.quantity}$"
            )
    for panel in bottom:
        panel.axhline(0, linestyle="--", color="black", linewidth=0.8)
    top[0].legend(fontsize="small")
    return figure


def plot_histograms(study: MockStudy) -> Figure:
    """Plot histograms of RDEV, PREC and D0 over the mocks, with one row for each statistic."""
    methods = list(study.per_mock)
    # Each panel is a pair of its label and its values by method.
    rdev, prec, d0 = [], [], []
    for i, name in enumerate(study.fiducial):
        if name in study.displayed_quantities and study.fiducial[name]:
            label = format_axis_label(study, name)
            rdev.append((f"RDEV[{label}] in %", {m: 100 * study.rdev(m)[:, i] for m in methods}))
            prec.append((f"PREC[{label}] in %", {m: 100 * study.prec(m)[:, i] for m in methods}))
    for i, name in enumerate(study.d0_datasets):
        label = "$D_0$, " + name.replace("$", "")
        d0.append((label, {m: study.per_mock[m]["d0"][:, i] for m in methods}))
    rows = [row for row in (rdev, prec, d0) if row]
    column_count = max(map(len, rows), default=1)
    figure = create_figure(3.2 * column_count + 0.5, 2.6 * len(rows) + 0.3)
    for row_index, row in enumerate(rows):
        for column_index, (label, by_method) in enumerate(row):
            axes = figure.add_subplot(
                len(rows),
                column_count,
                row_index * column_count + column_index + 1,
                xlabel=label,
                yticks=[],
            )
            finite_values = {method: v[np.isfinite(v)] for method, v in by_method.items()}
            pooled = np.concatenate(list(finite_values.values()))
            low, high = (pooled.min(), pooled.max()) if len(pooled) else (0, 1)
            edges = np.linspace(low, high + 1e-6 * abs(high), 41).tolist()
            for method, values in finite_values.items():
                axes.hist(values, edges, histtype="step", label=method)
    for axes in figure.axes[:1]:
        axes.legend(fontsize="small")
    return figure


def plot_whiskers(study: MockStudy) -> Figure:
    """Plot each mock's mean and σ of H0 and S8, or else of the first two parameters."""
    names = [name for name in ("H0", "S8") if name in study.fiducial] or list(study.fiducial)[:2]
    figure = create_figure(4.2 * len(names), 2 + 1.5 * len(study.per_mock))
    (row,) = figure.subplots(1, len(names), sharey=True, squeeze=False)
    for axes, name in zip(row, names, strict=True):
        index = list(study.fiducial).index(name)
        for method_index, estimates in enumerate(study.per_mock.values()):
            mean, sd = estimates["mean"][:, index], estimates["sd"][:, index]
            heights = method_index + 0.85 * ((np.arange(len(mean)) + 0.5) / len(mean) - 0.5)
            axes.errorbar(mean, heights, xerr=sd, fmt=".", markersize=1.5, linewidth=0.3)
        axes.axvline(study.fiducial[name], color="deeppink", linewidth=1.5, zorder=5)
        axes.set(xlabel=format_axis_label(study, name))
        axes.set_yticks(range(len(study.per_mock)), list(study.per_mock))
    figure.axes[0].invert_yaxis()
    return figure

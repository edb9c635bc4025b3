"""The figures available for each result type, and the public function `plot`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.arguments import read_names, read_numbers, require_path
from ..core.arrays import Array
from ..core.errors import InputError, match_name, require_type
from ..core.problem import Problem
from ..inference.bands import compute_fitted_curves, require_problem
from ..inference.fit_result import FitResult
from ..inference.refits.leave_out import LeaveOutResult
from ..inference.refits.results import MockStudy, ProfileResult, SignificanceResult
from ..inference.result import Result, is_result_of
from ..inference.tension.result import TensionResult
from . import (
    check_plots,
    curve_plots,
    display_names,
    mock_plots,
    plots,
    posterior_plots,
    prediction_plots,
    profile_plots,
)
from .options import select_default_plane
from .style import Style
from .summary_table import ResultsArgument, collect_results
from .triangle import plot_triangle

#: Functions that each create a figure, by the figure's name.
FigureFactories = dict[str, Callable[[], Figure]]

#: The figures that accept the argument `parameters`.
_FIGURES_WITH_PARAMETERS = ("triangle", "marginals", "contours")
#: The figures that need the result's problem.
_FIGURES_REQUIRING_PROBLEM = ("data", "spectra", "eos", "ratios", "residuals", "reconstruction")
#: The figures that need only the result.
_OTHER_FIGURES = (
    "convergence",
    "profile",
    "significance",
    "histograms",
    "whiskers",
    "tension",
    "leave_out",
)
#: All figure names. Any other value of `what` is parsed as a list of predictions.
_FIGURE_NAMES = (*_FIGURES_WITH_PARAMETERS, *_FIGURES_REQUIRING_PROBLEM, *_OTHER_FIGURES)


class FigureOptions(NamedTuple):
    """The user's choice of quantities, reference result and style for a figure."""

    parameters: Sequence[str] | None = None
    reference: Result | None = None
    style: Style = Style()


@singledispatch
def build_figure_factories(result: Result, options: FigureOptions) -> FigureFactories:
    """Return a factory for each figure of `result`, by name, with the default figure first."""
    labeled_result = {result.analyzer: result}
    return _build_joint_factories(labeled_result, options) | _build_curve_factories(result, options)


@build_figure_factories.register
def _(result: ProfileResult, options: FigureOptions) -> FigureFactories:
    return {"profile": partial(profile_plots.plot_profile, result)}


@build_figure_factories.register
def _(result: SignificanceResult, options: FigureOptions) -> FigureFactories:
    return {"significance": partial(profile_plots.plot_significance, result)}


@build_figure_factories.register
def _(result: TensionResult, options: FigureOptions) -> FigureFactories:
    figure_factory = partial(check_plots.plot_tension, result, options.style)
    return {"tension": figure_factory} if result.parameter_shift else {}


@build_figure_factories.register
def _(result: LeaveOutResult, options: FigureOptions) -> FigureFactories:
    figure_factory = partial(check_plots.plot_leave_out, result, options.style)
    return {"leave_out": figure_factory} if any(result.errors.values()) else {}


@build_figure_factories.register
def _(result: MockStudy, options: FigureOptions) -> FigureFactories:
    factories: FigureFactories = {
        "histograms": partial(mock_plots.plot_histograms, result),
        "whiskers": partial(mock_plots.plot_whiskers, result),
    }
    if (problem := result.problem) and (series := mock_plots.build_mock_series(result, problem)):
        factories["residuals"] = partial(mock_plots.plot_residuals, result, problem, series)
        factories["reconstruction"] = partial(
            mock_plots.plot_reconstruction, result, problem, series
        )
    return factories


@build_figure_factories.register
def _(result: FitResult, options: FigureOptions) -> FigureFactories:
    factories: FigureFactories = {}
    names = posterior_plots.resolve_common_names([result], options.parameters)
    if plane := select_default_plane(names, result.spec.priors):
        factories["contours"] = partial(plots.plot_swarm, result, *plane)
        if not set(plane) <= result.best_fit.keys():
            labeled_result = display_names.label_results([result], options.style.names)
            factories["contours"] = partial(
                posterior_plots.plot_plane, labeled_result, plane, options.style
            )
    factories["convergence"] = partial(plots.plot_convergence, [result])
    return factories | _build_curve_factories(result, options)


def _build_curve_factories(result: Result, options: FigureOptions) -> FigureFactories:
    """Return the factories of the figures that show the model's curves."""

    def plot_selected_series(abscissae: Sequence[str], error_message: str) -> Figure:
        """Plot the series whose x axis is in `abscissae` (all if empty), or raise `InputError`."""
        require_problem(result, "this figure")
        series = [
            s
            for s in compute_fitted_curves(result).series
            if not abscissae or s.abscissa in abscissae
        ]
        if not series:
            raise InputError(error_message)
        return curve_plots.plot_data(series, options.style)

    labeled_result = display_names.label_results([result], options.style.names)
    return {
        "data": partial(
            plot_selected_series,
            (),
            "the figure 'data' needs built-in data sets or user-supplied tables",
        ),
        "spectra": partial(
            plot_selected_series,
            (r"\ell", "L"),
            "the figure 'spectra' needs plik_lite, PlanckSpectra or lensing data",
        ),
        "eos": lambda: curve_plots.plot_equation_of_state(
            _get_equation_of_state(result), options.style
        ),
        "ratios": _build_joint_factories(labeled_result, options)["ratios"],
    }


def _get_equation_of_state(result: Result) -> Any:
    """Return the band of w(z), or raise `InputError` if `result` has none."""
    require_problem(result, "the figure 'eos'")
    if not (band := compute_fitted_curves(result).equation_of_state):
        raise InputError("the figure 'eos' needs a built-in model whose dark energy evolves")
    return band


def _build_joint_factories(
    results: Mapping[str, Result], options: FigureOptions
) -> FigureFactories:
    """Return the factories of the figures that can overlay several results, given by label."""
    parameters, reference, style = options

    def plot_contours() -> Figure:
        common_names, result_list = (
            posterior_plots.resolve_common_names(results.values()),
            results.values(),
        )
        extra_names = [
            name for name in display_names.get_extra_parameters(result_list) if name in common_names
        ]
        default_names = select_default_plane(common_names, next(iter(result_list)).spec.priors)
        return posterior_plots.plot_plane(
            results, parameters or (extra_names[-2:] if extra_names[1:] else default_names), style
        )

    def plot_joint_equations_of_state() -> Figure:
        return curve_plots.plot_equations_of_state(
            {k: _get_equation_of_state(v) for k, v in results.items()}, style
        )

    return {
        "triangle": partial(plot_triangle, results, parameters, style),
        "marginals": partial(posterior_plots.plot_marginals, results, parameters, style),
        "contours": plot_contours,
        "eos": plot_joint_equations_of_state,
        "ratios": partial(
            prediction_plots.plot_ratios, results, reference or next(iter(results.values())), style
        ),
    }


def plot(
    result: ResultsArgument,
    what: str | Sequence[str] | None = None,
    problem: Problem | Sequence[Problem] | None = None,
    parameters: Sequence[str] | None = None,
    *,
    z: ArrayLike | None = None,
    reference: Result | None = None,
    labels: Sequence[str] | Mapping[str, str] | None = None,
    colors: Sequence[Any] | None = None,
    markers: Sequence[str] | Mapping[str, float] | None = None,
    size: tuple[float, float] | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Figure:
    """Draw a result, or several together.

    Args:
        result: One result; or several, in a list or by label.
        what: The figure; None is the main one. Posteriors have ``triangle``, ``marginals`` and
            ``contours``, and a fit ``contours`` and ``convergence``. Both have ``data``,
            ``ratios``, ``eos``, the CMB's ``spectra``, and any quantities of `Problem.predict`, as
            in ``"H"`` or ``"w, q"``. A mock study has ``histograms``, ``whiskers``, ``residuals``
            and ``reconstruction``.
        problem: For a loaded result whose model or data are your own code: its problem, or a list
            that holds each result's.
        parameters: The parameters or derived quantities to show in contours and marginals.
        z: A prediction's redshifts, or their (low, high). By default, up to 2.5.
        reference: The result whose best fit predictions and ``ratios`` are divided by. For
            ``ratios`` it is by default the first.
        labels: One for each result; or your own names for models and data sets, and LaTeX for
            quantities.
        colors: One for each result.
        markers: Matplotlib's symbols for best fits and data; or by quantity, values to mark.
        size: The width and height in inches.
        save: A file to write. Its ending sets the format, such as .pdf, .svg or .png.

    Returns:
        A Matplotlib figure.
    """
    if what is not None and not isinstance(what, str):
        what = ", ".join(read_names("what", what))
    is_list = isinstance(problem, Iterable) and not isinstance(problem, str)
    problems: list[Any] = list(problem) if is_list else [problem] if problem else []  # type: ignore[arg-type]
    for item in problems:
        require_type("problem", item, Problem, "a Problem from load_problem")
    require_type("reference", reference, Result | None, "a result")
    require_type("labels", labels, Iterable | None, "a list of labels, or labels by name")
    if save is not None and not hasattr(save, "write"):
        require_path("save", save)
    result_list = [_attach_problem(item, problems, what) for item in collect_results(result)]
    if problems and not any(item.origin.problem in problems for item in result_list):
        raise InputError(
            f"problem: expected the model and data of the result, {result_list[0].title}"
        )
    style = Style(
        labels if isinstance(labels, Mapping) else {},
        [colors] if isinstance(colors, str) else colors or (),
        () if isinstance(markers, Mapping) else markers or (),
        markers if isinstance(markers, Mapping) else {},
        size,
    ).validate_fields()
    results = _label_results(result_list, result if isinstance(result, Mapping) else labels, style)
    names = None if parameters is None else read_names("parameters", parameters)
    if what and what.strip().lower() not in _FIGURE_NAMES:
        predictions = require_problem(result_list[0], f"the figure '{what}'").physics.predictions
        quantities = [
            match_name(w, (*predictions, *_FIGURE_NAMES), "figure")
            for w in what.replace(",", " ").split()
        ]
        name, redshifts = what, _parse_redshifts(z)
        figure_factory: Callable[[], Figure] = partial(
            prediction_plots.plot_predictions, results, quantities, redshifts, reference, style
        )
    else:
        options, is_joint = (
            FigureOptions(names, reference, style),
            len(result_list) > 1 or bool(labels),
        )
        factories = {} if len(result_list) > 1 else build_figure_factories(result_list[0], options)
        if (
            len(result_list) > 1
            or (is_joint and "triangle" in factories)
            or isinstance(result, Mapping)
        ):
            factories |= _build_joint_factories(results, options)
        has_samples = len(result_list) == 1 or posterior_plots.select_sample_results(results)
        name = (
            what.strip().lower()
            if what
            else next(iter(factories), "")
            if has_samples
            else "contours"
        )
        if name not in factories:
            raise InputError(
                f"there is no figure '{name}' here; choose from: {', '.join(factories)}"
            )
        if z is not None or (reference and name != "ratios"):
            raise InputError(f"the figure '{name}' does not accept z= or reference=")
        figure_factory = factories[name]
    if names and name not in _FIGURES_WITH_PARAMETERS:
        raise InputError(f"the figure '{name}' does not accept parameters=, got {names}")
    figure = style.resize_figure(figure_factory())
    if save is not None:
        try:
            plots.save_figure(figure, save, dpi=300)
        except (ValueError, OSError) as error:
            raise InputError(f"save: {error}") from None
    return figure


def _label_results(results: Sequence[Result], user_labels: Any, style: Style) -> dict[str, Result]:
    """Return `results` by legend label.

    `user_labels` holds one label for each result. If it is empty, or is the user's names for
    models and data sets, the labels are generated.
    """
    if not user_labels or user_labels is style.names:
        return display_names.label_results(results, style.names)
    labels = [user_labels] if isinstance(user_labels, str) else list(user_labels)
    if len(set(labels)) != len(results) or len(labels) != len(results):
        raise InputError(
            f"labels: expected {len(results)} distinct labels, one for each result, got {labels}"
        )
    return dict(zip(labels, results, strict=True))


def _parse_redshifts(z: ArrayLike | None) -> Array | None:
    """Return the sorted redshifts in `z`, expanding a pair (low, high) to 200 values."""
    if z is None:
        return None
    if (values := np.sort(read_numbers("z", z))).size < 2:
        raise InputError(f"z: expected (low, high) or at least two redshifts, got {z!r}")
    # Many quantities have no value at z = 0 itself.
    return (
        np.linspace(max(values[0], values[1] / 500), values[1], 200) if len(values) == 2 else values
    )


def _attach_problem(result: Result, problems: Sequence[Problem], figure: str | None) -> Result:
    """Return `result` linked to the first matching problem, or unchanged if none matches.

    For the figure "eos", a problem with the same model on any data matches.
    """
    matches = [problem for problem in problems if is_result_of(result, problem)]
    if figure == "eos":
        matches += [problem for problem in problems if problem.spec.has_model_of(result.spec)]
    if matches:
        return result if result.origin.problem is matches[0] else result.with_problem(matches[0])
    return result

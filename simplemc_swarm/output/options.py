"""The output settings of an optimizer's section, and the settings of [report]."""

import re
from collections.abc import Collection, Sequence
from typing import ClassVar, Literal

from ..core.errors import InputError, match_name, prefix_input_errors
from ..core.parameters import parse_numbers, split_tokens
from ..core.problem import Problem
from ..core.settings import Settings, split_comma_list
from ..inference.error_propagation import PIVOT_LABELS


def select_default_plane(names: Sequence[str], with_prior: Collection[str]) -> tuple[str, ...]:
    """Return the two parameters to plot by default, or () if `names` has only one.

    Parameters that are not in `with_prior` are preferred. Of more than three candidates the
    last two are returned, and otherwise the first and the last.
    """
    ranked = sorted(names, key=lambda name: name in with_prior)
    candidates = ranked[: max(2, len(names) - len(with_prior))]
    return (
        (candidates[-2] if len(candidates) > 3 else candidates[0], candidates[-1])
        if len(candidates) > 1
        else ()
    )


class OutputSettings(Settings, frozen=True):
    """The keys of an optimizer's section that select its files and figures."""

    plot_fitness: bool = False
    show_contours: bool = False
    animate: bool = False
    plot_param1: str | None = None
    plot_param2: str | None = None
    save_like: bool = False
    compute_derived: bool = False

    def find_unused_keys(self) -> list[str]:
        if self.show_contours or self.animate:
            return []
        return self.find_changed_keys("plot_param1", "plot_param2")

    def select_plotted_parameters(self, problem: Problem) -> tuple[str, str] | None:
        """Return the two parameters to plot, or None if no figure needs them."""
        if not (self.show_contours or self.animate):
            return None
        if len(problem.names) < 2:
            raise InputError(
                "show_contours and animate need at least two free parameters, "
                f"got {len(problem.names)}"
            )
        selected_names = {}
        for key in ("plot_param1", "plot_param2"):
            with prefix_input_errors(key):
                if name := getattr(self, key):
                    selected_names[key] = match_name(name, problem.names, "free parameter")
        default_names = select_default_plane(
            problem.names, [p.name for p in problem.parameters if p.prior]
        )
        unused_names = [name for name in default_names if name not in selected_names.values()]
        first = selected_names.get("plot_param1") or unused_names[0]
        second = selected_names.get("plot_param2") or unused_names[-1]
        if first == second:
            raise InputError(f"plot_param2: it must differ from plot_param1, but both are {first}")
        return first, second


def _parse_labels(text: str) -> dict[str, str]:
    """Parse comma-separated "name: label" entries."""
    entries = [entry.partition(":") for entry in re.split(r",(?=[\w +]+:)", text) if entry.strip()]
    if not all(label.strip() for _, _, label in entries):
        raise InputError(
            f"expected 'name: label' entries, such as 'PlanckSpectra: CMB', got {text!r}"
        )
    return {name.replace(" ", ""): label.strip() for name, _, label in entries}


class ReportSettings(Settings, frozen=True):
    """The [report] section."""

    text_readers: ClassVar = {
        **dict.fromkeys(("quantities", "plane", "predictions", "colors"), split_tokens),
        "size": lambda text: parse_numbers(split_tokens(text)),
        "overlay": split_comma_list,
        "labels": _parse_labels,
    }

    #: The stem of the file names. By default it is built from the models and data sets.
    name: str | None = None
    #: The table's columns.
    quantities: tuple[str, ...] = ()
    #: The model and the data sets of the figures. By default, the last model and all data sets.
    model: str | None = None
    overlay: tuple[str, ...] = ()
    #: The two quantities of the contours, and the predictions to plot with bands. By default,
    #: the model's extra parameters and w(z).
    plane: tuple[str, ...] = ()
    predictions: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    colors: tuple[str, ...] = ()
    #: The width and height of the contour and prediction figures, in inches.
    size: tuple[float, float] | None = None
    format: Literal["png", "pdf", "svg"] = "png"

    def __post_init__(self) -> None:
        if self.name and not re.fullmatch(r"\w[\w+-]{0,99}", self.name):
            raise InputError(
                f"name: expected up to 100 letters, digits, _, + and -, got {self.name!r}"
            )

    def check_problems(self, problems: Sequence[Problem]) -> None:
        """Raise `InputError`, before any computation, for settings that `problems` lack."""
        if self == ReportSettings() or not problems:
            return
        from .style import Style

        quantity_names = {
            n for p in problems for n in (*p.names, *p.spec.derived_labels, *PIVOT_LABELS)
        }
        choices = {
            "quantities": quantity_names,
            "plane": quantity_names,
            "model": {p.spec.model for p in problems},
            "overlay": {p.spec.datasets for p in problems},
            "predictions": {name for p in problems for name in p.physics.predictions},
        }
        with prefix_input_errors("[report]"):
            Style(colors=self.colors, size=self.size).validate_fields()
            if len(self.plane) not in (0, 2):
                raise InputError(f"plane: expected two quantities, got {self.plane}")
            for key, valid in choices.items():
                setting = getattr(self, key) or ()
                for name in [setting] if isinstance(setting, str) else setting:
                    match_name(name.replace(" ", ""), valid, f"entry of {key}")

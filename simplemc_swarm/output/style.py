"""The user's options for the appearance of a figure."""

import itertools
from collections.abc import Iterable, Mapping, Sequence, Sized
from numbers import Real
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle

from ..core.errors import InputError, require_type
from ..inference.result import Result
from . import display_names

#: The colorblind-safe palette of Okabe and Ito.
_DEFAULT_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
#: Matplotlib's markers for best fits, one character each.
_DEFAULT_MARKERS = "+x12o3s4"
#: The Matplotlib keywords of a line at a reference value.
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "grey", "ls": "--", "lw": 0.8}


class Style(NamedTuple):
    """The display names, colors, markers, reference values and size of a figure."""

    names: display_names.DisplayNames = {}
    colors: Sequence[Any] = ()
    #: Matplotlib's markers for best fits.
    markers: Sequence[str] = ()
    #: Values to mark, by quantity.
    reference_values: Mapping[str, float] = {}
    #: The width and height, in inches.
    size: Sequence[float] | None = None

    def validate_fields(self) -> Style:
        """Return this style, or raise `InputError` if a field is invalid."""
        require_type("colors", self.colors, Iterable, "a list of colors")
        require_type("markers", self.markers, Iterable, "a list of markers, or values by name")
        require_type("size", self.size, Sized | None, "(width, height) in inches")
        for name, value in self.reference_values.items():
            require_type(f"markers[{name!r}]", value, Real, "a number")
        for length in self.size or ():
            require_type("size", length, Real, "a length in inches")
        for color in self.colors:
            if not is_color_like(color):
                raise InputError(f"colors: expected a Matplotlib color, got '{color}'")
        for marker in self.markers:
            if marker not in MarkerStyle.markers:
                raise InputError(f"markers: expected a Matplotlib marker, got '{marker}'")
        if self.size and (len(self.size) != 2 or not all(0.5 <= x <= 50 for x in self.size)):
            raise InputError(
                f"size: expected (width, height), each from 0.5 to 50 inches, got {self.size}"
            )
        return self

    def iterate_colors(self) -> Iterable[Any]:
        """Return an endless iterator over the user's colors, followed by the default ones."""
        return itertools.chain(
            self.colors, itertools.cycle(_DEFAULT_COLORS[len(self.colors) :] or _DEFAULT_COLORS)
        )

    def iterate_markers(self) -> Iterable[str]:
        """Return an endless iterator over the user's markers, or else the default ones."""
        return itertools.cycle(self.markers or _DEFAULT_MARKERS)

    def format_label(self, name: str, results: Iterable[Result]) -> str:
        """Return the axis label of the quantity `name`, with its unit."""
        return f"${display_names.format_symbol_with_unit(name, results, self.names)}$"

    def draw_reference_lines(self, axes: Axes, x: str | None, y: str | None = None) -> None:
        """Draw dashed lines at the ΛCDM or user-given values of the quantities `x` and `y`."""
        reference_values = display_names.LCDM_VALUES | dict(self.reference_values)
        for name, draw_line in ((x, axes.axvline), (y, axes.axhline)):
            if name in reference_values:
                draw_line(reference_values[name], **REFERENCE_LINE_STYLE)

    def resize_figure(self, figure: Figure) -> Figure:
        """Resize `figure` if `size` is set, and return it."""
        if self.size:
            figure.set_size_inches(self.size[0], self.size[1])
        return figure


#: The style without user options.
DEFAULT_STYLE = Style()


def add_legend(parent: Axes | Figure, handles: Sequence[Artist], **options: Any) -> None:
    """Add a legend, showing a label as plain text if its math does not parse."""
    from matplotlib.mathtext import MathTextParser

    labels = [str(handle.get_label()) for handle in handles]
    for text in parent.legend(handles, labels, frameon=False, **options).get_texts():
        try:
            for line in text.get_text().splitlines():
                if "$" in line:
                    MathTextParser("path").parse(line)
        except ValueError:
            text.set_parse_math(False)

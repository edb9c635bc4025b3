"""Samples as getdist's `MCSamples`, which estimates their densities."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..inference.confidence_levels import ONE_SIGMA, TWO_SIGMA

#: The minimum number of bins along each axis of a two-dimensional density.
_MIN_BIN_COUNT = 128
#: The maximum number of such bins.
_MAX_BIN_COUNT = 512


def build_mc_samples(
    columns: Mapping[str, Array], weights: Array | None = None, **options: Any
) -> Any:
    """Return getdist's `MCSamples` for the samples that are finite in every column.

    Args:
        columns: The values, each (n,), by the name of the quantity.
        weights: The sample weights, (n,), or None for equal weights.
        options: Further keywords of `MCSamples`.
    """
    table = np.column_stack(list(columns.values()))
    is_finite = np.isfinite(table).all(axis=1)
    if "loglikes" in options:
        options["loglikes"] = options["loglikes"][is_finite]
    return _create_mc_samples_class()(
        samples=table[is_finite],
        weights=None if weights is None else weights[is_finite],
        names=list(columns),
        settings={"contours": (ONE_SIGMA, TWO_SIGMA)},
        **{"sampler": "uncorrelated"} | options,
    )


@cache
def _create_mc_samples_class() -> Any:
    """Return a subclass of `MCSamples`, importing getdist on first use."""
    from getdist import MCSamples

    class CoarseGridSamples(MCSamples):  # type: ignore[misc]
        """`MCSamples` with a smaller grid for strongly correlated pairs.

        getdist uses up to 960² bins for them, although 5% of that gives the same contours.
        """

        def get2DDensityGridData(self, first: Any, second: Any, **options: Any) -> Any:
            pair = tuple(self._parAndNumber(parameter)[0] for parameter in (first, second))
            relative_width = np.sqrt(max(1 - self.getCorrelationMatrix()[pair] ** 2, 1e-9))
            bin_count = int(
                np.clip(32 * round(1.2 / relative_width), _MIN_BIN_COUNT, _MAX_BIN_COUNT)
            )
            # max_corr_2D caps the correlation used both for grid refinement and for the kernel.
            self.max_corr_2D = 0.8
            return super().get2DDensityGridData(
                first, second, **options | {"fine_bins_2D": bin_count}
            )

        def getAutoBandwidth2D(self, *arguments: Any, **options: Any) -> Any:
            self.max_corr_2D = 0.99
            return super().getAutoBandwidth2D(*arguments, **options)

    return CoarseGridSamples

"""The settings of the INI section [dataset NAME]."""

from typing import Annotated, Literal

import msgspec

from ..core.settings import NonNegative, Positive, Settings


class DataSetSettings(Settings, frozen=True, omit_defaults=True):
    """The options of one data set.

    Every data set accepts `COMMON_KEYS`, and its catalog entry lists the others that it accepts.
    """

    #: The prior σ of an additive offset common to all values; 0 for no offset.
    offset_sigma: NonNegative = 0.0
    #: Whether to ignore the correlations.
    diagonal: bool = False
    z_min: NonNegative | None = None
    z_max: Positive | None = None
    #: The tracers, surveys, or redshift ranges such as 0.4 < z < 0.8, to remove.
    exclude: str | list[str] | None = None
    #: Whether to fit the supernovae's absolute magnitude MB instead of marginalizing over it.
    absolute_magnitude: bool = False
    #: Below this redshift, supernovae are fainter by the parameter dM.
    step_z: Positive | None = None
    #: The quantities that a future survey measures, at `z` with `errors`, of the `fiducial` model.
    forecast: str | list[str] | None = None
    z: str | float | list[float] | None = None
    errors: str | float | list[str | float] | None = None
    correlation: Annotated[float, msgspec.Meta(gt=-1, lt=1)] = 0.0
    fiducial: str | None = None
    fiducial_correction: bool = True
    path_to_data: str | None = None
    path_to_cov: str | None = None
    fn: str | None = None
    columns: str | None = None
    free_offset: bool = False
    add_errors: bool | None = None
    #: The type of matrix in path_to_cov. None assumes a covariance, and checks that assumption.
    matrix: Literal["covariance", "inverse", "correlation"] | None = None
    #: The meaning of the codes in a BAO table: a program's name, or pairs of code and quantity.
    codes: str | None = None
    #: The fiducial r_d in Mpc, for a BAO table of D (r_d,fid / r_d) and H (r_d / r_d,fid).
    rd_fid: Positive | None = None
    #: The triangle that path_to_cov holds, row by row.
    packed: Literal["upper", "lower"] | None = None
    #: The format of a table that astropy reads, if the file suffix does not identify it.
    format: Literal["latex", "aastex", "cds", "mrt", "ecsv", "fits"] | None = None


#: The options that every data set accepts.
COMMON_KEYS = ("offset_sigma", "diagonal", "z_min", "z_max", "exclude")
#: The additional options of supernova data sets.
SUPERNOVA_KEYS = ("absolute_magnitude", "step_z")
#: The options that the section [custom] also accepts, for the data set `generic`.
GENERIC_KEYS = ("path_to_data", "path_to_cov", "fn")

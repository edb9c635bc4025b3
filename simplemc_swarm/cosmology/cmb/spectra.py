"""The type that holds the CMB's spectra, and the additional parameters that they depend on."""

from typing import NamedTuple

from ...core.arrays import Array
from ...core.parameters import create_default_parameter

#: The highest multipole. Spectra have one row for each multipole from 0.
MAX_ELL = 3100
#: Planck's low multipoles.
LOW_ELLS = slice(2, 30)

# The starting values are Planck's (arXiv:1807.06209), and the bounds contain the emulator's
# training range.
#: The scalar spectral index.
NS = create_default_parameter("ns", 0.9649, (0.85, 1.08), "n_s")
#: The primordial amplitude, ln(10¹⁰ A_s).
LOG_A = create_default_parameter("logA", 3.044, (2.7, 3.6), r"\ln(10^{10}A_s)", reach=(1.6, 4.5))
#: The optical depth to reionization.
TAU = create_default_parameter("tau", 0.0544, (0.01, 0.2), r"\tau", reach=(0.01, 0.2), floor=0.0)
#: The factor that scales the lensing spectrum.
ALENS = create_default_parameter("Alens", 1.0, (0.0, 3.0), "A_L", floor=0.0).with_fixed_value()
#: The parameters that a problem gains when its data include the spectra.
SPECTRA_PARAMETERS = (NS, LOG_A, TAU, ALENS)


class Spectra(NamedTuple):
    """Lensed D_ℓ = ℓ(ℓ+1) C_ℓ / 2π in µK², and [L(L+1)]² C_L^φφ / 2π, each (MAX_ELL + 1, ...)."""

    tt: Array
    te: Array
    ee: Array
    pp: Array

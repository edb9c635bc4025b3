"""The catalog of built-in data sets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..cosmology.model import BUILT_IN_ORIGIN
from . import bao
from .files.releases import Folder, ReleaseFile
from .gaussian import LikelihoodData
from .options import SUPERNOVA_KEYS, DataSetSettings
from .surveys import (
    bao_tables,
    chronometers,
    cmb_files,
    cmb_lensing,
    desi,
    planck,
    redshift_space,
    sdss,
    summary_statistics,
    supernova_releases,
)
from .surveys.growth_tables import (
    EBOSS_COVARIANCE,
    FULL_COMPILATION,
    GOLD_COMPILATION,
    WIGGLEZ_COVARIANCE,
)


class DataSet(NamedTuple):
    """A catalog entry: the description of a data set, and the function that loads it."""

    name: str
    summary: str
    citation: str
    #: Returns the data, given the user's data directory and the data set's options.
    load_data: Callable[[Folder, DataSetSettings], LikelihoodData]
    #: Survey names separated by spaces. Data sets with a name in common share objects.
    surveys: str = ""
    #: The options that this data set accepts in addition to `COMMON_KEYS`.
    keys: tuple[str, ...] = ()
    #: The release files that it reads.
    files: tuple[ReleaseFile, ...] = ()
    #: Whether the package or the user defines it.
    origin: str = BUILT_IN_ORIGIN
    #: The digest of the user's function, if it has one.
    code: str | None = None
    #: For a value that was derived in flat ΛCDM, the prior that imposes it in any model.
    equivalent_prior: str = ""


def _define_embedded_dataset(
    name: str, summary: str, citation: str, surveys: str, build_data: Callable[[], LikelihoodData]
) -> DataSet:
    """Return the entry of a data set whose values are in the source code, and need no files."""
    return DataSet(name, summary, citation, lambda *_: build_data(), surveys)


def _define_supernova_dataset(
    name: str,
    summary: str,
    citation: str,
    release: supernova_releases.SupernovaRelease,
    surveys: str = "",
) -> DataSet:
    """Return the entry of a supernova release. Any two such entries share objects."""
    surveys, keys = f"supernovae {surveys}", ("z_min", "z_max", *SUPERNOVA_KEYS)
    return DataSet(name, summary, citation, release.load_data, surveys, keys, release.files)


def _define_growth_dataset(
    name: str, summary: str, citation: str, build_data: Callable[[bool], LikelihoodData]
) -> DataSet:
    """Return the entry of an fσ8 compilation. `build_data` takes `fiducial_correction`."""

    def load_data(_: Folder, options: DataSetSettings) -> LikelihoodData:
        return build_data(options.fiducial_correction)

    return DataSet(name, summary, citation, load_data, "growth", ("fiducial_correction",))


def _define_spectrum_dataset(
    name: str,
    summary: str,
    citation: str,
    surveys: str,
    load_data: Callable[[Folder], LikelihoodData],
    release: cmb_files.ReleaseFiles,
) -> DataSet:
    """Return the entry of a CMB data set that `load_data` reads from the files of `release`."""
    files = tuple(release.values())
    return DataSet(
        name,
        summary,
        citation,
        lambda data_directory, _: load_data(data_directory),
        surveys,
        files=files,
    )


def _define_local_h0_dataset(name: str, citation: str, mean: float, sigma: float) -> DataSet:
    """Return the entry of a distance-ladder measurement of H0, in km/s/Mpc."""
    build_data = partial(summary_statistics.build_single_measurement, "h", mean / 100, sigma / 100)
    return _define_embedded_dataset(
        name, f"H0 = {mean} ± {sigma} km/s/Mpc", citation, "SH0ES", build_data
    )


def _define_shear_dataset(
    name: str, citation: str, value: float, upper_error: float, lower_error: float
) -> DataSet:
    """Return the entry of a cosmic-shear measurement of S8 with asymmetric errors."""
    summary = f"S8 = {value} +{upper_error} -{lower_error} in ΛCDM"
    build_data = partial(
        summary_statistics.build_cosmic_shear_data, value, upper_error, lower_error
    )
    prior = f"S8 = normal {value} {(upper_error + lower_error) / 2:.3f}"
    return _define_embedded_dataset(name, summary, citation, "shear", build_data)._replace(
        equivalent_prior=prior
    )


_PANTHEON_PLUS_CITATION = "Brout et al. 2022, arXiv:2202.04077"
_PANTHEON_CITATION = "Scolnic et al. 2018, arXiv:1710.00845"
_ALAM_2021_CITATION = "Alam et al. 2021, arXiv:2007.08991"
_SH0ES_CITATION = "Riess et al. 2022, arXiv:2112.04510"
_PLANCK_CITATION = "Planck Collaboration 2020, arXiv:1907.12875"
_LOG_NORMAL_CITATION = "Prince & Dunkley 2022, arXiv:2104.05715"
_PLANCK_PR4_CITATION = "Carron, Mirmelstein & Lewis 2022, arXiv:2206.07773"
_ACT_CITATION = (
    "Qu et al. 2024, arXiv:2304.05202; Madhavacheril et al. 2024, arXiv:2304.05203; "
    + _PLANCK_PR4_CITATION
)
#: The survey names of all of Planck's spectra, which the compressed priors summarize.
_PLANCK_SPECTRA_SURVEYS = "plik lowT lowE"
#: The built-in data sets, in the order in which they are listed.
#: DESI observes much of SDSS's volume again, and many of the same galaxies and quasars.
_ENTRIES = (
    _define_embedded_dataset(
        "DESI",
        "DESI DR1 BAO, 12 points",
        "DESI Collaboration 2024, arXiv:2404.03002",
        "DESI SDSS",
        partial(bao.build_independent_bins, *desi.DR1),
    ),
    _define_embedded_dataset(
        "DESI_DR2",
        "DESI DR2 BAO, 13 points",
        "DESI Collaboration 2025, arXiv:2503.14738",
        "DESI SDSS",
        partial(bao.build_independent_bins, *desi.DR2),
    ),
    _define_embedded_dataset(
        "SDSS_DR12",
        "BOSS consensus BAO, 6 points",
        "Alam et al. 2017, arXiv:1607.03155",
        "SDSS",
        sdss.build_dr12_data,
    ),
    _define_embedded_dataset(
        "SDSS_DR16",
        "BOSS and eBOSS Gaussian BAO, 8 points",
        _ALAM_2021_CITATION,
        "SDSS",
        sdss.build_dr16_data,
    ),
    _define_embedded_dataset(
        "DR16BAO",
        "all SDSS BAO without correlations, 14 points",
        _ALAM_2021_CITATION,
        "SDSS",
        sdss.build_uncorrelated_dr16_data,
    ),
    DataSet(
        "SDSS_DR16_BAO",
        "all SDSS BAO, with the tabulated likelihoods, 14 points",
        _ALAM_2021_CITATION,
        lambda data_directory, _: bao_tables.load_sdss_bao(data_directory),
        "SDSS",
        files=tuple(bao_tables.SDSS_FILES.values())[4:],
    ),
    DataSet(
        "SDSS_DR16_full",
        "the same, with fσ8 of red galaxies and quasars, 18 points",
        _ALAM_2021_CITATION,
        lambda data_directory, _: bao_tables.load_sdss_with_growth(data_directory),
        "SDSS growth",
        files=tuple(bao_tables.SDSS_FILES.values()),
    ),
    DataSet(
        "DES_Y6_BAO",
        "photometric BAO at z = 0.851",
        "DES Collaboration 2024, arXiv:2402.10696",
        lambda data_directory, _: bao_tables.load_des_y6(data_directory),
        "DESI",
        files=(bao_tables.DES_FILE,),
    ),
    _define_embedded_dataset(
        "6dFGS",
        "BAO at z = 0.106",
        "Beutler et al. 2011, arXiv:1106.3366",
        "6dFGS",
        sdss.build_6dfgs_data,
    ),
    _define_supernova_dataset(
        "Union3",
        "2087 supernovae in 22 bins",
        "Rubin et al. 2023, arXiv:2311.12098",
        supernova_releases.UNION3,
    ),
    _define_supernova_dataset(
        "PantheonPlus",
        "1590 supernova light curves",
        _PANTHEON_PLUS_CITATION,
        supernova_releases.PANTHEON_PLUS,
    ),
    _define_supernova_dataset(
        "PantheonPlusSH0ES",
        "Pantheon+ with Cepheid calibrators, 1657 light curves",
        f"{_PANTHEON_PLUS_CITATION}; {_SH0ES_CITATION}",
        supernova_releases.PANTHEON_PLUS_SH0ES,
        "SH0ES",
    ),
    _define_supernova_dataset(
        "PantheonPlus_mu",
        "1590 absolute moduli without correlations; for mocks",
        _PANTHEON_PLUS_CITATION,
        supernova_releases.PANTHEON_PLUS_MODULI,
        "SH0ES",
    ),
    _define_supernova_dataset(
        "Dovekie",
        "1820 supernovae of DES, recalibrated",
        "Popovic et al. 2025, arXiv:2511.07517",
        supernova_releases.DOVEKIE,
    ),
    _define_supernova_dataset(
        "DESY5",
        "1829 supernovae of DES",
        "DES Collaboration 2024, arXiv:2401.02929",
        supernova_releases.DESY5,
    ),
    _define_supernova_dataset(
        "Pantheon", "1048 supernovae", _PANTHEON_CITATION, supernova_releases.PANTHEON
    ),
    _define_supernova_dataset(
        "BPantheon", "Pantheon in 40 bins", _PANTHEON_CITATION, supernova_releases.BINNED_PANTHEON
    ),
    _define_embedded_dataset(
        "HD",
        "31 cosmic chronometers",
        "Gómez-Valent & Amendola 2018, arXiv:1802.01505",
        "chronometers",
        chronometers.build_compilation_data,
    ),
    _define_embedded_dataset(
        "HD23",
        "15 cosmic chronometers with systematic covariance",
        "Moresco et al. 2020, arXiv:2003.07362",
        "chronometers",
        chronometers.build_moresco_data,
    ),
    _define_growth_dataset(
        "fs8",
        "22 growth rates with covariance",
        "Sagredo, Nesseris & Sapone 2018, arXiv:1806.10822",
        partial(
            redshift_space.build_growth_compilation,
            GOLD_COMPILATION,
            {12: WIGGLEZ_COVARIANCE, 18: EBOSS_COVARIANCE},
        ),
    ),
    _define_growth_dataset(
        "fs8_63",
        "63 growth rates, many of the same galaxies",
        "Kazantzidis & Perivolaropoulos 2018, arXiv:1803.01337",
        partial(redshift_space.build_growth_compilation, FULL_COMPILATION, {9: WIGGLEZ_COVARIANCE}),
    ),
    _define_embedded_dataset(
        "CMB",
        "θ*, ω_b and ω_bc, as DESI DR2 uses them",
        "DESI Collaboration 2025, arXiv:2503.14738; Lemos & Lewis 2023, arXiv:2302.12911",
        f"CMB {_PLANCK_SPECTRA_SURVEYS}",
        summary_statistics.build_early_universe_prior,
    ),
    _define_embedded_dataset(
        "Planck2018",
        "distance priors R, l_A and ω_b",
        "Chen, Huang & Wang 2019, arXiv:1808.05724",
        f"CMB {_PLANCK_SPECTRA_SURVEYS}",
        summary_statistics.build_distance_priors,
    ),
    _define_spectrum_dataset(
        "PlanckSpectra",
        "Planck's TT, TE and EE: plik_lite + lowT + lowE",
        f"{_PLANCK_CITATION}; {_LOG_NORMAL_CITATION}",
        _PLANCK_SPECTRA_SURVEYS,
        planck.load_all_spectra,
        cmb_files.PLIK_LITE | cmb_files.LOW_TT | cmb_files.LOW_EE,
    ),
    _define_spectrum_dataset(
        "plik_lite",
        "TT, TE and EE from ℓ = 30, 613 bands",
        _PLANCK_CITATION,
        "plik",
        planck.load_plik_lite,
        cmb_files.PLIK_LITE,
    ),
    _define_spectrum_dataset(
        "lowT",
        "TT below ℓ = 30, in two log-normal bins",
        f"{_PLANCK_CITATION}; {_LOG_NORMAL_CITATION}",
        "lowT",
        planck.load_low_ell_temperature,
        cmb_files.LOW_TT,
    ),
    _define_spectrum_dataset(
        "lowE",
        "EE below ℓ = 30: SimAll",
        _PLANCK_CITATION,
        "lowE",
        planck.load_low_ell_polarization,
        cmb_files.LOW_EE,
    ),
    _define_spectrum_dataset(
        "PlanckLensing",
        "Planck's lensing of 2018, 9 bands",
        "Planck Collaboration 2020, arXiv:1807.06210",
        "lensing",
        partial(cmb_lensing.load_planck_lensing, cmb_files.LENSING_PR3),
        cmb_files.LENSING_PR3,
    ),
    _define_spectrum_dataset(
        "PlanckLensingPR4",
        "Planck's lensing from the PR4 maps, 9 bands",
        _PLANCK_PR4_CITATION,
        "lensing",
        partial(cmb_lensing.load_planck_lensing, cmb_files.LENSING_PR4),
        cmb_files.LENSING_PR4,
    ),
    _define_spectrum_dataset(
        "ACTLensing",
        "the lensing of ACT DR6 and Planck PR4, 19 bands",
        _ACT_CITATION,
        "lensing",
        partial(cmb_lensing.load_act_lensing, False),
        cmb_files.ACT,
    ),
    _define_spectrum_dataset(
        "ACTSPTLensing",
        "ACTLensing with SPT-3G's, 35 bands",
        f"{_ACT_CITATION}; Ge et al. 2025, arXiv:2411.06000; Qu et al. 2025, arXiv:2504.20038",
        "lensing",
        partial(cmb_lensing.load_act_lensing, True),
        cmb_files.ACT | cmb_files.SPT,
    ),
    _define_embedded_dataset(
        "BBN",
        "ω_b = 0.02218 ± 0.00055; with N_eff if that is free",
        "Schöneberg 2024, arXiv:2401.15054",
        "BBN",
        summary_statistics.build_bbn_data,
    ),
    _define_local_h0_dataset("RiessH0", "Riess et al. 2011, arXiv:1103.2976", 73.8, 2.4),
    _define_local_h0_dataset("RiessH0_21", _SH0ES_CITATION, 73.3, 1.04),
    _define_local_h0_dataset("SH0ES", _SH0ES_CITATION, 73.04, 1.04),
    # Both share supernovae, hosts and anchors with SH0ES.
    _define_local_h0_dataset("CCHP", "Freedman et al. 2025, arXiv:2408.06153", 70.39, 1.94),
    _define_local_h0_dataset("H0DN", "H0DN Collaboration 2025, arXiv:2510.23823", 73.50, 0.81),
    _define_embedded_dataset(
        "TDCOSMO",
        "H0 = 71.6 +3.9 -3.3 km/s/Mpc in flat ΛCDM",
        "TDCOSMO Collaboration 2025, arXiv:2506.03023",
        "TDCOSMO",
        summary_statistics.build_time_delay_data,
    )._replace(equivalent_prior="H0 = normal 71.6 3.6"),
    # The footprints of these three surveys overlap.
    _define_shear_dataset(
        "KiDS_Legacy", "Wright et al. 2025, arXiv:2503.19441", 0.815, 0.016, 0.021
    ),
    _define_shear_dataset(
        "DES_Y3", "DES Collaboration 2022, arXiv:2105.13549", 0.776, 0.017, 0.017
    ),
    _define_shear_dataset("HSC_Y3", "Li et al. 2023, arXiv:2304.00702", 0.769, 0.031, 0.034),
)
#: The built-in data sets by name.
DATASETS = {entry.name: entry for entry in _ENTRIES}

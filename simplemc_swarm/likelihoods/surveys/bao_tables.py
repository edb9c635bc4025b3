"""BAO releases with tabulated likelihoods: the complete SDSS DR16, and DES Y6."""

import numpy as np

from ..bao import DH, DM, DV, FS8, build_bao_data
from ..files.releases import Folder, ReleaseFile, locate
from ..gaussian import GaussianData
from ..noise import build_correlated_noise
from ..tabulated import TabulatedLikelihood, build_tabulated_bao_data
from . import sdss

#: The host of the release files.
_GITHUB_URL = "https://raw.githubusercontent.com"
#: Cobaya's BAO data, at a fixed commit.
_COBAYA_URL = f"{_GITHUB_URL}/CobayaSampler/bao_data/bb0c1c9009dc76d1391300e169e8df38fd1096db"
#: The git blob hash of each SDSS file. The catalog relies on the full-shape files being first.
_SDSS_DIGESTS = {
    "DR16_BAOplus_LRG_FSBAO_DMDHfs8.dat": "c3fc94820eb505e4c1b15b9d76dbd44771197f88",
    "DR16_BAOplus_LRG_FSBAO_DMDHfs8_covtot.txt": "8f4390583606cf88ca8f124c3410b9bd153ad5f3",
    "DR16_BAOplus_QSO_FSBAO_DMDHfs8.dat": "f12c30f6aa673c7c3ba66a619e9f60c4ff3522c7",
    "DR16_BAOplus_QSO_FSBAO_DMDHfs8_covtot.txt": "293352d31f4f7a0932443e6754fc5458320e4eda",
    "MGS_prob.txt": "e7a3558fe4de37727fa08a0a58941942c2826922",
    "DR16_ELG_BAO_DVtable.txt": "25e8c0f773174ed3d05dcfad0929f268d90c2019",
    "DR16_LYAUTO_BAO_DMDHgrid.txt": "266086971a82e0c64750e5853d77962fb283253f",
    "DR16_LYxQSO_BAO_DMDHgrid.txt": "e27a260556b1f4a658aad78090fd0cde7f29e056",
}
#: The SDSS release files by name.
SDSS_FILES = {
    name: ReleaseFile(f"bao_data/sdss_{name}", f"{_COBAYA_URL}/sdss_{name}", digest)
    for name, digest in _SDSS_DIGESTS.items()
}
#: The relative path of DES's χ² profile.
_DES_FILE_NAME = "y6/chi2profile_dvdesy6_cosmoplanck18_covcosmolike.csv"
#: The release file of DES's χ² as a function of α.
DES_FILE = ReleaseFile(
    f"des_bao/{_DES_FILE_NAME}",
    f"{_GITHUB_URL}/joezuntz/cosmosis-standard-library/e6eccf19d1668a7f01aca326bef8ddcca242719c"
    f"/likelihood/bao/des/{_DES_FILE_NAME}",
    "5063dc239bb10c383b7723c32ca52d51be6f60ff",
)
#: D_V / r_d of the SDSS main galaxy sample at α = 1.
_MGS_FIDUCIAL = 638.9518 / 148.69
#: D_M / r_d of DES at α = 1.
_DES_FIDUCIAL = 20.385


def _load_sdss_tables(data_directory: Folder) -> list[TabulatedLikelihood]:
    """Load the tabulated likelihoods of MGS, ELG, Lyα, and Lyα crossed with quasars."""
    mgs_chi2 = np.loadtxt(locate(SDSS_FILES["MGS_prob.txt"], data_directory))
    alpha = np.linspace(0.8005, 1.1985, len(mgs_chi2))
    lengths, likelihood = np.loadtxt(
        locate(SDSS_FILES["DR16_ELG_BAO_DVtable.txt"], data_directory)
    ).T
    tables = [
        TabulatedLikelihood("MGS", 0.15, [DV], [alpha * _MGS_FIDUCIAL], mgs_chi2),
        TabulatedLikelihood("ELG", 0.845, [DV], [lengths], -2 * np.log(likelihood)),
    ]
    for label, name in (("Lya", "LYAUTO"), ("LyaxQSO", "LYxQSO")):
        *grid, likelihood = np.loadtxt(
            locate(SDSS_FILES[f"DR16_{name}_BAO_DMDHgrid.txt"], data_directory)
        ).T
        axes = [np.unique(coordinates) for coordinates in grid]
        chi2 = -2 * np.log(likelihood).reshape(len(axes[0]), -1)
        tables.append(TabulatedLikelihood(label, 2.334, [DM, DH], axes, chi2))
    return tables


def load_sdss_bao(data_directory: Folder) -> GaussianData:
    """Load the BAO-only likelihoods of Alam et al. 2021."""
    return build_tabulated_bao_data(sdss.build_dr16_data(), _load_sdss_tables(data_directory))


def load_sdss_with_growth(data_directory: Folder) -> GaussianData:
    """Load SDSS DR16 with full-shape D_M, D_H and fσ8 for the red galaxies and the quasars."""
    from scipy.linalg import block_diag

    stems = [f"DR16_BAOplus_{tracer}_FSBAO_DMDHfs8" for tracer in ("LRG", "QSO")]
    means = [
        np.loadtxt(locate(SDSS_FILES[f"{stem}.dat"], data_directory), usecols=(0, 1))
        for stem in stems
    ]
    blocks = [
        np.loadtxt(locate(SDSS_FILES[f"{stem}_covtot.txt"], data_directory)) for stem in stems
    ]
    z, values = np.vstack(means).T
    data = build_bao_data(z, values, (DM, DH, FS8) * 4, build_correlated_noise(block_diag(*blocks)))
    labels = tuple(np.repeat(["BOSS1", "BOSS2", "LRG", "QSO"], 3).tolist())
    return build_tabulated_bao_data(data._replace(labels=labels), _load_sdss_tables(data_directory))


def load_des_y6(data_directory: Folder) -> GaussianData:
    alpha, chi2 = np.loadtxt(locate(DES_FILE, data_directory), delimiter=",", skiprows=1).T
    return build_tabulated_bao_data(
        None, [TabulatedLikelihood("DES", 0.851, [DM], [alpha * _DES_FIDUCIAL], chi2)]
    )

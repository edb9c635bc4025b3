"""The supernova releases: the URLs of their files, and how each defines its covariance."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ..files.cache import load_or_compute_arrays
from ..files.covariances import read_covariance
from ..files.releases import Folder, ReleaseFile, locate
from ..gaussian import GaussianData
from ..noise import Noise, build_correlated_noise
from ..options import DataSetSettings
from ..supernovae import build_supernova_data

#: The host of the release files.
_GITHUB_URL = "https://raw.githubusercontent.com"
#: Cobaya's supernova data, at a fixed commit.
_COBAYA_URL = f"{_GITHUB_URL}/CobayaSampler/sn_data/61d96434cafc2770928322c38e5a750e686368ae"
#: The Pantheon repository, at a fixed commit.
_PANTHEON_URL = f"{_GITHUB_URL}/dscolnic/Pantheon/7eb29dc87ba223b4ec8457cd3cccba1216c36fb7"
#: The survey names by SNANA's survey number.
_SURVEY_NAMES = {
    **{1: "SDSS", 4: "SNLS", 5: "CSP", 10: "DES", 15: "PS1", 18: "ASASSN", 50: "LOWZ"},
    **{51: "KAIT", 57: "KAIT", 56: "Swift", 150: "Foundation"},
    **dict.fromkeys(range(61, 69), "CfA"),
    **dict.fromkeys((100, 101, 106), "HST"),
}


def _define_release_file(path: str, digest: str, url: str | None = None) -> ReleaseFile:
    """Return the release file `path` under sn_data. `url` defaults to Cobaya's copy."""
    return ReleaseFile(f"sn_data/{path}", url or f"{_COBAYA_URL}/{quote(path)}", digest)


def _read_packed_inverse(path: Path, size: int) -> Array:
    """Return the covariance from an archive of its inverse's single-precision upper triangle."""
    with np.load(path) as archive:
        packed = archive["cov"]
    if len(packed) != size * (size + 1) // 2:
        raise InputError(
            f"{path}: expected {size * (size + 1) // 2} numbers for a triangle of {size} "
            f"rows, got {len(packed)}"
        )
    precision = np.zeros((size, size))
    precision[np.triu_indices(size)] = packed
    return np.linalg.inv(precision + np.triu(precision, 1).T).astype(float)


class SupernovaRelease(NamedTuple):
    """The files of a supernova release, and how to read them."""

    table: ReleaseFile
    #: The covariance file, or None if the errors are independent.
    covariance: ReleaseFile | None
    #: The names of the columns of z, z_hel and the magnitude.
    columns: tuple[str, str, str]
    #: The name of the column of errors that the covariance file does not include.
    error_column: str | None = None
    #: The default of the option z_min.
    z_min: float = 0.0
    #: Returns the covariance, given the path of its file and its number of rows.
    read_matrix: Callable[[Path, int], Array] = read_covariance
    #: Whether to keep the calibrators, with their Cepheid distances.
    has_calibrators: bool = False
    free_offset: bool = True
    #: The name of the column with each supernova's survey number.
    survey_column: str | None = None

    @property
    def files(self) -> tuple[ReleaseFile, ...]:
        return (self.table, self.covariance) if self.covariance else (self.table,)

    def load_data(self, data_directory: Folder, options: DataSetSettings) -> GaussianData:
        """Load the supernovae within the redshift limits of `options`, using the cache."""
        z_min, z_max = (
            self.z_min if options.z_min is None else options.z_min,
            options.z_max or np.inf,
        )
        digests = [file.digest for file in self.files]
        cache_key = (
            digests,
            self.columns,
            self.error_column,
            self.has_calibrators,
            self.survey_column,
            (z_min, z_max),
        )
        arrays = load_or_compute_arrays(
            cache_key, lambda: self._prepare_arrays(data_directory, z_min, z_max)
        )
        z, z_helio, magnitudes, host_moduli = arrays["table"]
        noise = Noise(arrays["variances"], arrays.get("whitening"))
        data = build_supernova_data(
            z,
            z_helio,
            magnitudes,
            noise,
            free_offset=self.free_offset,
            calibrator_moduli=host_moduli,
        )
        if "surveys" in arrays:
            survey_numbers = arrays["surveys"].astype(int).tolist()
            data = data._replace(
                labels=tuple(
                    _SURVEY_NAMES.get(number, f"survey{number}") for number in survey_numbers
                )
            )
        limits = [f"z > {z_min:g}"] if z_min > 0 else []
        if options.z_max:
            limits.append(f"z ≤ {z_max:g}")
        if not limits:
            return data
        cut_note = f"{len(z)} of {arrays['rows']} rows have {' and '.join(limits)}"
        return data._replace(
            note=f"{cut_note} or are calibrators" if self.has_calibrators else cut_note
        )

    def _prepare_arrays(
        self, data_directory: Folder, z_min: float, z_max: float
    ) -> dict[str, Array]:
        """Read the files, apply the redshift cuts, and return the arrays to cache.

        Returns:
            "table", whose four rows are z, z_hel, the magnitude and the calibrator host's modulus;
            "rows", the row count before the cuts; the fields of `Noise` that are not None; and
            "surveys" if the release has survey numbers.
        """
        read_column = _build_column_reader(locate(self.table, data_directory))
        z, z_helio, magnitudes = map(read_column, self.columns)
        host_moduli = np.full(len(z), np.nan)
        if self.has_calibrators:
            host_moduli = np.where(
                read_column("IS_CALIBRATOR") > 0, read_column("CEPH_DIST"), np.nan
            )
        in_hubble_flow = (z > z_min) & (z <= z_max) & np.isnan(host_moduli)
        if in_hubble_flow.sum() < 2:
            raise InputError(
                f"z_min and z_max leave {in_hubble_flow.sum()} supernovae; expected at least 2"
            )
        keep = in_hubble_flow | ~np.isnan(host_moduli)
        noise = Noise(
            read_column(self.error_column)[keep] ** 2 if self.error_column else np.zeros(keep.sum())
        )
        if self.covariance:
            path = locate(self.covariance, data_directory)
            # Rows must be removed from the covariance, never from its inverse.
            covariance = self.read_matrix(path, len(z))[np.ix_(keep, keep)]
            noise = build_correlated_noise(covariance + np.diag(noise.variances), str(path))
        arrays = {key: value for key, value in noise._asdict().items() if value is not None}
        if self.survey_column:
            arrays["surveys"] = read_column(self.survey_column)[keep]
        table = np.array([z, z_helio, magnitudes, host_moduli])[:, keep]
        return arrays | {"table": table, "rows": np.array(len(z))}


def _build_column_reader(path: Path) -> Callable[[str], Array]:
    """Return a function that reads a column of the table `path` by its name in the header."""
    header, *lines = path.read_text(encoding="utf-8").replace(",", " ").splitlines()
    names = header.lstrip("#").split()
    return lambda name: np.loadtxt(lines, usecols=names.index(name), ndmin=1)


#: The names of z, z_hel and the magnitude in an lcparam file.
_LCPARAM_COLUMNS = ("zcmb", "zhel", "mb")
UNION3 = SupernovaRelease(
    _define_release_file(
        "Union3/lcparam_full.txt",
        "a840fe71c606bda11b869dbfcacc21c0199a5dc393f3790d10a7b58de97deae7",
    ),
    _define_release_file(
        "Union3/mag_covmat.txt", "64c79abd24bf5154bc1e38ad0c031e31dd6247cdcc5ca930829698169809a146"
    ),
    _LCPARAM_COLUMNS,
)
PANTHEON_PLUS = SupernovaRelease(
    _define_release_file(
        "PantheonPlus/Pantheon+SH0ES.dat",
        "1cb0fc379ef066afdc2ffd1857681cc478024570d8a3eba284fb645775198cf8",
    ),
    _define_release_file(
        "PantheonPlus/Pantheon+SH0ES_STAT+SYS.cov",
        "abf806d966485e64afdb359c87bffc0ecc00d05eff0a31ced66f247385df0fdc",
    ),
    ("zHD", "zHEL", "m_b_corr"),
    z_min=0.01,
    survey_column="IDSURVEY",
)
PANTHEON_PLUS_SH0ES = PANTHEON_PLUS._replace(has_calibrators=True)
#: Pantheon+ as the eagle paper uses it: absolute moduli with their plotting errors.
PANTHEON_PLUS_MODULI = SupernovaRelease(
    PANTHEON_PLUS.table,
    None,
    ("zHD", "zHEL", "MU_SH0ES"),
    "MU_SH0ES_ERR_DIAG",
    0.01,
    free_offset=False,
)
DOVEKIE = SupernovaRelease(
    _define_release_file(
        "DES-Dovekie/DES-Dovekie_HD.csv",
        "c614821f2108f97279b753d1376b4200006ab0e95ab218d081db733fe7afd372",
    ),
    _define_release_file(
        "DES-Dovekie/covtot_inv_000.npz",
        "ffd3124b32148b1372bd95fda9299269f0352a9f8eee02d416c610e38495463b",
    ),
    ("zHD", "zHEL", "MU"),
    read_matrix=_read_packed_inverse,
    survey_column="IDSURVEY",
)
DESY5 = SupernovaRelease(
    _define_release_file(
        "DESY5/DES-SN5YR_HD.csv", "95ab1e9f5460a056de37d2b4e28df73ce0c7fd471baba9fb37f1667f41b7901c"
    ),
    _define_release_file("DESY5/covsys_000.txt", "95f2a5f6ffab7b1fa5ec0a5099f3bceb55af5b98"),
    ("zHD", "zHEL", "MU"),
    "MUERR_FINAL",
)
PANTHEON = SupernovaRelease(
    _define_release_file(
        "Pantheon/lcparam_full_long_zhel.txt",
        "4e865e819eda499530b04da6965ab7aac0407878789b105732cb1f9b99a64323",
    ),
    _define_release_file("Pantheon/sys_full_long.txt", "94c6b1a3fdcdc11b1880ff54e8052fbaad6bbf08"),
    _LCPARAM_COLUMNS,
    "dmb",
)
BINNED_PANTHEON = SupernovaRelease(
    _define_release_file(
        "Pantheon/Binned_data/lcparam_DS17f.txt",
        "085daafcc4ae19ece72e69d69ac84fb0a4a1f52626ac4782e46571e6d679b000",
        f"{_PANTHEON_URL}/Binned_data/lcparam_DS17f.txt",
    ),
    _define_release_file(
        "Pantheon/Binned_data/sys_DS17f.txt",
        "642391b0a56ee4f0c3275e85376fbdb880c1c289503520fd32b3920c19f4d7d9",
        f"{_PANTHEON_URL}/Binned_data/sys_DS17f.txt",
    ),
    _LCPARAM_COLUMNS,
    "dmb",
)

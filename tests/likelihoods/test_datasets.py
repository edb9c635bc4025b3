"""The data sets against their release files, and the published minima."""

import hashlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.cosmology.catalog import MODELS, NUMBERED_EXAMPLES
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.likelihoods.files import cache
from simplemc_swarm.likelihoods.options import DataSetSettings
from simplemc_swarm.likelihoods.surveys import supernova_releases
from simplemc_swarm.problems import native_builder
from tools import published_minima

from .. import reference_cosmology as reference
from ..helpers import compute_observables

POINT = {"Om": 0.33, "Obh2": 0.0222, "h": 0.69, "w": -0.8, "wa": -0.6, "Ok": -0.04, "s8": 0.78}
E_SQUARED = partial(reference.compute_e_squared, **POINT)
HUBBLE_LENGTH = 2997.92458 / POINT["h"]
BUILTIN_DATASETS = [name for name, entry in DATASETS.items() if not entry.files]


def compute_dataset_chi2(name, **options):
    problem = sw.load_problem("owaCDM", name, dataset_options={name: options})
    return problem.chi2_parts([POINT[each] for each in problem.names])[name]


def compute_distances(z):
    return np.array(
        [reference.compute_transverse_distance(each, E_SQUARED, POINT["Ok"]) for each in z]
    )


def compute_moduli(z, z_helio):
    nodes = np.geomspace(z.min(), z.max(), 60)
    smooth = np.polynomial.Chebyshev.fit(
        np.log1p(nodes), np.log(compute_distances(nodes) / nodes), 14
    )
    return 5 * np.log10((1 + z_helio) * HUBBLE_LENGTH * z * np.exp(smooth(np.log1p(z)))) + 25


def compute_dense_chi2(residuals, covariance, free_offset=False):
    solved, ones = np.linalg.solve(covariance, np.column_stack((residuals, residuals**0))).T
    return residuals @ solved - free_offset * solved.sum() ** 2 / ones.sum()


def compute_r_drag():
    problem = sw.load_problem("owaCDM", "DESI")
    return problem.derived([POINT[name] for name in problem.names])["rd"]


@pytest.mark.parametrize("datasets", published_minima.MINIMA)
def test_minima_match_published_values(request, datasets):
    if any(DATASETS[name].files for name in datasets.split("+")):
        request.getfixturevalue("data_directory")
    with_cmb = "CMB" in datasets
    pairs = zip(published_minima.MODELS, published_minima.MINIMA[datasets], strict=True)
    for (model, expected), prefact in itertools.product(pairs, ["phy", "pre"][: 2 - with_cmb]):
        if expected:
            actual = published_minima.compute_minimum(model, datasets, True, prefact=prefact)
            assert actual == pytest.approx(expected, abs=0.008 if with_cmb else 0.002)


@pytest.mark.parametrize(("datasets", "published"), published_minima.PUBLISHED_GAINS.items())
def test_evolving_dark_energy_delta_chi2_matches_desi(request, datasets, published):
    """DESI rounds them to 0.1. DR1's is 0.057 from ours, as from the independent minima."""
    if any(DATASETS[name].files for name in datasets.split("+")):
        request.getfixturevalue("data_directory")
    null, evolving = (
        published_minima.compute_minimum(model, datasets) for model in ("LCDM", "waCDM")
    )
    assert evolving - null == pytest.approx(published, abs=0.06 if datasets == "DESI" else 0.05)


def test_compressed_cmb_significance_matches_desi():
    pair = (published_minima.build_problem(model, "DESI_DR2+CMB") for model in ("LCDM", "waCDM"))
    result = sw.significance(*pair, n=4000, seed=1)
    assert result.asymptotic_sigma == pytest.approx(2.4, abs=0.05)
    assert result.sigma == pytest.approx(result.asymptotic_sigma, abs=4 * result.sigma_error)


@pytest.mark.parametrize("name", ["PantheonPlus", "PantheonPlusSH0ES"])
def test_pantheon_plus_matches_dense_chi2(data_directory, name):
    directory = data_directory / "sn_data/PantheonPlus"
    table = np.genfromtxt(
        directory / "Pantheon+SH0ES.dat", names=True, dtype=None, encoding="utf-8"
    )
    calibrator = (table["IS_CALIBRATOR"] == 1) & ("SH0ES" in name)
    row_mask = (table["zHD"] > 0.01) | calibrator
    covariance = np.fromfile(directory / "Pantheon+SH0ES_STAT+SYS.cov", sep=" ")[1:].reshape(
        1701, -1
    )
    model = np.where(calibrator, table["CEPH_DIST"], compute_moduli(table["zHD"], table["zHEL"]))
    residuals = (table["m_b_corr"] - model + 19.3)[row_mask]
    expected = compute_dense_chi2(residuals, covariance[np.ix_(row_mask, row_mask)], True)
    assert compute_dataset_chi2(name) == pytest.approx(expected, abs=2e-5)
    (term, *_) = sw.load_problem("LCDM", name).terms
    assert term.note.startswith(f"{1657 if 'SH0ES' in name else 1590} of 1701 rows have z > 0.01")


def test_sh0es_matches_published_h0(data_directory):
    """73.6 ± 1.1 and Ωm = 0.334 ± 0.018 (Brout et al. 2022, Table 3)."""
    result = sw.fit(sw.load_problem("LCDM", "PantheonPlusSH0ES"), "maxlike")
    assert [result.best_fit["h"], result.best_fit["Om"]] == pytest.approx([0.736, 0.334], abs=0.003)
    assert result.errors["h"] == pytest.approx(0.011, abs=0.001)


@pytest.mark.parametrize("name", ["DESY5", "Pantheon", "BPantheon", "Dovekie"])
def test_supernova_format_with_redshift_cut_matches_dense_chi2(tmp_path, name):
    rng, release = np.random.default_rng(1), DATASETS[name].files
    z, errors = rng.uniform(0.02, 1.2, 12), rng.uniform(0.1, 0.3, 12)
    shifts = rng.normal(0, 0.05, (12, 3))
    systematics, z_helio = shifts @ shifts.T, z + 0.001
    total, magnitudes = (
        systematics + np.diag(errors**2),
        compute_moduli(z, z_helio) + rng.normal(0, errors),
    )
    table, matrix = (tmp_path / file.path for file in release)
    table.parent.mkdir(parents=True)
    if name in ("DESY5", "Dovekie"):
        header, columns = "CID,IDSURVEY,zCMB,zHD,zHEL,MU,MUERR_FINAL", (z, z, 0 * z, z, z_helio)
        np.savetxt(
            table, np.transpose([*columns, magnitudes, errors]), "%s", ",", "\n", header, "", ""
        )
    else:
        rows = np.transpose([z, z, z_helio, 0 * z, magnitudes - 19, errors])
        np.savetxt(table, rows, header="name zcmb zhel dz mb dmb x1", comments="#")
    if name == "Dovekie":
        np.savez(matrix, nsn=[12], cov=np.linalg.inv(total)[np.triu_indices(12)].astype("f4"))
    else:
        np.savetxt(matrix, np.append(12, systematics))
    original = next(
        c for c in vars(supernova_releases).values() if getattr(c, "files", 0) == release
    )
    pinned = [
        f._replace(digest=hashlib.sha256((tmp_path / f.path).read_bytes()).hexdigest())
        for f in release
    ]
    small_release = original._replace(table=pinned[0], covariance=pinned[1])
    entry = DATASETS[name]._replace(
        load_data=lambda directory, _: small_release.load_data(
            directory, DataSetSettings(z_min=0.3)
        )
    )
    problem, row_mask = sw.load_problem("owaCDM", entry, datadir=tmp_path), z > 0.3
    expected = compute_dense_chi2(
        (magnitudes - compute_moduli(z, z_helio))[row_mask], total[np.ix_(row_mask, row_mask)], True
    )
    actual = problem.chi2_parts([POINT[each] for each in problem.names])[name]
    assert (actual, problem.n_data) == (pytest.approx(expected, rel=1e-7), row_mask.sum())
    with pytest.raises(sw.InputError, match="13"):
        small_release.read_matrix(matrix, 13)


def test_sdss_matches_release_files(data_directory):
    directory, r_d, expected = data_directory / "bao_data", compute_r_drag(), 0
    for stem in ("sdss_DR12_LRG_BAO_DMDH", "sdss_DR16_LRG_BAO_DMDH", "sdss_DR16_QSO_BAO_DMDH"):
        (path,) = directory.glob(f"{stem}.[dt]?t")
        z, values = np.loadtxt(path, usecols=(0, 1)).T
        model = np.where(np.arange(len(z)) % 2, E_SQUARED(z) ** -0.5, compute_distances(z))
        covariance = np.loadtxt(directory / f"{stem}_covtot.txt")
        expected += compute_dense_chi2(HUBBLE_LENGTH / r_d * model - values, covariance)
    assert compute_dataset_chi2("SDSS_DR16") == pytest.approx(expected, rel=2e-5)
    z, values = np.loadtxt(directory / "sdss_DR12Consensus_bao.dat", usecols=(0, 1)).T
    rates = 100 * POINT["h"] * np.sqrt(E_SQUARED(z)) * r_d / 147.78
    model = np.where(np.arange(6) % 2, rates, HUBBLE_LENGTH * compute_distances(z) * 147.78 / r_d)
    covariance = np.loadtxt(directory / "BAO_consensus_covtot_dM_Hz.txt")
    assert compute_dataset_chi2("SDSS_DR12") == pytest.approx(
        compute_dense_chi2(model - values, covariance), rel=1e-8
    )


def test_chronometers_match_release_tables(data_directory):
    def compute_residuals(name):
        z, values, errors = np.loadtxt(
            data_directory / "chronometers" / name,
            usecols=(0, 1, 2),
        ).T
        return z, values, errors, 100 * POINT["h"] * np.sqrt(E_SQUARED(z)) - values

    *_, errors, residuals = compute_residuals("HDiagramCompilacion-data_31.txt")
    assert compute_dataset_chi2("HD") == pytest.approx(np.sum((residuals / errors) ** 2), rel=1e-9)
    z, values, errors, residuals = compute_residuals("HzTable_MM_BC03.dat")
    grid, imf, _, _, model = np.loadtxt(data_directory / "chronometers/data_MM20.dat").T
    shifts = np.array([np.interp(z, grid, each) * values / 100 for each in (imf, model)])
    expected = compute_dense_chi2(residuals, np.diag(errors**2) + shifts.T @ shifts)
    assert compute_dataset_chi2("HD23") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "table", "blocks"),
    [
        ("fs8", "gold2018/fs8Diagram.txt", {12: "Cij_WiggleZ.txt", 18: "Cij_SDSS.txt"}),
        ("fs8_63", "kp2018/Growth_tableII.txt", {9: "Cij_WiggleZ.txt"}),
    ],
)
def test_growth_data_match_release_tables(data_directory, name, table, blocks):
    path = data_directory / "growth" / table
    z, values, errors, fiducial_densities = np.loadtxt(path).T
    covariance = np.diag(errors**2)
    for start_index, file in blocks.items():
        block = np.loadtxt(path.with_name(file))
        covariance[
            start_index : start_index + len(block), start_index : start_index + len(block)
        ] = block
    model, fiducial = compute_observables("owaCDM", [POINT], growth_z=z)["growth"][:, 0], []
    for each, Om in zip(z, fiducial_densities, strict=True):
        flat = partial(lambda t, Om: Om * (1 + t) ** 3 + 1 - Om, Om=Om)
        fiducial.append(flat(each) ** 0.5 * reference.compute_transverse_distance(each, flat))
    corrected = model * fiducial / (np.sqrt(E_SQUARED(z)) * compute_distances(z))
    assert compute_dataset_chi2(name) == pytest.approx(
        compute_dense_chi2(corrected - values, covariance), rel=2e-5
    )
    uncorrected_chi2 = compute_dataset_chi2(name, fiducial_correction=False, diagonal=True)
    assert uncorrected_chi2 == pytest.approx(
        np.sum((model - values) ** 2 / covariance.diagonal()), rel=2e-5
    )


@pytest.mark.parametrize(
    ("datasets", "name", "value", "error"),
    [
        ("DESI_DR2+BBN", "h", 0.6851, 0.0058),
        ("DESI_DR2+BBN", "Obh2", 0.02218, 0.00055),
        ("Planck2018", "Om", 0.3166, 0.0084),
        ("CMB", "h", 0.6726, 0.0056),
        ("SH0ES", "h", 0.7304, 0.0104),
        ("HD", "h", 0.682, 0.031),
    ],
)
def test_constraints_match_published_values(datasets, name, value, error):
    """DESI DR2, Planck 2018, and SimpleMC's HD once its offset is removed."""
    result = sw.fit(sw.load_problem("LCDM", datasets), seed=1)
    assert result.best_fit[name] == pytest.approx(value, abs=0.1 * error)
    assert result.errors[name] == pytest.approx(error, rel=0.06)
    assert ("prior_Obh2" in result.chi2_parts) == (datasets in ("SH0ES", "HD"))


@pytest.mark.parametrize(
    "name", [*MODELS, *(model.name for model in NUMBERED_EXAMPLES.values()), "Binned20"]
)
def test_compressed_supernovae_match_dense_chi2_near_minimum(data_directory, monkeypatch, name):
    """The points are those within Δχ² = 100 that a population visits, over the whole bounds."""
    compressed = sw.load_problem(name, "PantheonPlus")
    result = sw.fit(compressed, "ga", seed=1, max_evaluations=6000, compute_errors=False)
    near_minimum_points = result.trail.points[result.trail.chi2 < result.chi2 + 100][:2000:10]
    monkeypatch.setattr(native_builder, "compress_supernovae", lambda data, *_: data)
    dense = sw.load_problem(name, "PantheonPlus")
    assert len(near_minimum_points) > 50
    assert compressed.terms[0].rows < 300 < dense.terms[0].rows
    # Compression is accurate to 1e-3. The error grows if a negative density brings E² near zero.
    tolerance = 1e-3 if "Density" in name else 2e-5
    assert compressed.chi2(near_minimum_points) == pytest.approx(
        dense.chi2(near_minimum_points), abs=tolerance
    )


@pytest.mark.parametrize(
    ("model", "datasets", "options", "message"),
    [
        ("LCDM", "Union3+Dovekie", {}, "share objects"),
        ("LCDM", "PantheonPlusSH0ES+SH0ES", {}, "share objects"),
        ("LCDM", "SH0ES+RiessH0_21", {}, "share objects"),
        ("LCDM", "CMB+Planck2018", {}, "share objects"),
        ("LCDM", "DESI+desi", {"allow_overlap": True}, "listed twice"),
        ("LCDM", "DESI+CMB", {"prefact": "pre"}, "CMB measures h or r_d"),
        ("nuLCDM", "Planck2018", {}, "only for mnu = 0.06"),
        ("LCDM", "HD", {"dataset_options": {"HD": {"step_z": 1}}}, "unknown key"),
    ],
)
def test_invalid_dataset_configuration_is_rejected(model, datasets, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, datasets, **options)


def test_allow_overlap_accepts_overlapping_datasets():
    assert sw.load_problem("LCDM", "DESI+DESI_DR2", allow_overlap=True).n_data == 25


def test_datasets_determine_free_parameters():
    assert sw.load_problem("LCDM", "DESI+HD+fs8", prefact="pre").names == ("Om", "Pr", "h", "s8")
    assert "s8" not in sw.load_problem("LCDM", "fs8", varys8=False).names


@pytest.mark.parametrize("name", BUILTIN_DATASETS)
def test_builtin_dataset_fit_has_plausible_chi2(name):
    result = sw.fit(sw.load_problem("LCDM", name), seed=1)
    assert result.converged
    assert result.chi2 < 1.2 * result.n_data


def test_cache_tolerates_corruption_and_concurrent_writers(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path))
    computed_keys, values = [], np.arange(300_000.0)

    def load_values(key="one"):
        return cache.load_or_compute_arrays(
            key, lambda: computed_keys.append(key) or {"values": values}
        )["values"]

    with ThreadPoolExecutor(4) as pool:
        assert all((each == values).all() for each in pool.map(lambda _: load_values(), range(8)))
    (path,) = (tmp_path / "prepared").iterdir()
    computed_keys.clear()
    assert ((load_values() == values).all(), computed_keys) == (True, [])
    for corrupt_bytes in (lambda b: b[:1000], lambda b: b[:5000] + b"x" + b[5001:], lambda b: b""):
        path.write_bytes(corrupt_bytes(path.read_bytes()))
        assert (load_values() == values).all()
    np.savez(path, values=np.array([os.system], dtype=object))
    assert ((load_values() == values).all(), len(computed_keys)) == (True, 4)


def test_list_prints_models_datasets_and_citations(capsys):
    assert cli.main(["list"]) == 0
    output = capsys.readouterr().out
    assert not [name for name in (*MODELS, *DATASETS, "peoa", "2503.14738") if name not in output]


@pytest.mark.usefixtures("temporary_working_directory")
def test_init_writes_runnable_file_without_overwriting(capsys):
    assert cli.main([]) == 2
    assert "simplemc-swarm init" in capsys.readouterr().err
    assert [cli.main(["init"]), cli.main(["init"])] == [0, 2]
    assert cli.main(["--set", "custom.analyzername=auto"]) == 0
    assert len(list(Path("chains").glob("*.html"))) == 1

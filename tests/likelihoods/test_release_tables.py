"""Unmodified release files reproduce the χ² of the built-in data sets and of Cobaya."""

import numpy as np
import pytest
from astropy.table import Table

import simplemc_swarm as sw

pytestmark = pytest.mark.usefixtures("temporary_working_directory")
SUPERNOVA_OPTIONS = {"fn": "distance_mod", "free_offset": True}
POINT = {"Om": 0.31, "Obh2": 0.0222, "h": 0.68, "w": -0.9, "s8": 0.8}


def compute_chi2(datasets, model="wCDM", **keys):
    options = {datasets: {k: str(v) if "path" in k else v for k, v in keys.items()}} if keys else {}
    problem = sw.load_problem(model, datasets, dataset_options=options)
    return problem.chi2_parts([POINT[name] for name in problem.names])[datasets]


RELEASES = {
    "DESI": ("bao_data/desi_2024_gaussian_bao_ALL_GCcomb_", "mean.txt", "cov.txt", {"fn": "bao"}),
    "DESI_DR2": (
        "bao_data/desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb_",
        "mean.txt",
        "cov.txt",
        {"fn": "bao"},
    ),
    "SDSS_DR12": (
        "bao_data/",
        "sdss_DR12Consensus_bao.dat",
        "BAO_consensus_covtot_dM_Hz.txt",
        {"fn": "bao", "rd_fid": 147.78},
    ),
    "Union3": ("sn_data/Union3/", "lcparam_full.txt", "mag_covmat.txt", SUPERNOVA_OPTIONS),
    "BPantheon": (
        "sn_data/Pantheon/Binned_data/",
        "lcparam_DS17f.txt",
        "sys_DS17f.txt",
        SUPERNOVA_OPTIONS | {"add_errors": True},
    ),
    "Dovekie": (
        "sn_data/DES-Dovekie/",
        "DES-Dovekie_HD.csv",
        "covtot_inv_000.npz",
        SUPERNOVA_OPTIONS | {"columns": "zHD, MU"},
    ),
    "PantheonPlus": (
        "sn_data/PantheonPlus/Pantheon+SH0ES",
        ".dat",
        "_STAT+SYS.cov",
        SUPERNOVA_OPTIONS | {"columns": "zHD, m_b_corr", "z_min": 0.01},
    ),
    "HD": ("simplemc/HDiagramCompilacion-", "data_31.txt", "cov_31.txt", {"fn": "h"}),
}


@pytest.mark.parametrize("name", RELEASES)
def test_release_read_as_user_table_matches_builtin_dataset(data_directory, name):
    stem, table, matrix, keys = RELEASES[name]
    paths = {
        "path_to_data": data_directory / (stem + table),
        "path_to_cov": data_directory / (stem + matrix),
    }
    assert compute_chi2("mine", **paths, **keys) == pytest.approx(compute_chi2(name), abs=2e-3)


def test_full_sdss_likelihood_matches_cobaya(data_directory):
    from cobaya import get_model

    from tools.against_cobaya import as_if_installed

    shared_components = [
        "sdss_dr7_mgs",
        "sdss_dr16_bao_elg",
        "sdss_dr16_baoplus_lyauto",
        "sdss_dr16_baoplus_lyxqso",
    ]
    specific_components = {
        "SDSS_DR16_full": ["sdss_dr16_baoplus_lrg", "sdss_dr16_baoplus_qso"],
        "SDSS_DR16_BAO": [
            "sdss_dr12_lrg_bao_dmdh",
            "sdss_dr16_lrg_bao_dmdh",
            "sdss_dr16_qso_bao_dmdh",
        ],
    }
    free_parameters = {name: {"prior": {"min": 0, "max": 100}} for name in ("H0", "omch2")}
    likelihoods = {
        f"bao.{n}": {"path": str(data_directory)}
        for names in (shared_components, *specific_components.values())
        for n in names
    }
    params = free_parameters | {"ombh2": 0.0222, "As": 2.1e-9, "sigma8": None, "omegam": None}
    model = as_if_installed(get_model)(
        {"theory": {"camb": {"path": "global"}}, "likelihood": likelihoods, "params": params},
        debug=50,
    )
    chi2_differences = {name: [] for name in specific_components}
    for point in (
        {"H0": 67.5, "omch2": 0.12},
        {"H0": 70, "omch2": 0.118},
        {"H0": 66, "omch2": 0.125},
    ):
        log_likelihoods, derived = model.loglikes(point, as_dict=True)
        values = {
            "Om": derived["omegam"],
            "Obh2": 0.0222,
            "h": point["H0"] / 100,
            "s8": derived["sigma8"],
        }
        for name, parts in specific_components.items():
            problem = sw.load_problem("LCDM", name)
            actual = problem.chi2_parts([values[key] for key in problem.names])[name]
            chi2_differences[name].append(
                actual
                + 2 * sum(log_likelihoods[f"bao.{part}"] for part in shared_components + parts)
            )
    # The tables' constants differ, and CAMB's growth depends a little on scale.
    assert np.ptp(chi2_differences["SDSS_DR16_BAO"]) < 0.02
    assert np.ptp(chi2_differences["SDSS_DR16_full"]) < 0.15


@pytest.mark.usefixtures("data_directory")
def test_des_y6_matches_published_distance():
    """D_M / r_d = 19.51 ± 0.41 (arXiv:2402.10696)."""
    derived = {"d": (lambda DM_over_rd: DM_over_rd, 0.851)}
    problem = sw.load_problem(
        "LCDM", "DES_Y6_BAO", prefact="pre", parameters={"Om": 0.3}, derived=derived
    )
    estimate = sw.sample(problem, "importance", seed=1)["d"]
    assert (estimate.value, estimate.error) == pytest.approx((19.51, 0.41), abs=0.06)


def test_lcdm_derived_constraints_are_asymmetric_and_require_lcdm():
    problem = sw.load_problem("LCDM", "KiDS_Legacy+TDCOSMO", parameters={"Om": 0.3, "Obh2": 0.022})
    assert problem.chi2([[0.755, 0.831], [0.683, 0.794]]) == pytest.approx([2, 2])
    with pytest.raises(sw.InputError, match=r"S8 = normal 0\.776 0\.017"):
        sw.load_problem("wCDM", "DES_Y3")
    with pytest.raises(sw.InputError, match="share objects"):
        sw.load_problem("LCDM", "H0DN+SH0ES")


ROWS = [(0.2, 80.3, 5.0), (0.45, 83.9, 6.0), (0.8, 115.6, 8.0)]


@pytest.mark.parametrize("name", ["a.tex", "a.ecsv", "a.fits", "a.mrt", "pm.tex"])
def test_journal_formats_are_parsed(name):
    np.savetxt("plain.txt", ROWS)
    table = Table(rows=ROWS, names=("z", "H", "e_H"))
    if name == "pm.tex":
        table = Table(rows=[(z, rf"${h} \pm {e}$") for z, h, e in ROWS], names=("$z$", "$H(z)$"))
    table.write(name, format="ascii.mrt" if name == "a.mrt" else None)
    assert compute_chi2("t", fn="h", path_to_data=name) == compute_chi2(
        "t", fn="h", path_to_data="plain.txt"
    )


def test_snana_key_lines_are_skipped(tmp_path):
    rows = "".join(f"SN: a{z} {z} {mu} 0.1\n" for z, mu in ((0.1, 38.3), (0.5, 42.3), (1.0, 44.1)))
    (tmp_path / "sn.FITRES").write_text(f"NVAR: 4\nVARNAMES: CID zHD MU MUERR\n\n{rows}")
    np.savetxt("plain.txt", [(0.1, 38.3, 0.1), (0.5, 42.3, 0.1), (1.0, 44.1, 0.1)])
    assert compute_chi2("t", path_to_data="sn.FITRES", **SUPERNOVA_OPTIONS) == compute_chi2(
        "t", path_to_data="plain.txt", **SUPERNOVA_OPTIONS
    )


def test_wide_bao_table_matches_desi(tmp_path):
    (tmp_path / "wide.csv").write_text(
        "tracer,z,D_V/r_d,err,D_M/r_d,err,D_H/r_d,err,r\n"
        "BGS,0.295,7.94168,0.076092,-,-,-,-,-\n"
        "LRG1,0.51,-,-,13.5876,0.168367,21.8629,0.428868,-0.451565\n"
    )
    assert compute_chi2("t", fn="bao", path_to_data="wide.csv") == pytest.approx(
        compute_chi2("DESI_DR2", z_max=0.6)
    )


@pytest.mark.parametrize(
    ("label", "value", "model"),
    [
        ("F_AP", 1.03, lambda p: p("DM") / p("DH")),
        ("rs_over_DV", 0.05, lambda p: 1 / p("DV_over_rd")),
        ("bao_Hz_rs", 16000, lambda p: 299792.458 / p("DH_over_rd")),
        ("f_sigma8", 0.43, lambda p: p("fs8")),
    ],
)
def test_cobaya_quantity_labels_are_parsed(tmp_path, label, value, model):
    (tmp_path / "t.txt").write_text(f"0.8 {value} {value / 30} {label}\n")
    problem = sw.load_problem("wCDM", "DESI+fs8")
    expected = model(lambda name: problem.predict(name, 0.8, list(POINT.values())))
    assert compute_chi2("t", fn="bao", path_to_data="t.txt") == pytest.approx(
        (30 * (expected / value - 1)) ** 2, rel=1e-3
    )


@pytest.mark.parametrize("packed", ["upper", "lower"])
def test_packed_triangle_requires_packed_key(packed):
    matrix = np.diag([25.0, 36, 64]) + np.array([[0, 3, 1], [3, 0, 7], [1, 7, 0]])
    np.savetxt("h.txt", ROWS)
    np.savetxt("whole.txt", matrix, header="3 3", comments="")
    np.savetxt("half.txt", matrix[(np.triu_indices if packed == "upper" else np.tril_indices)(3)])
    keys = {"fn": "h", "path_to_data": "h.txt"}
    assert compute_chi2("t", path_to_cov="half.txt", packed=packed, **keys) == compute_chi2(
        "t", path_to_cov="whole.txt", **keys
    )
    with pytest.raises(sw.InputError, match="packed = upper or lower"):
        compute_chi2("t", path_to_cov="half.txt", **keys)


def test_systematics_rounding_tolerance_includes_statistical_errors():
    np.savetxt("h.txt", ROWS)
    np.savetxt("sys.txt", [[1e-8, 3e-8, 0], [0, 1e-8, 0], [0, 0, 1e-8]])
    keys = {"fn": "h", "path_to_data": "h.txt"}
    assert compute_chi2("t", path_to_cov="sys.txt", add_errors=True, **keys) == pytest.approx(
        compute_chi2("t", **keys)
    )


def test_hard_prior_may_exclude_start_point():
    likelihoods = [
        lambda H0: ((H0 - 73) / 1.5) ** 2,
        sw.define_likelihood("cut", chi2=lambda H0: np.where(H0 > 71, 0, np.inf)),
    ]
    problem = sw.load_problem("LCDM", likelihoods, parameters={"Om": 0.3, "Obh2": 0.022})
    assert sw.fit(problem, seed=1).best_fit["h"] == pytest.approx(0.73, abs=1e-4)


def test_distance_priors_are_consistent_with_planck_mean():
    """The fitting formula for z* would put l_A at least 1.1σ off."""
    problem = sw.load_problem("LCDM", "Planck2018")
    assert problem.chi2_parts([0.3166, 0.02236, 0.6727])["Planck2018"] < 1.1**2


@pytest.mark.parametrize(
    "text",
    [
        "z, DV/rd, DM/rd, DH/rd, r\n0.3, 8 ± 0.1, -, -, -\n0.5, -, 13.5 ± 0.2, 22 ± 0.4, -0.4",
        "z DV/rd DM/rd DH/rd r\n0.3 8±0.1 - - -\n0.5 - 13.5 +/- 0.2 22±0.4 -0.4",
    ],
)
def test_bao_values_accept_inline_errors(tmp_path, text):
    plain = "z,DV/rd,err,DM/rd,err,DH/rd,err,r\n0.3,8,0.1,-,-,-,-,-\n0.5,-,-,13.5,0.2,22,0.4,-0.4"
    problems = []
    for index, content in enumerate((text, plain)):
        (path := tmp_path / f"{index}.txt").write_text(content, encoding="utf-8")
        problems.append(sw.load_problem("LCDM", "generic", path_to_data=path, fn="bao"))
    assert problems[0].chi2(problems[0].start) == problems[1].chi2(problems[1].start)
    assert (
        "3 values of DV/rd, DM/rd, DH/rd, correlated by r, in 2 rows" in problems[0].terms[0].note
    )


@pytest.mark.parametrize("header", ["", "z H\n", "z H err\n", "z H ± err\n"])
def test_hubble_rate_accepts_inline_error(tmp_path, header):
    (path := tmp_path / "h.txt").write_text(f"{header}0.5 90 ± 5\n1.5 160 ± 12", encoding="utf-8")
    problem = sw.load_problem("LCDM", "generic", path_to_data=path, fn="h")
    residuals = (problem.predict("H", [0.5, 1.5], problem.start) - [90, 160]) / [5, 12]
    assert problem.chi2_parts(problem.start)["generic"] == pytest.approx(residuals @ residuals)

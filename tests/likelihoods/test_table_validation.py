"""Validation of the columns, BAO codes, matrix and keys of user tables."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import quad

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.options import DataSetSettings
from simplemc_swarm.likelihoods.user.table_dataset import define_table_dataset

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

Z = np.array([0.1, 0.3, 0.5, 0.8, 1.2, 1.9])
Z_HELIO = Z + np.array([2, -2, 1, -1, 2, -2]) * 1e-3
E = np.sqrt(0.3 * (1 + Z) ** 3 + 0.7)
D = np.array([quad(lambda u: (0.3 * (1 + u) ** 3 + 0.7) ** -0.5, 0, z)[0] for z in Z])
PULLS = np.array([0.5, -1.2, 0.8, 1.5, -0.3, -0.9])
CORRELATION = 0.4 ** abs(np.subtract.outer(range(6), range(6)))
#: χ² of those pulls, if they are independent and if they are correlated.
INDEPENDENT_CHI2, CORRELATED_CHI2 = PULLS @ PULLS, PULLS @ np.linalg.solve(CORRELATION, PULLS)

H_ERROR = np.array([3.0, 4, 5, 6, 8, 12])
H = 70 * E + PULLS * H_ERROR
H_COVARIANCE = CORRELATION * np.outer(H_ERROR, H_ERROR)
MU_ERROR = np.array([0.1, 0.09, 0.1, 0.12, 0.14, 0.18])
MU = 5 * np.log10((1 + Z_HELIO) * D * 299792.458 / 70) + 25 + PULLS * MU_ERROR
MU_COVARIANCE = CORRELATION * np.outer(MU_ERROR, MU_ERROR)
LENGTHS = {
    "DV": 30 * np.cbrt(Z * D**2 / E),
    "DM": 30 * D,
    "DH": 30 / E,
    "DA": 30 * D / (1 + Z),
}
BAO_ERROR = np.full(6, 0.2)
SUPERNOVA_OPTIONS = {"fn": "distance_mod"}


def write_table(header, columns, separator=" "):
    rows = (separator.join(map(str, row)) for row in zip(*columns, strict=True))
    Path("t.txt").write_text("\n".join([header, *rows]), encoding="utf-8")


def load_table(header, table, matrix_values=None, **keys):
    write_table(header, table, "," if "," in header else " ")
    if matrix_values is not None:
        np.savetxt(keys.setdefault("path_to_cov", "c.txt"), matrix_values)
    options = {"t": {"path_to_data": "t.txt", "fn": "h", **keys}}
    prefact = "pre" if keys.get("fn") == "bao" else None
    return sw.load_problem("noradLCDM", "t", dataset_options=options, prefact=prefact)


def compute_approx_chi2(*arguments, **keys):
    problem, point = load_table(*arguments, **keys), {"Om": 0.3, "h": 0.7, "Pr": 30.0}
    values = [point.get(*pair) for pair in zip(problem.names, problem.start, strict=True)]
    return pytest.approx(problem.chi2_parts(values)["t"], rel=1e-5)


def build_bao_values(quantities):
    return np.array([LENGTHS[each][i] for i, each in enumerate(quantities)]) + PULLS * BAO_ERROR


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("H z err", (H, Z, H_ERROR)),
        ("z ΔH H", (Z, H_ERROR, H)),
        ("# sigma_H H(z) redshift", (H_ERROR, H, Z)),
        ("# z error H [km/s/Mpc]", (Z, H_ERROR, H)),
        ("# z error H\n# from our survey of 2024", (Z, H_ERROR, H)),
        ("z,error,H\n-,km/s/Mpc,km/s/Mpc", (Z, H_ERROR, H)),
        ("id,z,z_err,H,H_err", (range(6), Z, Z / 100, H, H_ERROR)),
        ("H(z) data points", (Z, H, H_ERROR)),
        ("a b c", (Z, H, H_ERROR)),
        ("zhel H e", (Z, H, H_ERROR)),
        ("# z H", (Z, H, H_ERROR)),
    ],
)
def test_header_overrides_column_order(header, columns):
    assert compute_approx_chi2(header, columns) == INDEPENDENT_CHI2


def test_header_selects_columns_for_every_table_type():
    labels = ["DM", "DH"] * 3
    assert (
        compute_approx_chi2(
            "quantity err value z", (labels, BAO_ERROR, build_bao_values(labels), Z), fn="bao"
        )
        == INDEPENDENT_CHI2
    )
    assert (
        compute_approx_chi2("dmu mu zhel zcmb", (MU_ERROR, MU, Z_HELIO, Z), **SUPERNOVA_OPTIONS)
        == INDEPENDENT_CHI2
    )
    assert (
        compute_approx_chi2("z DM DM_err", (Z, MU, MU_ERROR), **SUPERNOVA_OPTIONS)
        == compute_approx_chi2("", (Z, MU, MU_ERROR), **SUPERNOVA_OPTIONS).expected
    )
    Path("f.py").write_text("def rate(z, H):\n    return H")
    assert compute_approx_chi2("dy y z", (H_ERROR, H, Z), fn="f.py:rate") == INDEPENDENT_CHI2
    line = sw.define_model(curve=lambda x, m: m * x, parameters={"m": (0, 9)})
    y = 2 * Z + PULLS * MU_ERROR
    for header, columns in (("dy y x", (MU_ERROR, y, Z)), ("sigma mass err", (Z, y, MU_ERROR))):
        write_table(header, columns)
        problem = sw.load_problem(line, "generic", path_to_data="t.txt")
        assert problem.chi2([2.0]) == pytest.approx(INDEPENDENT_CHI2)
    growth = [
        load_table(header, columns, fn="fs8")
        for header, columns in (("", (Z, E / 5, Z / 9)), ("err fσ8 z", (Z / 9, E / 5, Z)))
    ]
    assert growth[0].chi2(growth[0].start) == growth[1].chi2(growth[0].start)


@pytest.mark.parametrize(
    ("header", "columns", "keys"),
    [
        ("z H stat sys", (Z, H, H_ERROR, H_ERROR), {}),
        ("z H z_err", (Z, H, Z / 100), {}),
        ("a H err", (1 / (1 + Z), H, H_ERROR), {}),
        ("rate z spread", (H, Z, H_ERROR), {}),
        ("# z error H", (Z, H_ERROR, H, ["Moresco"] * 6), {}),
        ("z f err", (Z, E / 2, MU_ERROR), {"fn": "fs8"}),
        ("z f err fs8", (Z, E / 2, MU_ERROR, E / 5), {"fn": "fs8"}),
        ("zHD zCMB mu err", (Z, Z, MU, MU_ERROR), SUPERNOVA_OPTIONS),
        ("z mb dmb x1", (Z, MU, MU_ERROR, PULLS), SUPERNOVA_OPTIONS),
        ("", (Z, Z_HELIO, MU), SUPERNOVA_OPTIONS | {"free_offset": True}),
    ],
)
def test_ambiguous_columns_require_columns_key(header, columns, keys):
    with pytest.raises(sw.InputError, match="with the key columns"):
        load_table(header, columns, **keys)


@pytest.mark.parametrize("columns", [None, "zcmb, mu", "zcmb, mu, zhel", "2, 4, -, 3"])
def test_zhel_is_read_as_heliocentric_redshift(columns):
    table = "name,zcmb,zhel,mu", (["sn"] * 6, Z, Z_HELIO, MU)
    assert (
        compute_approx_chi2(*table, MU_COVARIANCE, columns=columns, **SUPERNOVA_OPTIONS)
        == CORRELATED_CHI2
    )


def test_zhel_is_detected_despite_extra_header_name_and_can_be_disabled():
    table = "#zcmb zhel mb dmb biascor", (Z, Z_HELIO, MU, MU_ERROR)
    assert compute_approx_chi2(*table, columns="1, 3, 4", **SUPERNOVA_OPTIONS) == INDEPENDENT_CHI2
    shifted = PULLS + 5 * np.log10((1 + Z_HELIO) / (1 + Z)) / MU_ERROR
    assert (
        compute_approx_chi2(*table, columns="1, 3, 4, -", **SUPERNOVA_OPTIONS) == shifted @ shifted
    )


@pytest.mark.parametrize(
    ("z_helio", "columns", "message"),
    [
        (Z_HELIO, None, "the third is σ"),
        (Z_HELIO, "1, 2, 3", "heliocentric redshift comes after"),
        (3e5 * Z_HELIO, "1, 3, 4", "too far from z"),
    ],
)
def test_misused_zhel_column_is_rejected(z_helio, columns, message):
    table = (Z, z_helio, MU, MU_ERROR if columns else ["a"] * 6)
    with pytest.raises(sw.InputError, match=message):
        load_table("zcmb zhel mu s", table, columns=columns, **SUPERNOVA_OPTIONS)


@pytest.mark.parametrize(
    ("codes", "numbers", "quantities"),
    [
        ("SimpleMC", [3, 4, 5], ["DV", "DM", "DH"]),
        ("montepython", [3.0, 5.0, 6.0], ["DV", "DA", "DH"]),
        ("1 DA_over_rd, 0: D_V/r_d, 5=DM", [5, 0, 1], ["DM", "DV", "DA"]),
    ],
)
def test_numeric_bao_codes_require_and_follow_codes_key(codes, numbers, quantities):
    table = Z, build_bao_values(quantities * 2), BAO_ERROR, numbers * 2
    assert compute_approx_chi2("", table, fn="bao", codes=codes) == INDEPENDENT_CHI2
    with pytest.raises(sw.InputError, match=r"line 2: programs differ.*codes = simplemc"):
        load_table("", table, fn="bao")


@pytest.mark.parametrize(
    ("label", "codes", "message"),
    [
        (4, "montepython", "line 2: with codes = montepython, 4 is none of"),
        (4, "4 DM, 4 DH", "'4 DH' must be a new number"),
        (4, "cobaya", "simplemc"),
        ("DM", "simplemc", "remove codes"),
    ],
)
def test_invalid_bao_codes_are_rejected(label, codes, message):
    with pytest.raises(sw.InputError, match=message):
        load_table("", (Z, LENGTHS["DM"], BAO_ERROR, [label] * 6), fn="bao", codes=codes)


@pytest.mark.parametrize("quantity", ["DV", "DM", "DH", "DA"])
def test_bao_lengths_in_wrong_units_are_rejected(quantity):
    def load_scaled_lengths(factor):
        lengths = factor * LENGTHS[quantity]
        return load_table("", (Z, lengths, lengths / 50, [f"{quantity}_over_rs"] * 6), fn="bao")

    assert load_scaled_lengths(0.5).n_data == load_scaled_lengths(2).n_data == 6
    for factor in (147, 0.147):
        with pytest.raises(sw.InputError, match="must be divided by r_d"):
            load_scaled_lengths(factor)


def test_hubble_rate_in_wrong_units_is_rejected():
    with pytest.raises(sw.InputError, match="km/s/Mpc"):
        load_table("", (Z, E, E / 20))


def test_declared_matrix_type_gives_expected_chi2():
    table, inverse = (Z, H, H_ERROR), np.linalg.inv(H_COVARIANCE)
    assert compute_approx_chi2("", table, inverse, matrix="inverse") == CORRELATED_CHI2
    assert compute_approx_chi2("", table[:2], inverse, matrix="inverse") == CORRELATED_CHI2
    assert (
        compute_approx_chi2("", table, inverse, matrix="inverse", diagonal=True) == INDEPENDENT_CHI2
    )
    assert compute_approx_chi2("", table, CORRELATION, matrix="correlation") == CORRELATED_CHI2
    summed = PULLS @ np.linalg.solve(CORRELATION + np.eye(6), PULLS)
    assert compute_approx_chi2("", table, inverse, matrix="inverse", add_errors=True) == summed
    unit = (Z, 70 * E + PULLS)
    assert (
        compute_approx_chi2("", unit, CORRELATION, matrix="covariance", path_to_cov="inv.txt")
        == CORRELATED_CHI2
    )


MU_INVERSE = np.linalg.inv(MU_COVARIANCE)


@pytest.mark.parametrize(
    ("table", "matrix_values", "keys", "message"),
    [
        ((Z, MU, MU_ERROR), MU_INVERSE, SUPERNOVA_OPTIONS, "inverse of c.txt matches"),
        (
            (Z, MU, MU_ERROR),
            MU_INVERSE,
            SUPERNOVA_OPTIONS | {"add_errors": True},
            "matrix = inverse",
        ),
        ((Z, H, H_ERROR), np.linalg.inv(H_COVARIANCE), {"add_errors": False}, "c.txt matches"),
        ((Z, H, H_ERROR), np.linalg.inv(H_COVARIANCE), {"columns": "1, 2"}, "c.txt matches"),
        ((Z, MU), MU_INVERSE, SUPERNOVA_OPTIONS, "too large for this table"),
        ((Z, MU, MU_ERROR), 200 * MU_COVARIANCE, SUPERNOVA_OPTIONS, "too large for this table"),
        ((Z, MU, MU_ERROR), np.diag(MU_ERROR), SUPERNOVA_OPTIONS, "a covariance has σ²"),
        ((Z, H), CORRELATION, {}, "looks like correlations"),
        ((Z, H), H_COVARIANCE, {"path_to_cov": "hzInvCov.txt"}, "named like an inverse"),
        ((Z, H), CORRELATION, {"matrix": "correlation"}, "needs a column of σ"),
        ((Z, H, H_ERROR), H_COVARIANCE, {"matrix": "correlation"}, "1 on the diagonal, not 9"),
    ],
)
def test_wrong_matrix_type_is_rejected(table, matrix_values, keys, message):
    with pytest.raises(sw.InputError, match=message):
        load_table("z value err" if len(table) == 3 else "", table, matrix_values, **keys)


def test_inverse_covariance_is_detected_from_title():
    np.savetxt("c.txt", np.linalg.inv(H_COVARIANCE), header="Inverse covariance")
    with pytest.raises(sw.InputError, match="says 'inverse cov'"):
        load_table("", (Z, H), path_to_cov="c.txt")


def test_valid_covariance_needs_no_matrix_key():
    assert (
        compute_approx_chi2("", (Z, H, H_ERROR), H_COVARIANCE, path_to_cov="from_fisher.txt")
        == CORRELATED_CHI2
    )
    assert (
        compute_approx_chi2("", (Z, H, H_ERROR / 4), H_COVARIANCE, path_to_cov="investigated.txt")
        == CORRELATED_CHI2
    )
    assert compute_approx_chi2("", (Z, H, 0 * Z), H_COVARIANCE) == CORRELATED_CHI2


@pytest.mark.parametrize("sigma", [0.1, 8.0])
def test_residual_validation_rejects_only_inverse_covariance(sigma):
    def build_validator(matrix_values, **keys):
        np.savetxt("c.txt", matrix_values)
        settings = DataSetSettings(path_to_data="t.txt", path_to_cov="c.txt", fn="h", **keys)
        return define_table_dataset("t", str, ()).load_data(None, settings).validate_residuals

    z, rng = np.linspace(0.1, 2, 20), np.random.default_rng(1)
    write_table("", (z, 70 + 60 * z))
    covariance = sigma**2 * 0.3 ** abs(np.subtract.outer(range(20), range(20)))
    validate_covariance, validate_inverse = (
        build_validator(covariance),
        build_validator(np.linalg.inv(covariance)),
    )
    for noise in rng.multivariate_normal(np.zeros(20), covariance, 30):
        # A noiseless forecast or a wrong model must not cause the matrix to be rejected.
        for residuals in (noise, 0 * noise, noise + (z**2 - 1) / sigma):
            validate_covariance(residuals)
        with pytest.raises(sw.InputError, match=r"20 residuals.*matrix = inverse"):
            validate_inverse(noise)
    assert build_validator(np.linalg.inv(covariance), matrix="covariance") is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"codes": "simplemc"}, "codes is for fn = bao"),
        ({"free_offset": True}, "free_offset is for"),
        ({"free_offset": True, "offset_sigma": 1, **SUPERNOVA_OPTIONS}, "keep one"),
        ({"matrix": "inverse"}, "matrix has no effect"),
        ({"diagonal": True}, "diagonal has no effect"),
        ({"add_errors": True}, "add_errors has no effect"),
        ({"matrix": "correlation", "add_errors": True, "path_to_cov": "c"}, "remove add_errors"),
        ({"columns": "1, 2, 3, -"}, "columns must name z, H, σ"),
        ({"fiducial_correction": False}, "fiducial_correction: unknown key"),
    ],
)
def test_inapplicable_key_is_rejected(keys, message):
    with pytest.raises(sw.InputError, match=message):
        load_table("", (Z, H, H_ERROR), **keys)

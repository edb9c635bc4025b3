"""Only the rows and columns in use are validated. VizieR's tables are read with their ReadMe."""

from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

Z = np.array([0.1, 0.3, 0.5, 0.8, 1.2, 1.9])
H = np.array([75.0, 77.5, 95.5, 119.0, 137.5, 187.0])
ERRORS = np.array([3.0, 4, 5, 6, 8, 12])
CORRELATIONS = 0.4 ** abs(np.subtract.outer(range(6), range(6)))
COVARIANCE = CORRELATIONS * np.outer(ERRORS, ERRORS)
ROWS = [f"{z},{value},{error}" for z, value, error in zip(Z, H, ERRORS, strict=True)]
INDEPENDENT = np.diag(ERRORS**2)


def load_table(lines, covariance=None, name="table.txt", **keys):
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    if covariance is not None:
        np.savetxt(keys.setdefault("path_to_cov", "matrix.txt"), covariance)
    options = {"table": {"path_to_data": name, "fn": "h", **keys}}
    return sw.load_problem("noradLCDM", "table", dataset_options=options)


def assert_chi2(problem, covariance, indices=range(6)):
    residuals = (H - 70 * np.sqrt(0.3 * (1 + Z) ** 3 + 0.7))[indices]
    expected = residuals @ np.linalg.solve(covariance[np.ix_(indices, indices)], residuals)
    assert problem.chi2_parts([0.3, 0.022, 0.7])["table"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("keys", [{"columns": "z, H"}, {"add_errors": False}])
@pytest.mark.parametrize("placeholder", ["0.0001", "0", "-9", "0.3", "999", "nan", "none", ""])
def test_unused_error_column_does_not_reject_the_covariance(placeholder, keys):
    lines = ["z,H,err", *(f"{z},{value},{placeholder}" for z, value in zip(Z, H, strict=True))]
    assert_chi2(load_table(lines, COVARIANCE, **keys), COVARIANCE)


def test_negligible_constant_error_column_is_a_placeholder():
    lines = [f"{z},{value},0.0001" for z, value in zip(Z, H, strict=True)]
    assert_chi2(load_table(lines, COVARIANCE), COVARIANCE)


def test_unused_constant_error_column_still_exposes_an_inverse():
    lines = ["z,H,err", *(f"{z},{value},5" for z, value in zip(Z, H, strict=True))]
    with pytest.raises(sw.InputError, match="matrix = inverse"):
        load_table(lines, np.linalg.inv(25 * CORRELATIONS), columns="z, H")


@pytest.mark.parametrize("cell", ["", "nan", "#N/A", "#DIV/0!", "see text", '"1,2"'])
@pytest.mark.parametrize("other_cell", ["", "0.5"])
def test_unused_last_column_may_hold_anything(cell, other_cell):
    lines = [f"{row},{cell if index == 0 else other_cell}" for index, row in enumerate(ROWS)]
    assert_chi2(load_table(["z,H,err,remark", *lines]), INDEPENDENT)


def test_first_row_with_mostly_text_is_not_a_title():
    lines = [f"a,b,c,d,{row},{'' if index == 0 else 'e'}" for index, row in enumerate(ROWS)]
    assert_chi2(load_table(lines), INDEPENDENT)


def test_decimal_commas_are_independent_of_unused_points():
    lines = [row.replace(",", ";").replace(".", ",") + ";1802.01505" for row in ROWS]
    assert_chi2(load_table(["z;H;err;arXiv", *lines]), INDEPENDENT)
    with pytest.raises(sw.InputError, match="'1,234' has a comma"):
        load_table(["z;H;err;weight", "8;1,234;90;0.5", "9;1,350;99;0.5"])


def test_decimal_comma_does_not_spill_into_an_empty_column():
    lines = [f"{row}," for row in ROWS]
    with pytest.raises(sw.InputError, match="line 8: it has 4 columns"):
        load_table(["z,H,err,remark", *lines, "2.0,190,4,5,"])


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ("-0.001,70,3,a", {"z_min": 0}),
        ("0.05,nan,3,a", {"z_min": 0.05}),
        ("9999,-9,-9,a", {"z_max": 2}),
        ("0.6,#N/A,,a", {"exclude": "0.55 < z < 0.7"}),
        ("none,none,0,b", {"exclude": "b"}),
    ],
)
@pytest.mark.parametrize("matrix", [None, "covariance", "correlation"])
def test_removed_row_is_not_validated(row, keys, matrix):
    lines = ["z,H,err,survey", *(f"{each},a" for each in ROWS)]
    lines.insert(3, row)
    valid = CORRELATIONS if matrix == "correlation" else COVARIANCE
    padded = np.insert(np.insert(valid, 2, np.nan, axis=0), 2, -1, axis=1)
    problem = load_table(lines, padded if matrix else None, matrix=matrix, **keys)
    assert_chi2(problem, COVARIANCE if matrix else INDEPENDENT)
    with pytest.raises(sw.InputError, match="line 4"):
        load_table(lines)


def test_cut_applies_to_the_covariance_and_not_its_inverse():
    problem = load_table(ROWS, np.linalg.inv(COVARIANCE), matrix="inverse", z_min=0.3)
    assert_chi2(problem, COVARIANCE, range(2, 6))


def test_error_after_a_cut_names_the_row_of_the_file():
    covariance = COVARIANCE.copy()
    covariance[4, 4] = -1
    with pytest.raises(sw.InputError, match=r"line 5 \(row 5, column 5\)"):
        load_table(ROWS, covariance, z_min=0.3)


def test_removed_row_of_a_wide_bao_table_is_not_validated():
    lines = ["z,DM/rd,err,DH/rd,err,r", "0.51,13.59,0.167,21.86,0.425,-0.459"]
    expected = load_table(lines, fn="bao")
    problem = load_table([*lines, "2.3,tbd,0,8.6,0.1,-99"], fn="bao", z_max=2)
    assert problem.chi2(problem.start) == pytest.approx(expected.chi2(expected.start))


def format_cds_description(name):
    rule = "-" * 80
    return [
        f"Byte-by-byte Description of file: {name}",
        rule,
        "   Bytes Format Units   Label     Explanations",
        rule,
        "   1-  3  F3.1  ---     z         Redshift",
        "   5-  9  F5.1  km/s/Mpc H        Expansion rate",
        "  11- 14  F4.1  km/s/Mpc e_H      Error of H",
        "  16- 19  I4    ---     Year      ? Year of publication",
        rule,
    ]


CDS_ROWS = [f"{z} {value:5} {error:4}" for z, value, error in zip(Z, H, ERRORS, strict=True)]


@pytest.mark.parametrize("readme_name", ["ReadMe", "ReadMe.txt"])
def test_cds_table_is_described_by_the_readme_in_its_directory(readme_name):
    Path("vizier").mkdir()
    with pytest.raises(sw.InputError, match=r"vizier.ReadMe"):
        load_table(CDS_ROWS, name="vizier/table2.dat", format="cds")
    Path("vizier", readme_name).write_text("\n".join(format_cds_description("table2.dat")))
    lines = [*CDS_ROWS, " ", ""]
    assert_chi2(load_table(lines, name="vizier/table2.dat", format="cds"), INDEPENDENT)


def test_cds_table_with_its_own_description_ignores_the_readme():
    Path("ReadMe").write_text("Notes on this project.")
    lines = [*format_cds_description("table.cds"), *CDS_ROWS]
    assert_chi2(load_table(lines, name="table.cds"), INDEPENDENT)


@pytest.mark.parametrize(
    ("title", "options", "expected"),
    [
        ("", {}, "absolute moduli, which measure h"),
        ("", {"z_max": 0.6}, "absolute moduli, which measure h"),
        ("My supernovae\n", {"free_offset": True}, "not read as data: line 1"),
        ("", {"free_offset": True}, None),
    ],
)
def test_inferred_reading_of_table_is_in_warnings(tmp_path, title, options, expected):
    path = tmp_path / "moduli.txt"
    path.write_text(title + "z mu err\n0.1 38.3 0.1\n0.3 41.0 0.1\n0.5 42.3 0.1\n1.0 44.1 0.1\n")
    options = {"table": {"fn": "distance_mod", "path_to_data": path, **options}}
    result = sw.fit(sw.load_problem("LCDM", "DESI_DR2+table", dataset_options=options), seed=1)
    notes = [warning for warning in result.warnings if warning.startswith("table: ")]
    assert [expected in note for note in notes] == ([True] if expected else [])
    assert result.notes == (
        [] if expected else ["table: 4 rows of moduli.txt; not read as data: line 1"]
    )

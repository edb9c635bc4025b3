"""Parsing of user tables and covariances in common text formats."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.files import covariances, tables

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

TABLE_TEXT = "0.1 69.5 3\n0.5 90 4.5\n0.5 85 6\n1.5 160 12\n"
COVARIANCE = "9 2 0 0\n2 20.25 5 0\n0 5 36 1\n0 0 1 144\n"
POINT = [0.3, 0.022, 0.7]


def load_table(text, covariance=None, **keys):
    Path("t.txt").write_bytes(text.encode())
    if covariance is not None:
        Path("c.txt").write_bytes(covariance.encode())
        keys["path_to_cov"] = "c.txt"
    options = {"mine": {"path_to_data": "t.txt", "fn": "h", **keys}}
    return sw.load_problem("noradLCDM", "mine", dataset_options=options)


def compute_chi2(*arguments, **keys):
    return load_table(*arguments, **keys).chi2_parts(POINT)["mine"]


def build_format_variants(original_text):
    return [
        original_text.replace(" ", ","),
        original_text.replace(" ", ", ").replace("\n", ",\n"),
        original_text.replace(" ", ";").replace(".", ","),
        original_text.replace(" ", "\t").replace("\n", "\r\n"),
        original_text.replace(" ", "   ").replace(".", ","),
        "\ufeff" + original_text.rstrip(),
        "My table, version 2\n\n" + original_text.replace("\n", "  # checked\n\n"),
        '"' + original_text.strip().replace(" ", '","').replace("\n", '"\n"') + '"',
    ]


def test_table_matches_dense_chi2():
    z, values, errors = np.loadtxt(TABLE_TEXT.splitlines()).T
    residuals = 70 * np.sqrt(0.3 * (1 + z) ** 3 + 0.7) - values
    matrix = np.loadtxt(COVARIANCE.splitlines())
    assert compute_chi2(TABLE_TEXT) == pytest.approx(np.sum((residuals / errors) ** 2))
    assert compute_chi2(TABLE_TEXT, COVARIANCE) == pytest.approx(
        residuals @ np.linalg.solve(matrix, residuals)
    )
    total = matrix + np.diag(errors**2)
    added = compute_chi2(TABLE_TEXT, COVARIANCE, add_errors=True)
    assert added == pytest.approx(residuals @ np.linalg.solve(total, residuals))


@pytest.mark.parametrize(
    "text",
    [
        *build_format_variants(TABLE_TEXT),
        "z H sigma\n" + TABLE_TEXT,
        "Chronometers 2024\n# z, H(z) [km/s/Mpc], error\n" + TABLE_TEXT.replace(" ", ","),
        "".join(reversed(TABLE_TEXT.splitlines(keepends=True))),
        "z H err source\n" + TABLE_TEXT.replace("\n", " Moresco\n"),
    ],
)
def test_table_format_variants_give_same_chi2(text):
    assert (compute_chi2(text), load_table(text).n_data) == (
        pytest.approx(compute_chi2(TABLE_TEXT), rel=1e-12),
        4,
    )


@pytest.mark.parametrize(
    "text",
    [*build_format_variants(COVARIANCE), "4\n" + COVARIANCE, "4\n" + COVARIANCE.replace(" ", "\n")],
)
def test_covariance_format_variants_give_same_chi2(text):
    assert compute_chi2(TABLE_TEXT, text) == compute_chi2(TABLE_TEXT, COVARIANCE)


def test_columns_are_selected_by_name_or_number():
    text = "id,err,z,H\n" + "".join(
        f"{i},{row[2]},{row[0]},{row[1]}\n"
        for i, row in enumerate(map(str.split, TABLE_TEXT.splitlines()))
    )
    assert (
        compute_chi2(text, columns="z, H, err")
        == compute_chi2(text, columns="3,4,2")
        == compute_chi2(TABLE_TEXT)
    )


@pytest.mark.parametrize(
    ("text", "covariance", "message"),
    [
        (TABLE_TEXT.replace("90", "nan"), None, "t.txt, line 2: column 2 has 'nan'"),
        (TABLE_TEXT.replace("69.5", "n/a"), None, "t.txt, line 1: column 2"),
        ("\n" + TABLE_TEXT.replace(" 6\n", " -6\n"), None, "t.txt, line 4: the error"),
        (TABLE_TEXT.replace(" 6\n", "\n"), None, "t.txt, line 3: it has 2 columns"),
        (
            TABLE_TEXT.replace(" ", ",").replace("85", ""),
            None,
            "line 3: column 2 has an empty cell",
        ),
        (TABLE_TEXT.replace("1.5", "#N/A"), None, "line 4: column 1 has '#N/A'"),
        ("z H variance\n" + TABLE_TEXT, None, "must be σ itself"),
        ("a,b,,69.5,3\na,b,0.5,90,4\na,b,0.6,90,4", None, "line 1: column 3 has an empty cell"),
        ("".join(reversed(TABLE_TEXT.splitlines(True))), COVARIANCE, "same order"),
        ("a 0.1 69 3\nb 0.5 90 4\nTotal 0.6 159 7", None, "line 3: it looks like a summary"),
        (TABLE_TEXT + "mean 100 7\n", None, "t.txt, line 5"),
        (TABLE_TEXT.replace("1.5", "-1.5"), None, "line 4: z must be positive"),
        (TABLE_TEXT.replace("\n", " 1\n"), None, "specify z, H, σ"),
        ("0.1 70\n0.2 75\n", None, "the third is σ"),
        ("z H err\n", None, "no rows of numbers"),
        (TABLE_TEXT.replace("4.5", "4,5"), None, "line 2"),
        (TABLE_TEXT, COVARIANCE[:-4], "c.txt has 15 numbers"),
        (TABLE_TEXT, COVARIANCE.replace("36", "nan"), "c.txt, line 3"),
        (TABLE_TEXT, COVARIANCE.replace("36", "x"), "c.txt, line 3"),
        (TABLE_TEXT, COVARIANCE.replace("36", "-36"), "c.txt, line 3.*negative"),
        (TABLE_TEXT, COVARIANCE.replace("0 5", "0 4"), "c.txt, line 3.*not symmetric"),
        (TABLE_TEXT, COVARIANCE.replace(" 5 ", " 50 "), "c.txt, line 3.*not positive definite"),
        (TABLE_TEXT, "1 0 0 0\n0 1 .5 0\n0 .5 1 0\n0 0 0 1", "looks like correlations"),
        (TABLE_TEXT, "2 0 0 0\n0 1 .5 0\n0 .5 1 0\n0 0 0 1", "add_errors"),
    ],
)
def test_parse_error_names_file_and_line(text, covariance, message):
    with pytest.raises(sw.InputError, match=message):
        load_table(text, covariance)


def test_oversized_input_is_rejected():
    with pytest.raises(sw.InputError, match="limit of 100,000 rows"):
        load_table("0.1 70 1\n" * 100_020)
    with pytest.raises(sw.InputError, match="at most 20,000 rows"):
        covariances.read_covariance(Path("absent"), 20_001)


@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=8),
    st.sampled_from([",", ";", "\t", " ", " , ", "; "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "\ufeff", "# x y s\n", "A title\n"]),
)
def test_reader_round_trips_rows(tmp_path_factory, rows, separator, newline, prefix):
    path = tmp_path_factory.getbasetemp() / "property.txt"
    path.write_bytes((prefix + newline.join(separator.join(map(repr, r)) for r in rows)).encode())
    table = tables.read_table(path)
    assert list(zip(*map(table.parse_finite_column, range(3)), strict=True)) == rows


@given(st.text('0123456789.,; \t\n#"-enaz', max_size=60))
def test_reader_returns_table_or_raises_input_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_text(text)
    try:
        table = tables.read_table(path)
    except sw.InputError:
        return
    lines = list(tables.iterate_content_lines(path, text.split("\n")))
    assert {number for number, _ in lines} <= {*table.lines, *table.skipped_lines}


def test_release_files_as_generic_data_match_builtin_datasets(data_directory):
    stem = data_directory / "bao_data/desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb"
    union = data_directory / "sn_data/Union3"
    options = {
        "b": {"path_to_data": f"{stem}_mean.txt", "path_to_cov": f"{stem}_cov.txt", "fn": "bao"},
        "s": {"path_to_data": union / "lcparam_full.txt", "path_to_cov": union / "mag_covmat.txt"},
        "g": {"path_to_data": data_directory / "growth/kp2018/Growth_tableII.txt", "fn": "fs8"},
        "fs8_63": {"diagonal": True, "fiducial_correction": False},
    }
    options["s"] |= {"fn": "distance_mod", "columns": "2, 5", "free_offset": True}
    options["g"]["columns"] = "1,2,3"
    problem = sw.load_problem("LCDM", "b+s+g+DESI_DR2+Union3+fs8_63", dataset_options=options)
    parts = list(problem.chi2_parts(problem.start).values())
    assert parts[:3] == pytest.approx(parts[3:6], rel=2e-4)


def test_absolute_moduli_constrain_h_and_magnitudes_require_offset():
    z = np.linspace(0.01, 1, 3000)
    exact = 5 * np.log10(299792.458 / 65 * 2 * (1 + z - np.sqrt(1 + z))) + 25
    keys = {"path_to_data": "sn.txt", "fn": "distance_mod", "parameters": {"Om": (0.5, 1.5)}}
    np.savetxt("sn.txt", np.column_stack((z, exact, 0.1 + 0 * z)))
    result = sw.fit(sw.load_problem("noradLCDM", "generic", **keys), seed=1)
    assert [result.best_fit["Om"], result.best_fit["h"]] == pytest.approx([1, 0.65], abs=1e-7)
    np.savetxt("sn.txt", np.column_stack((z, exact - 19.3, 0.1 + 0 * z)))
    with pytest.raises(sw.InputError, match="free_offset = True"):
        sw.load_problem("LCDM", "generic", **keys)


def test_line_fit_matches_analytic_solution():
    x = np.linspace(-3, 5, 20)
    y = 2 * x + 1 + np.random.default_rng(1).normal(0, 0.3, 20)
    np.savetxt("line.csv", np.column_stack((x, y, 0.3 + 0 * x)), delimiter=",", header="x,y,dy")
    Path("line.py").write_text(
        "import simplemc_swarm as sw\n"
        "line = sw.define_model(curve=lambda x, m, mu: m * x + mu, "
        "parameters={'m': (-9, 9), 'mu': (-20, 20)})"
    )
    Path("my.ini").write_text(
        "[custom]\nmodel = line.py:line\ndatasets = generic\npath_to_data = line.csv\n"
        "analyzername = pso, mcmc\nseed = 1"
    )
    expected, covariance = np.polyfit(x, y, 1, w=1 / 0.3 + 0 * x, cov="unscaled")
    fit, chain = sw.run("my.ini").results.values()
    assert list(fit.best_fit.values()) == pytest.approx(expected, abs=1e-7)
    assert fit.covariance == pytest.approx(covariance, rel=1e-7)
    assert list(chain.mean.values()) == pytest.approx(expected, abs=0.01)
    assert chain.covariance == pytest.approx(covariance, rel=0.15)


def test_table_accepts_user_function_of_observables():
    Path("f.py").write_text("def rate(z, E, h):\n    return 100 * h * E")
    assert compute_chi2(TABLE_TEXT, fn="f.py:rate") == pytest.approx(compute_chi2(TABLE_TEXT))


@pytest.mark.parametrize("label", ["DH*rs", "DA"])
def test_unsupported_bao_label_is_rejected(label):
    assert load_table("0.5 13 0.2 D_M/r_d\n0.5 22 0.4 dh", fn="bao").n_data == 2
    with pytest.raises(sw.InputError, match="line 1: column 4 must be DV_over_rd"):
        load_table(f"0.1 3 0.1 {label}", fn="bao")


def test_commented_row_is_reported_in_note():
    assert (
        load_table(TABLE_TEXT.replace("1.5", "#1.5"))
        .terms[0]
        .note.endswith("not read as data: line 4")
    )

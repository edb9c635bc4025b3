"""Saved results, and publication tables and figures."""

import csv
import io
import itertools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import simplemc_swarm as sw
from simplemc_swarm import cli

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


@pytest.fixture(scope="module")
def posteriors():
    problems = [sw.load_problem(model, "DESI_DR2+CMB") for model in ("LCDM", "nuLCDM", "waCDM")]
    return [sw.sample(problem, "importance", seed=1) for problem in problems]


def test_saved_result_reproduces_table_and_supports_every_figure(posteriors):
    paths = [result.save(f"day/{index}") for index, result in enumerate(posteriors)]
    assert sw.table(paths).latex == sw.table(posteriors).latex
    reloaded = sw.load(paths[-1])
    assert reloaded["H0"].interval(0.95) == pytest.approx(posteriors[-1]["H0"].interval(0.95))
    for plot_kind in ("data", "ratios", "eos", "H, q", "contours"):
        assert sw.plot(reloaded, plot_kind).axes
    posteriors[0].save("day/0")
    assert len(list(Path("day/earlier").glob("*/0.json"))) == 1


def test_table_has_limits_asymmetric_errors_and_differences(posteriors):
    table = sw.table(posteriors, ["H0", "mnu", "wa"], criteria=["chi2", "sigma", "dic"])
    assert "$< 0.10" in table.latex
    assert "$-1.8" in table.latex
    assert "^{+0.8" in table.latex
    assert r"H_0\ [\mathrm{km/s/Mpc}]" in table.latex
    _, neutrinos, cpl = csv.DictReader(io.StringIO(table.csv))
    assert float(cpl["delta_chi2"]) == pytest.approx(-8.03, abs=0.03)
    assert float(cpl["delta_dic"]) == pytest.approx(-8.03 + 4, abs=0.3)
    assert float(cpl["delta_sigma"]) == pytest.approx(
        stats.norm.isf(stats.chi2.sf(8.03, 2) / 2), abs=0.01
    )
    assert (neutrinos["delta_sigma"], neutrinos.get("mnu")) == ("", None)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_table_compiles_with_special_characters_in_labels(posteriors):
    names = ["[a] 50% & $x", r"*\input{x}_α", "<b>#1</b> ~ ^"]
    table = sw.table(dict(zip(names, posteriors, strict=True)))
    text = rf"\documentclass{{article}}\begin{{document}}{table.latex}\end{{document}}"
    Path("paper.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-interaction=batchmode", "paper.tex"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0
    assert "<b>#" not in table._repr_html_()


def test_figure_applies_user_options_and_marks_lcdm(posteriors):
    plot_options = dict(labels=["mine"], colors=["red"], size=(3.4, 3), save="plane.pdf")
    figure = sw.plot(posteriors[-1], "contours", parameters=["w", "wa"], **plot_options)
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["mine", "ΛCDM"]
    assert list(figure.get_size_inches()) == [3.4, 3]
    assert b"/Type3" not in Path("plane.pdf").read_bytes()
    assert "km/s/Mpc" in sw.plot(posteriors, parameters=["H0"]).axes[0].get_xlabel()


def test_predictions_and_data_are_divided_by_reference(posteriors):
    lcdm, _, cpl = posteriors
    z, ratio = sw.plot(cpl, "H", z=[0.5, 1, 2], reference=lcdm).axes[0].lines[0].get_data()
    cpl_prediction, lcdm_prediction = (
        result.problem.predict("H", z, result.best_point) for result in (cpl, lcdm)
    )
    assert ratio == pytest.approx(cpl_prediction / lcdm_prediction)
    (bars,) = sw.plot(cpl, "ratios", reference=lcdm).axes[0].containers
    expected = 7.94168 / lcdm.problem.predict("DV_over_rd", 0.295, lcdm.best_point)
    assert bars.lines[0].get_ydata()[0] == pytest.approx(expected)


INI = """[custom]
model = LCDM, waCDM
datasets = DESI_DR2+CMB,
    DESI_DR2+CMB+HD
analyzername = auto, tension
[tension]
models = LCDM
between = DESI_DR2, CMB
[report]
name = mine
format = svg
labels = DESI_DR2+CMB: Base
"""


def test_run_lists_primary_output_files(capsys):
    Path("a.ini").write_text(INI)
    assert cli.main(["a.ini"]) == 0
    *listed_files, remainder_line = capsys.readouterr().out.split("Saved:")[1].split("\n")[1:-1]
    assert [Path(line.strip()).name for line in listed_files[:2]] == [
        "mine.html",
        "mine_overlay.svg",
    ]
    assert len(listed_files) == 7
    assert "more in" in remainder_line
    html = Path("chains/mine.html").read_text(encoding="utf-8")
    assert (
        html.index("Base + CC")
        < html.index("<img")
        < html.index("suspiciousness")
        < html.index("calls")
    )


@pytest.mark.parametrize(
    "override",
    [
        "report.colors=blu",
        "report.plane=w",
        "report.overlay=HD",
        "tension.between=SH0ES",
        "report.name=../x",
    ],
)
def test_invalid_key_stops_run_before_computation(override):
    Path("a.ini").write_text(INI)
    assert cli.main(["a.ini", "--set", override]) == 2
    assert not list(Path().glob("chains/*.json"))


def test_unconstrained_parameter_does_not_change_dic():
    uninformative = sw.define_likelihood(
        "idle", residuals=lambda x: 1e-3 * x, parameters={"x": "-5, 5, normal 0 1"}
    )
    baseline, extended = (
        sw.sample(sw.load_problem("LCDM", data), "importance", seed=1)
        for data in (["DESI"], ["DESI", uninformative])
    )
    assert extended.dic == pytest.approx(baseline.dic, abs=0.15)


def test_reconstruction_amplitudes_are_omitted_from_joint_table():
    fits = [sw.fit(sw.load_problem(model, "DESI_DR2"), "maxlike") for model in ("wCDM", "Binned5")]
    assert sw.table(fits).text.headers[2:-1] == ["Om", "H0 [km/s/Mpc]", "w"]
    assert (
        fits[1]
        .spec.describe_bins_and_constraints()[0]
        .startswith("The bins step at z = 0.277, 0.632")
    )


@pytest.mark.usefixtures("disabled_rendering")
def test_profile_is_shown_with_posterior_of_same_model():
    Path("a.ini").write_text(
        "[custom]\nmodel = LCDM, nuLCDM\ndatasets = DESI_DR2+CMB\nseed = 1\n"
        "analyzername = importance, profile\n[profile]\nparameters = mnu\n"
    )
    run = sw.run("a.ini")
    _, posterior, profile = run.results.values()
    assert [row[1].endswith("profile") for row in run.tables[0].text.rows] == [False, False, True]
    assert r"physical limit $\Sigma m_{\nu} > 0$" in run.tables[0].latex
    (axes,) = sw.plot([posterior, profile], "marginals", parameters=["mnu"]).axes
    mass, likelihood = axes.lines[1].get_data()
    limit = profile.interval(0.95)[1]
    assert np.interp(limit, mass, likelihood) == pytest.approx(np.exp(-3.84 / 2), abs=0.005)
    with pytest.raises(sw.InputError, match="unknown parameter 'wa'"):
        sw.run("a.ini", "profile.parameters=mnu, wa")


@pytest.mark.parametrize("size", [None, (3.4, 3.4)])
def test_triangle_tick_labels_fit_figure_without_overlap(posteriors, size):
    figure = sw.plot(posteriors[1], "triangle", size=size)
    figure.draw_without_rendering()
    rows = [axes.get_xticklabels() for axes in figure.axes if axes.get_xlabel()]
    assert [len(row) > 1 for row in rows] == [True] * 4
    texts = [text for axes in figure.axes for text in (axes.xaxis.label, axes.yaxis.label)]
    boxes = [text.get_window_extent() for text in itertools.chain(texts, *rows) if text.get_text()]
    assert not any(
        first_box.overlaps(second_box) for first_box, second_box in itertools.combinations(boxes, 2)
    )
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())

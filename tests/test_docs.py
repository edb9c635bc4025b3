"""The manual's examples run, and its links resolve."""

import inspect
import re
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.inference.result import Result
from simplemc_swarm.output import report
from tools import api_reference

from .conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def parametrize_pages(language):
    """Parametrize over pages with `language` blocks. The plugin tests cover simplemc.md."""
    pages = [
        page for page in PAGES if extract_code_blocks(page, language) and page.name != "simplemc.md"
    ]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.usefixtures("temporary_working_directory")
@parametrize_pages("python")
def test_python_examples_run(request, page):
    code, namespace = "\n".join(extract_code_blocks(page, "python")), {}
    if "Union3" in code:
        request.getfixturevalue("cmb_directory" if "PlanckSpectra" in code else "data_directory")
    exec(code, namespace)
    results = [value for value in namespace.values() if isinstance(value, Result)]
    assert {(value.converged, value._repr_html_()[:3]) for value in results} == {(True, "<b>")}


@pytest.mark.usefixtures("temporary_working_directory", "data_directory")
@parametrize_pages("ini")
def test_ini_examples_and_their_commands_run(page, monkeypatch):
    monkeypatch.setattr(report, "render_group_figures", lambda *_: {})  # They have their own tests.
    Path("hz.csv").write_text("0.5,90,5\n1.5,160,12")
    Path("sn.txt").write_text("zHD m_b\n0.1 19\n0.5 23")
    Path("sn_cov.txt").write_text("0.02 0\n0 0.02")
    Path("my_input.yaml").write_text(
        'likelihood: {x: "lambda a: -a*a"}\nparams: {a: {prior: [-5, 5]}}'
    )
    commands = re.findall(r"^    simplemc-swarm (.*\.ini.*)", page.read_text("utf-8"), re.MULTILINE)
    for text in extract_code_blocks(page, "ini"):
        name = text[2:].split()[0] if text.startswith("; ") else "example.ini"
        Path(name).write_text(text)
        required_keys = {} if "\ncobaya =" in text else {"model": "waCDM", "datasets": "DESI"}
        missing = [
            f"--set=custom.{k}={v}" for k, v in required_keys.items() if f"\n{k} =" not in text
        ]
        for arguments in [c.split() for c in commands if name in c] or [[name, *missing]]:
            assert cli.main(arguments) == 0


def test_citation_version_matches_package():
    assert f"version: {sw.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_api_reference_has_every_public_name_and_argument():
    entries = [
        line.replace(":", "").split()
        for section in api_reference.CONTENTS.values()
        for line in section
    ]
    assert sorted(name for name, *_ in entries) == sorted(sw.__all__)
    for name, *members in entries:
        public_object = getattr(sw, name)
        for function in filter(
            inspect.isroutine, (public_object, *(getattr(public_object, m) for m in members))
        ):
            argument_documentation = inspect.getdoc(function).split("\nRaises:")[0]
            listed = re.findall(r"^    \**(\w+): ", argument_documentation, re.MULTILINE)
            assert set(listed) == inspect.signature(function).parameters.keys() - {"self"}, function

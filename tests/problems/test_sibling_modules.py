"""Each user file imports the modules of its own directory."""

import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm.parallel.pool import Pool
from simplemc_swarm.problems.simplemc.import_hook import load_user_file

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

#: The files of a directory whose main.py defines get_value(), which must return VALUE.
LAYOUTS = {
    "from import": {
        "main.py": "from settings import X\ndef get_value(): return X",
        "settings.py": "X = VALUE",
    },
    "import at call time": {
        "main.py": "def get_value():\n    import os, settings as s\n    return s.X",
        "settings.py": "from constants import X",
        "constants.py": "X = VALUE",
    },
    "modified before an import at call time": {
        "main.py": "import settings\nsettings.X = VALUE\n"
        "def get_value():\n    from settings import X\n    return X",
        "settings.py": "X = None",
    },
    "package with a cycle": {
        "main.py": "import physics.rates\nphysics.X = VALUE\n"
        "def get_value(): return physics.rates.get_x()",
        "physics/__init__.py": "from . import rates",
        "physics/rates.py": "import physics\ndef get_x(): return physics.X",
    },
    "namespace package": {
        "main.py": "def get_value():\n    from physics import rates\n    return rates.X",
        "physics/rates.py": "X = VALUE",
    },
    "name of an imported module": {
        "main.py": "import random\ndef get_value(): return random.X",
        "random.py": "X = VALUE",
    },
    "directory named like a library": {
        "main.py": "import numpy\ndef get_value(): return numpy.abs(VALUE)",
        "numpy/table.txt": "",
    },
    "dynamic import": {
        "main.py": "import pickle, physics.rates\n"
        "Rate = pickle.loads(b'cphysics.rates\\nRate\\n.')\nassert Rate is physics.rates.Rate\n"
        "def get_value(): return Rate.X",
        "physics/__init__.py": "",
        "physics/rates.py": "class Rate: X = VALUE",
    },
    "unpicklable module": {
        "main.py": "import settings\ndef get_value(): return settings.X",
        "settings.py": "import threading\nLOCK = threading.Lock()\nX = VALUE",
    },
}


def write_files(directory, files, value):
    for name, source in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source.replace("VALUE", str(value)))


def load_function(directory, layout, value):
    write_files(directory, LAYOUTS[layout], value)
    return load_user_file(
        Path(directory, "main.py").resolve(), restore_removed_names=False
    ).get_value


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directories_and_edits_are_isolated(layout):
    random_module, search_path = sys.modules["random"], sys.path.copy()
    functions = [load_function("first", layout, 1), load_function("second", layout, 2)]
    assert [function() for function in functions] == [1, 2]
    functions.append(load_function("first", layout, 3))
    assert [function() for function in functions] == [1, 2, 3]
    assert not sys.modules.keys() & {"settings", "constants", "physics", "physics.rates"}
    assert (sys.modules["random"], sys.path) == (random_module, search_path)
    assert not list(Path().rglob("__pycache__"))


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize("use_threads", [False, True])
def test_workers_import_the_same_siblings(use_threads):
    with (
        ThreadPoolExecutor(2) as threads,
        closing(Pool(2, threads if use_threads else None)) as pool,
    ):
        for index, layout in enumerate(LAYOUTS):
            functions = [load_function(f"{index}_{value}", layout, value) for value in (1, 2)]
            pool.set_function(
                lambda i, functions=functions: (functions[i](), os.getpid()), is_slow=True
            )
            pool._is_sure = True  # No call is made in the parent while the workers start.
            results = dict(pool.map(range(2)))
            assert [results[0][0], results[1][0]] == [1, 2], layout
            assert (results[1][1] == os.getpid()) == use_threads


def test_module_that_the_program_imported_is_shared(monkeypatch, tmp_path):
    write_files(tmp_path, LAYOUTS["from import"], 1)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        importlib.import_module("settings").X = 5
        assert load_function(tmp_path, "from import", 1)() == 5
        assert load_function("other", "from import", 2)() == 2
    finally:
        del sys.modules["settings"]


def test_file_named_like_a_library_imports_that_library():
    write_files(".", {"numpy.py": "import numpy\nX = numpy.abs(-2)"}, None)
    assert load_user_file(Path("numpy.py").resolve(), restore_removed_names=False).X == 2


def test_model_likelihood_and_derived_files_have_separate_settings():
    sources = {
        "model": "item = sw.define_model(w=lambda z, w0: w0 + X * z / (1 + z),"
        " parameters={'w0': (-2, 0)})",
        "likelihood": "def item(Om): return (Om - X) ** 2",
        "derived": "def item(Om): return Om + X",
    }
    for (name, source), value in zip(sources.items(), (-0.5, 2.3, 10), strict=True):
        main_source = f"import simplemc_swarm as sw\nfrom settings import X\n{source}"
        write_files(name, {"main.py": main_source, "settings.py": "X = VALUE"}, value)
    problem = sw.load_problem(
        "model/main.py:item",
        "HD + likelihood/main.py:item",
        parameters={"Om": (0.2, 0.4), "h": 0.7, "Obh2": 0.022, "w0": -1},
        derived={"shifted": "derived/main.py:item"},
    )
    fixed = {"h": 0.7, "Obh2": 0.022, "w": -1, "wa": -0.5}
    expected = sw.load_problem("waCDM", "HD", parameters=fixed).chi2([0.3])
    assert problem.chi2([0.3]) == pytest.approx(expected + 4, rel=1e-5)
    result = sw.fit(problem, "maxlike")
    assert result.derived["shifted"].value == pytest.approx(result.best_fit["Om"] + 10)

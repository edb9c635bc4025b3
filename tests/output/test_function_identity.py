"""A function's digest depends on all of its inputs and on no other state."""

import functools
import importlib
import linecache
import os
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.code_digest import compute_code_digest
from simplemc_swarm.core.function_syntax import find_function_node

IMPORTS = "import functools, dataclasses, types, numpy as np\n"
CALLABLE_CLASS = """
class Likelihood:
    def __init__(self, mean): self.mean = mean
    def set_mean(self, mean): self.mean = mean
    def compute_chi2(self, x): return x - self.mean
    def __call__(self, x): return self.compute_chi2(x)
"""
#: Each defines `f`. VALUE is replaced by 60 and by 73.
INPUT_CASES = {
    "constant": "def f(x): return x - VALUE",
    "string": "def f(x): return x - float('VALUE')",
    "argument_name": "def f(xVALUE): return 1",
    "global": "mean = VALUE\ndef f(x): return x - mean",
    "closure": "f = (lambda mean: lambda x: x - mean)(VALUE)",
    "default": "def f(x, mean=VALUE): return x - mean",
    "keyword_default": "def f(x, *, mean=VALUE): return x - mean",
    "list": "data = [1, [2, VALUE]]\ndef f(x): return x - data[1][1]",
    "dict": "data = {'mean': 'VALUE'}\ndef f(x): return x - int(data['mean'])",
    "set": "data = {'a', 'VALUE'}\ndef f(x): return x in data",
    "nested_lambda": "mean = VALUE\ndef f(x): return (lambda y: y - mean)(x)",
    "second_lambda_of_line": "g, f = lambda x: x - 1, lambda x: x - VALUE",
    "first_lambda_of_line": "f, g = lambda x: x - VALUE, lambda x: x - 1",
    "helper": "def g(x): return x - VALUE\ndef f(x): return g(x) + f(x)",
    "partial": "f = functools.partial(lambda x, mean: x - mean, mean=VALUE)",
    "cached_helper": "@functools.cache\ndef g(x): return VALUE\ndef f(x): return g(x)",
    "vectorize": "f = np.vectorize(lambda x: x - VALUE)",
    "callable_object": CALLABLE_CLASS + "f = Likelihood(VALUE)",
    "bound_method": CALLABLE_CLASS + "f = Likelihood(VALUE).compute_chi2",
    "object_in_global": CALLABLE_CLASS + "o = Likelihood(VALUE)\nf = lambda x: o.compute_chi2(x)",
    "class_attribute": "class A:\n mean = VALUE\n def __call__(s, x): return s.mean\nf = A()",
    "class_in_global": "class A:\n def __init__(s): s.mean = VALUE\nf = lambda x: A().mean",
    "slots": "@dataclasses.dataclass(slots=True)\nclass A: m: int\na = A(VALUE)\nf = lambda x: a.m",
    "named_tuple": "import collections\na = collections.namedtuple('A', 'm')(VALUE)\nf = lambda: a",
    "namespace": "a = types.SimpleNamespace(mean=VALUE)\nf = lambda x: a.mean",
    "function_attribute": "def f(x): return f.mean\nf.mean = VALUE",
    "large_array": "a = np.zeros(200_000); a[123_456] = VALUE\nf = lambda x: a @ x",
    "large_integers": "a = np.array([2**40 + VALUE])\nf = lambda x: a",
    "tiny_float": "a = VALUEe-60\nf = lambda x: a",
    "record_array": "a = np.array([(VALUE, 'a')], 'f8,U1')\nf = lambda x: a",
    "spline": "from scipy.interpolate import CubicSpline as S\nf = S([0, 1, 2], [0, VALUE, 1])",
    "distribution": "from scipy.stats import norm\nd = norm(VALUE)\nf = lambda x: d.logpdf(x)",
    "dict_with_counter": "d = {'n': 0, 'mean': VALUE}\ndef f(x):\n d['n'] += 1\n return d['mean']",
    "updated_settings": "d = {'m': VALUE}\ndef f(k, x):\n d[k] = x\n return dict(**d)",
    "attribute_with_default": "class A:\n def __init__(s, m=None): s.m = m\n"
    " def __call__(s, x):\n  if s.m is None: s.m = 1\n  return s.m\nf = A(VALUE)",
}
STATE_CASES = {
    "global_counter": "n = 0\ndef f(x):\n global n\n n += 1\n return x",
    "nonlocal": "def g():\n n = 0\n def f(x):\n  nonlocal n\n  n = n + 1\n return f\nf = g()",
    "list_counter": "n = [0]\ndef f(x): n[0] += 1",
    "dict_counter": "n = {'calls': 0}\ndef f(x): n['calls'] += 1",
    "attribute_counter": "def f(x): f.calls += 1\nf.calls = 0",
    "log": "log = []\ndef f(x):\n log.append(x)\n return len(log)",
    "cache": "c = {}\ndef f(x):\n if x not in c: c[x] = x**2\n return c[x]",
    "default_cache": "def f(x, c={}):\n if c.get(x) is None: c[x] = x**2\n return c[x]",
    "lazy_global": "a = None\ndef f(x):\n global a\n if a is None: a = np.ones(3)\n return a",
    "counter_of_helper": "n = 0\ndef g():\n global n\n n += 1\ndef f(x): return n, g()",
    "functools_cache": "@functools.cache\ndef g(x): return x\ndef f(x): return g(x)",
    "generator": "rng = np.random.default_rng()\ndef f(x): return rng.normal()",
    "object": """
class A:
    def __init__(self): self.calls, self.log = 0, []
    @functools.cached_property
    def table(self): return np.ones(3)
    def count(self): self.calls += 1
    def __call__(self, x):
        self.count(); self.log.append(x); self.last = x
        return self.table
f = A()""",
}
STATE_CASES["bound_method"] = STATE_CASES["object"] + ".__call__"
STATE_CASES["method_of_global"] = (
    STATE_CASES["object"].replace("__call__", "evaluate") + "\na = f\nf = lambda x: a.evaluate(x)"
)


@pytest.fixture
def define_function(tmp_path):
    def load_function(source):
        path = tmp_path / f"source_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(IMPORTS + source)
        return runpy.run_path(str(path))["f"]

    return load_function


def define_without_source(source):
    namespace = {}
    exec(IMPORTS + source, namespace)
    return namespace["f"]


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("case", INPUT_CASES)
def test_digest_changes_with_each_input(case, has_source, define_function):
    load_function = define_function if has_source else define_without_source
    first, second, repeated = (
        compute_code_digest(load_function(INPUT_CASES[case].replace("VALUE", value)))
        for value in ("60", "73", "60")
    )
    assert first == repeated != second


@pytest.mark.parametrize("case", STATE_CASES)
def test_digest_is_unchanged_by_calls(case, define_function):
    function = define_function(STATE_CASES[case])
    expected = compute_code_digest(function)
    function(1.0), function(2.0)
    assert compute_code_digest(function) == expected


def test_digest_ignores_name_layout_and_documentation(define_function):
    sources = (
        "f = lambda x: (x - 1) ** 2",
        "g, f = lambda x: x, lambda x: (x-1)**2",
        "f = (lambda: lambda x: (x - 1) ** 2)()",
        'def g(x: float) -> float:\n "Text."\n # Comment\n return (\n x - 1) ** 2\nf = g',
    )
    assert len({compute_code_digest(define_function(source)) for source in sources}) == 1


def test_digest_ignores_rounding_errors():
    values = np.linspace(0.1, 1, 50)
    assert compute_code_digest(None, values) == compute_code_digest(None, np.nextafter(values, 0))
    assert compute_code_digest(None, values) != compute_code_digest(None, values * (1 + 1e-8))


def test_digest_is_stable_across_processes_and_python_versions(define_function, tmp_path):
    source = "names = {'a', 'b', 'c'}\ndef f(x, n=2): return [np.exp(x) * n for _ in names]"
    # Python 3.14 gives this value too.
    assert compute_code_digest(define_function(source)) == "050770d6ddd4"
    script = (
        f"{IMPORTS}{source}\nfrom {compute_code_digest.__module__} import *\n"
        "print(compute_code_digest(f))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == "050770d6ddd4"


@pytest.mark.parametrize(
    "source",
    [
        "import sibling\nf = lambda x: sibling.compute(x)",
        "import sibling\nf = lambda x: x - sibling.MEAN",
        "from sibling import compute\nf = lambda x: compute(x)",
        "def f(x):\n import sibling\n return sibling.MEAN",
    ],
)
def test_digest_covers_sibling_modules(source, define_function, tmp_path, monkeypatch):
    digests = []
    for index, mean in enumerate((60, 73, 60)):
        (directory := tmp_path / str(index)).mkdir()
        (directory / "sibling.py").write_text(f"MEAN = {mean}\ndef compute(x): return x - MEAN")
        monkeypatch.syspath_prepend(directory)
        importlib.invalidate_caches()
        digests.append(compute_code_digest(define_function(source)))
        sys.modules.pop("sibling", None)
    assert digests[0] == digests[2] != digests[1]


def test_digest_ignores_source_edited_after_import(tmp_path):
    path, functions = tmp_path / "model.py", []
    for operator in ("+", "**"):
        path.write_text(f"def f(x): return x {operator} 2")
        functions.append(runpy.run_path(str(path))["f"])
    assert compute_code_digest(functools.partial(functions[0])) != compute_code_digest(
        functools.partial(functions[1])
    )


def test_notebook_cell_and_file_have_equal_digests(define_function, monkeypatch):
    cell = textwrap.dedent("""\
        import numpy as np
        def f(x): return np.exp(x)
        """)
    monkeypatch.setitem(
        linecache.cache, "<cell>", (len(cell), None, cell.splitlines(True), "<cell>")
    )
    namespace = {}
    for index, line in enumerate(cell.splitlines()):
        exec(compile("\n" * index + line, "<cell>", "exec"), namespace)
    assert find_function_node(namespace["f"].__code__)
    assert compute_code_digest(namespace["f"]) == compute_code_digest(define_function(cell))


def test_different_integer_constants_prevent_delta_chi2():
    def fit_model(model, mean):
        return sw.fit(sw.load_problem(model, ["DESI_DR2", lambda H0: (H0 - mean) ** 2]), seed=1)

    null, same, other = fit_model("LCDM", 60), fit_model("wCDM", 60), fit_model("wCDM", 73)
    rows = sw.table([null, same, other], ["H0"]).text.rows
    assert [row[-1] for row in rows] == ["", f"{same.chi2 - null.chi2:+.2f}", ""]


def test_dataset_identity_uses_values_at_load_time():
    settings = {"mean": 60}
    dataset = sw.define_likelihood("local", chi2=lambda H0: (H0 - settings["mean"]) ** 2)
    first = sw.load_problem("LCDM", ["DESI_DR2", dataset])
    settings["mean"] = 73
    assert not sw.load_problem("LCDM", ["DESI_DR2", dataset]).spec.has_data_of(first.spec)
